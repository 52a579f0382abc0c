"""Messages for the person at the terminal, and the warnings about a save's input that `status` keeps."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeAlias

Warnings: TypeAlias = dict[str, str]  # the first message of each kind

_LONGEST_WARNING = 2000
_collected: ContextVar[Warnings | None] = ContextVar("warnings", default=None)


def notice(message: str) -> None:
    # A closed stderr must not stop a save or a training job.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(f"snapshot: {message}\n")
        sys.stderr.flush()


def warn(kind: str, message: str) -> None:
    """Say that the input may not be read as its owner means it. `message` names the cause and the option.

    A save shows and keeps the first message of each `kind`, such as "csv header", in whichever process it arises.
    """
    collected = _collected.get()
    if collected is None:
        show_warning(message)
    elif kind not in collected:
        collected[kind] = message[:_LONGEST_WARNING].encode(errors="backslashreplace").decode()


def show_warning(message: str) -> None:
    notice(f"warning: {message}")


@contextlib.contextmanager
def collecting(warnings: Warnings) -> Iterator[Warnings]:
    """Gather what this thread warns of, in place of showing it."""
    token = _collected.set(warnings)
    try:
        yield warnings
    finally:
        _collected.reset(token)
