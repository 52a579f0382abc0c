"""Python stops its thread pools as soon as the main thread ends. What still needs them is finished before that."""

import concurrent.futures.thread  # noqa: F401  Its exit hook must be registered before ours, to run after them.
import contextlib
import os
import threading
from collections.abc import Callable, Iterator

_unfinished: set[threading.Event] = set()


def before_exit(call: Callable[[], object]) -> None:
    """Like `atexit.register`, but while thread pools still take work, and after the blocks that delay the exit."""
    with contextlib.suppress(RuntimeError):  # the interpreter is exiting already
        for hook in (call, _wait_for_the_unfinished):  # the last runs first
            threading._register_atexit(hook)  # type: ignore[attr-defined]  # noqa: SLF001 (it has no public name)


@contextlib.contextmanager
def delaying_exit() -> Iterator[None]:
    """On a thread that Python would wait for anyway, the pools last until the block ends."""
    ended = threading.Event()
    if not threading.current_thread().daemon:
        _unfinished.add(ended)
    try:
        yield
    finally:
        _unfinished.discard(ended)
        ended.set()


def _wait_for_the_unfinished() -> None:
    for ended in list(_unfinished):
        ended.wait()


os.register_at_fork(after_in_child=_unfinished.clear)
