"""The process of a cluster that a task runs in, which may be told to end while the task goes on."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_is_closing: ContextVar[Callable[[], bool]] = ContextVar("is_closing", default=lambda: False)


@contextlib.contextmanager
def hosted(is_closing: Callable[[], bool]) -> Iterator[None]:
    token = _is_closing.set(is_closing)
    try:
        yield
    finally:
        _is_closing.reset(token)


def closing_check() -> Callable[[], bool]:
    """A call, for any thread, that says whether this thread's host is closing.

    Once it is, the task should stop. Whatever goes wrong from then on is no fault of the save.
    """
    return _is_closing.get()
