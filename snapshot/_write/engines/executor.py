"""Workers on the caller's `concurrent.futures.Executor`, which stays the caller's to shut down."""

import os
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from typing import Any

from snapshot._write.engines.engine import Engine, Function, call_with_shared, relay
from snapshot._write.workers.deaths import WorkerDied
from snapshot.errors import SaveFailedError


class ExecutorEngine(Engine):
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.shares_memory = isinstance(executor, ThreadPoolExecutor)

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
        return relay(future, _translate)


def _translate(error: BaseException) -> BaseException:
    return (
        WorkerDied("its executor broke") if isinstance(error, BrokenExecutor | CancelledError | SystemExit) else error
    )
