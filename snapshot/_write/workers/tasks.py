"""Calls of an `async` map, as tasks on the event loop."""

import asyncio
import contextlib
import types
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from snapshot._write.workers.event_loop import shared_loop
from snapshot._write.workers.mapping import Transform, at_offset, own_copy
from snapshot._write.workers.outcomes import INTERRUPTIONS, HeldOutcome

_TIME_TO_UNWIND = 1.0  # for the `finally` blocks of cancelled calls


class TaskPool:
    """A call keeps its place while it waits to be tried again, so that a service in trouble gets fewer requests."""

    def __init__(self, transform: Transform, function: Callable[..., Any]) -> None:
        self._transform, self._function = transform, function
        self._loop = shared_loop()
        self._places = asyncio.Semaphore(transform.at_once)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_closed = False

    def submit(self, payload: Any) -> Future[HeldOutcome]:
        return asyncio.run_coroutine_threadsafe(self._run(payload), self._loop)

    def close(self) -> None:
        self._is_closed = True
        wait([asyncio.run_coroutine_threadsafe(self._cancel_all(), self._loop)], _TIME_TO_UNWIND)

    async def _cancel_all(self) -> None:
        await asyncio.sleep(0)  # the last that were submitted have now begun
        if cancelled := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(cancelled)

    async def _run(self, payload: Any) -> HeldOutcome:
        task = asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        async with self._places:
            held = await self._retried(payload)
            if held.results and (singles := self._transform.items_to_isolate(held.results[0], payload)):
                held = HeldOutcome()
                for offset, single in enumerate(singles):
                    held.extend(at_offset((await self._retried(single)).results, offset))
            return held

    async def _retried(self, payload: Any) -> HeldOutcome:
        for backoff in self._transform.backoffs():
            held = await self._once(own_copy(payload))
            if not held.is_worth_a_retry:
                return held
            await asyncio.sleep(backoff)
        return await self._once(payload)

    async def _once(self, payload: Any) -> HeldOutcome:
        transform, held = self._transform, HeldOutcome()
        try:
            pending = self._function(transform.columns_of(payload) if transform.batch_size else payload)
            if type(pending) is types.AsyncGeneratorType:
                async with contextlib.aclosing(pending):
                    async for value in pending:
                        held.extend(transform.results_of(value))
            else:
                held.extend(transform.results_of(await pending))
                held.is_one_row = not transform.batch_size
        except BaseException as error:
            if isinstance(error, INTERRUPTIONS):
                raise
            held.extend([transform.error_of(error, payload, held.rows)])
        if self._is_closed:  # whatever the map made of its cancellation is neither a row nor the item's fault
            raise asyncio.CancelledError
        return held
