"""The `snapshot` logger, and the warnings about a save's input that `status` keeps."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeAlias

Warnings: TypeAlias = dict[str, str]  # the first message of each kind

_LONGEST_WARNING = 2000
_collected: ContextVar[Warnings | None] = ContextVar("warnings", default=None)


class _DefaultHandler(logging.Handler):
    """Prints to stderr until the program sets up a handler of its own. Python's last resort would drop INFO."""

    def emit(self, record: logging.LogRecord) -> None:
        if len(logger.handlers) > 1 or (logger.propagate and logging.root.handlers):
            return
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        # A closed stderr must not stop a save or a training job.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stderr.write(f"snapshot: {kind}{record.getMessage()}\n")
            sys.stderr.flush()


logger = logging.getLogger("snapshot")
logger.addHandler(_DefaultHandler())
if logger.level == logging.NOTSET:  # the program may have chosen one before this module was loaded
    logger.setLevel(logging.INFO)


def notice(message: str) -> None:
    logger.info(message)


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
    logger.warning(message)


@contextlib.contextmanager
def collecting(warnings: Warnings) -> Iterator[Warnings]:
    """Gather what this thread warns of, in place of showing it."""
    token = _collected.set(warnings)
    try:
        yield warnings
    finally:
        _collected.reset(token)
