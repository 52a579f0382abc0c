"""Words for the person at the terminal. They go to stderr, which leaves stdout to data."""

import contextlib
import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(message: str) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # a closed stderr must not change the outcome
        sys.stderr.write(f"snapshot: {printable(message)}\n")
        sys.stderr.flush()


def printable(text: str) -> str:
    """Errors quote the data, whose control characters a terminal would obey."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.95 or unit == "TB":
            break
        count /= 1000
    return f"{count:,.{0 if unit == 'B' else 1}f} {unit}"
