"""Work done ahead on threads, which start with the loop and are gone when it ends."""

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def ahead(call: Callable[[A], B], tasks: Iterable[A | None], threads: int, depth: int) -> Generator[B]:
    """`call(task)` for each task, in order, with up to `depth` under way.

    `tasks` is read in the caller's thread. It yields None before it blocks, and then every result so far is
    delivered first. If it raises, so are they.
    """
    pool = ThreadPoolExecutor(threads, "snapshot-read")
    pending: collections.deque[Future[B]] = collections.deque()
    tasks = iter(tasks)
    try:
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
                pending.append(pool.submit(call, task))
            while len(pending) > (0 if task is None else depth):
                yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
