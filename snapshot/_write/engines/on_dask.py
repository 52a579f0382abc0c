"""Workers as Dask tasks."""

import collections
import functools
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from snapshot._arguments import import_extra
from snapshot._table.streams import LOST
from snapshot._write.engines.engine import (
    Cluster,
    Function,
    Reserved,
    Resources,
    call_with_shared,
    check_reachable,
    slots_in,
)
from snapshot._write.engines.pickling import load
from snapshot._write.workers.deaths import WorkerDied
from snapshot._write.workers.host import hosted
from snapshot.errors import InvalidArgumentError, SnapshotError

T = TypeVar("T")

_TASKS_FOR_A_SLOT = 10  # by default, Dask expects 0.5 s of a task that has never run, and gives a thread 5 s of work


class DaskEngine(Cluster):
    def __init__(self, address: str, resources: Resources) -> None:
        super().__init__(resources)
        dask = self._dask = import_extra("distributed", "dask", "The Dask engine")
        self._connected_here = address != "dask"
        self._placeholders: list[Any] = []
        self._reserved, self._reserving = collections.Counter[str](), threading.Lock()
        if self._connected_here:
            check_reachable(address)
        try:
            self._client = (
                dask.Client(address, timeout=10, set_as_default=False) if address != "dask" else dask.get_client()
            )
        except Exception as error:
            raise InvalidArgumentError(
                f"Cannot reach a Dask scheduler at {address!r} ({error}). Make a dask.distributed.Client first, or "
                "give the scheduler's tcp://host:port."
            ) from None

    def _slots_by_worker(self) -> dict[str, int]:
        threads: dict[str, int] = self._client.nthreads()
        if not self.resources:
            return threads
        offers = self._client.run(_resources_of, on_error="ignore")
        slots = {worker: min(slots_in(offers.get(worker, {}), self.resources), n) for worker, n in threads.items()}
        return {worker: count for worker, count in slots.items() if count}

    def slots(self) -> int:
        return sum(self._slots_by_worker().values())

    def free_slots(self) -> int:
        return max(self.slots(), 1)

    def ask_for(self, slots: int) -> None:
        """An adaptive cluster grows with the seconds of work that wait, and short calls never add up to many."""
        count, client = slots * _TASKS_FOR_A_SLOT, self._client
        del self._placeholders[count:]
        while len(self._placeholders) < count:
            self._placeholders.append(client.submit(_more_workers, pure=False, resources={"snapshot-never-runs": 1}))

    def share(self, shared: Any, pickled: bytes) -> None:
        # As the result of a task it is computed again if its worker dies; scattered data would be lost.
        self._pickled, self._shared = pickled, self._client.submit(bytes, pickled, pure=False)

    def submit(self, function: Function, argument: Any, workers: list[str] | None = None) -> Future[Any]:
        options = {"pure": False, "resources": self.resources or None, "workers": workers}
        future = self._client.submit(_call, function, self._shared, _Opaque(argument), **options)
        return self._relay(future, self._translate, future.cancel)

    def reserve(self) -> Reserved | None:
        slots = collections.Counter(self._slots_by_worker())
        with self._reserving:
            if not (free := (slots - self._reserved).most_common(1)):
                return None
            worker = free[0][0]
            self._reserved[worker] += 1
        calls: list[Future[Any]] = []

        def submit(function: Function, argument: Any) -> Future[Any]:
            calls[:] = [self.submit(function, argument, [worker])]
            return calls[0]

        def close() -> None:
            for call in calls:
                self.withdraw(call)
            with self._reserving:
                self._reserved[worker] -= 1

        return Reserved(submit, close, functools.partial(self._check_is_there, worker))

    def _check_is_there(self, worker: str) -> None:
        if worker not in self._client.nthreads():
            raise WorkerDied(LOST)

    def _translate(self, error: BaseException) -> BaseException:
        return WorkerDied(LOST) if isinstance(error, self._dask.KilledWorker | CancelledError) else error

    def on_every_machine(self, function: Function, argument: Any) -> None:
        workers = list(self._slots_by_worker())
        answers = self._client.run(_call_once, function, self._pickled, argument, workers=workers, on_error="return")
        for answer in answers.values():
            if isinstance(answer, SnapshotError):  # any other error is from a worker that has just left
                raise answer

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        _submit_supervisor(self._client, function, pickled)
        return True

    def close(self, grace: float = 0) -> None:
        self._placeholders.clear()
        if self._connected_here:
            self._client.close()


class _Opaque:
    """Keeps Dask from walking through an argument in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _more_workers() -> None:
    """It never runs. Its name is what the dashboard shows."""


def _resources_of(dask_worker: Any) -> Resources:
    return dict(dask_worker.state.total_resources)


def _call(function: Function, pickled: bytes, argument: _Opaque) -> Any:
    return _elsewhere_if_closing(call_with_shared, function, pickled, argument.value)


def _call_once(function: Function, pickled: bytes, argument: Any) -> Any:
    return function(load(pickled), argument)


def _submit_supervisor(client: Any, function: Callable[[bytes], None], pickled: bytes) -> None:
    import distributed

    future = client.submit(_supervise, function, pickled, f"snapshot-{uuid.uuid4()}", pure=False)
    distributed.fire_and_forget(future)
    # Messages go out in batches, in order. Once a later task is known, the scheduler has these, and we may exit.
    marker = client.submit(bool, pure=False)
    while not marker.done() and not client.story(marker.key):
        time.sleep(0.01)


def _supervise(function: Callable[[bytes], None], pickled: bytes, name: str) -> None:
    """Dask gives up on a task after a few workers have died under it, so a second run hands over to a new task."""
    import distributed

    distributed.secede()  # it only waits, so its slot is free for a worker
    client = distributed.get_client()
    has_run = distributed.Event(name, client)
    if has_run.is_set():
        _submit_supervisor(client, function, pickled)
    else:
        has_run.set()
        _elsewhere_if_closing(function, pickled)
    has_run.clear()


def _elsewhere_if_closing(call: Callable[..., T], *arguments: Any) -> T:
    """A worker that closes leaves its tasks running while Python shuts down around them."""
    import distributed

    worker = distributed.get_worker()

    def is_closing() -> bool:
        return worker.status.name in ("closing", "closing_gracefully", "closed", "failed")

    try:
        with hosted(is_closing):
            return call(*arguments)
    finally:
        if is_closing():
            raise distributed.Reschedule
