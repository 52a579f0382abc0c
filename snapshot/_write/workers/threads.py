"""Calls of a plain `map`, on threads."""

import contextvars
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from snapshot._write.workers.chunk_writer import Stopped
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.outcomes import HeldOutcome


class MapThreads:
    """Its threads are daemons: Python would wait at exit for those of a `ThreadPoolExecutor`, even after Ctrl-C."""

    def __init__(self, transform: Transform, function: Callable[..., Any]) -> None:
        self._transform, self._function = transform, function
        self._waiting = queue.SimpleQueue[tuple[Future[HeldOutcome], contextvars.Context, Any] | None]()
        self._threads = 0
        self._is_closed = False

    def submit(self, payload: Any) -> Future[HeldOutcome]:
        future = Future[HeldOutcome]()
        self._waiting.put((future, contextvars.copy_context(), payload))
        if self._threads < self._transform.at_once:
            self._threads += 1
            threading.Thread(target=self._serve, name="snapshot-map", daemon=True).start()
        return future

    def close(self) -> None:
        """No call begins from now on. Those that have begun cannot be stopped, and are not waited for."""
        self._is_closed = True
        for _ in range(self._threads):
            self._waiting.put(None)

    def _serve(self) -> None:
        for future, context, payload in iter(self._waiting.get, None):
            try:
                self._check()
                future.set_result(context.run(self._run, payload))
            except Stopped:
                future.cancel()
            except BaseException as error:
                future.set_exception(error)

    def _run(self, payload: Any) -> HeldOutcome:
        return HeldOutcome.of(self._transform(payload, self._check, self._function))

    def _check(self) -> None:
        if self._is_closed:
            raise Stopped
