"""Work done ahead on threads, which start with the loop and are gone when it ends."""

import collections
import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from snapshot._storage import limits

A = TypeVar("A")
B = TypeVar("B")


class _GarbageWatch:
    """Knows which thread is collecting garbage, if one is."""

    thread: int | None = None

    def __call__(self, phase: str, _: object, ident: Callable[[], int] = threading.get_ident) -> None:
        self.thread = ident() if phase == "start" else None


_COLLECTOR = _GarbageWatch()
gc.callbacks.append(_COLLECTOR)


class ThreadPool(ThreadPoolExecutor):
    """Once it is stopping, its calls give up on a store that keeps them waiting."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, "snapshot-read")
        self.stopping = threading.Event()

    def start(self, call: Callable[[A], B], task: A) -> Future[B]:
        with limits.until(self.stopping):
            return self.submit(limits.inherited(call), task)


@contextlib.contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPool]:
    pool, is_finalizing = ThreadPool(threads), sys.is_finalizing
    try:
        yield pool
    finally:
        # A loop that is still open at exit is closed after its threads have ended and modules have been emptied.
        if not is_finalizing():
            pool.stopping.set()
            # The collector closes a loop wherever it finds itself: perhaps under a lock that these threads need to end.
            pool.shutdown(wait=_COLLECTOR.thread != threading.get_ident(), cancel_futures=True)


def ahead(call: Callable[[A], B], tasks: Iterable[A | None], threads: int | ThreadPool, depth: int) -> Generator[B]:
    """`call(task)` for each task, in order, with up to `depth` under way.

    `tasks` is read in the caller's thread. It yields None before it blocks, and then every result so far is
    delivered first. If it raises, so are they.
    """
    pending: collections.deque[Future[B]] = collections.deque()
    tasks = iter(tasks)
    with thread_pool(threads) if isinstance(threads, int) else contextlib.nullcontext(threads) as pool:
        while True:
            try:
                task = next(tasks)
            except Exception as end:
                while pending:
                    yield pending.popleft().result()
                if isinstance(end, StopIteration):
                    return
                raise
            if task is not None:
                pending.append(pool.start(call, task))
            while len(pending) > (0 if task is None else depth):
                yield pending.popleft().result()
