"""Workers on the caller's `concurrent.futures.Executor`, which stays the caller's to shut down."""

import os
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any

from snapshot._write.engines.engine import Engine, Function, Reserved, call_with_shared, relay
from snapshot._write.workers.deaths import WorkerDied
from snapshot.errors import SaveFailedError


class ExecutorEngine(Engine):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.shares_memory = self.can_reserve = isinstance(executor, ThreadPoolExecutor)  # others choose the process
        self._submitted: dict[Future[Any], Future[Any]] = {}

    def free_slots(self) -> int:
        return getattr(self._executor, "_max_workers", None) or os.cpu_count() or 1

    def share(self, shared: Any, pickled: bytes) -> None:
        self._shared, self._pickled = shared, pickled

    def submit(self, function: Function, argument: Any) -> Future[Any]:
        try:
            if self.shares_memory:
                future = self._executor.submit(function, self._shared, argument)
            else:
                future = self._executor.submit(call_with_shared, function, self._pickled, argument)
        except RuntimeError as error:
            raise SaveFailedError(
                f"The executor takes no more work ({error}). Go on with mode='resume' and a new executor."
            ) from error
        relayed = relay(future, _translate)
        self._submitted[relayed] = future
        relayed.add_done_callback(lambda done: self._submitted.pop(done, None))
        return relayed

    def reserve(self) -> Reserved:
        return Reserved(self.submit)

    def withdraw(self, future: Future[Any]) -> bool:
        submitted = self._submitted.get(future)
        return submitted is not None and submitted.cancel()


def _translate(error: BaseException) -> BaseException:
    return (
        WorkerDied("its executor broke") if isinstance(error, BrokenExecutor | CancelledError | SystemExit) else error
    )
