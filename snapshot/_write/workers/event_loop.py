"""The event loop on which every `async` map of a process runs.

There is one, and it is never closed: a client or a semaphore belongs to the loop that first used it, and a program may
give the same ones to one save after another. Most saves never need it, so asyncio is imported late.
"""

import contextlib
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

from snapshot.errors import FailedPreconditionError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")
_CHECK_EVERY = 0.05
_THREAD = "snapshot-async"
_loops: "dict[int, AbstractEventLoop]" = {}  # by process, as a fork has no thread to run its parent's


def shared_loop() -> "AbstractEventLoop":
    import asyncio

    if threading.current_thread().name == _THREAD:
        raise FailedPreconditionError(
            "A save with an async map would wait for ever inside another. Call it through asyncio.to_thread."
        )
    if os.getpid() not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(os.getpid(), loop) is loop:
            threading.Thread(target=_run, args=[loop], name=_THREAD, daemon=True).start()
        else:
            loop.close()
    return _loops[os.getpid()]


def _run(loop: "AbstractEventLoop") -> None:
    while True:
        with contextlib.suppress(KeyboardInterrupt, SystemExit):  # the task that raised it has it as its result
            loop.run_forever()


def wait_for(awaitable: Awaitable[T], check: Callable[[], None]) -> T:
    """Await it on the loop, from another thread. It is cancelled if `check` raises, or a signal does."""
    import asyncio

    async def run() -> T:
        return await awaitable

    loop = shared_loop()
    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        while True:
            with contextlib.suppress(TimeoutError):
                future.exception(_CHECK_EVERY)
            if future.done():
                return future.result()
            check()
    finally:
        future.cancel()


def iterate(values: AsyncIterator[T], check: Callable[[], None]) -> Iterator[T]:
    with contextlib.suppress(StopAsyncIteration):
        while True:
            yield wait_for(anext(values), check)


def call(function: Callable[[], T]) -> T:
    async def run() -> T:
        return function()

    return wait_for(run(), lambda: None)
