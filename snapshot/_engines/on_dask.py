"""Workers as Dask tasks."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any

from snapshot._arguments import import_extra
from snapshot._engines.engine import Engine, Function, call_with_shared, check_reachable, load, relay
from snapshot._write.deaths import WorkerDied
from snapshot.errors import InvalidArgumentError


class DaskEngine(Engine):
    def __init__(self, address: str) -> None:
        dask = self._dask = import_extra("distributed", "dask", "The Dask engine")
        self._connected_here = address != "dask"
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

    def free_slots(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def share(self, shared: Any, pickled: bytes) -> None:
        # As the result of a task it is computed again if its worker dies; scattered data would be lost.
        self._pickled, self._shared = pickled, self._client.submit(bytes, pickled, pure=False)

    def submit(self, function: Function, argument: Any) -> Future[Any]:
        future = self._client.submit(_call, function, self._shared, _Opaque(argument), pure=False)
        return relay(future, self._translate)

    def _translate(self, error: BaseException) -> BaseException:
        return (
            WorkerDied("its process was lost") if isinstance(error, self._dask.KilledWorker | CancelledError) else error
        )

    def on_every_machine(self, function: Function, argument: Any) -> None:
        self._client.run(_call_once, function, self._pickled, argument)

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        future = self._client.submit(_supervise, function, pickled, pure=False)
        self._dask.fire_and_forget(future)
        # Messages go out in batches, in order. Once a later task is known, the scheduler has these, and we may exit.
        marker = self._client.submit(bool, pure=False)
        while not marker.done() and not self._client.story(marker.key):
            time.sleep(0.01)
        return True

    def close(self, grace: float = 0) -> None:
        if self._connected_here:
            self._client.close()


class _Opaque:
    """Keeps Dask from walking through an argument in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(function: Function, pickled: bytes, argument: _Opaque) -> Any:
    return call_with_shared(function, pickled, argument.value)


def _call_once(function: Function, pickled: bytes, argument: Any) -> Any:
    return function(load(pickled), argument)


def _supervise(function: Callable[[bytes], None], pickled: bytes) -> None:
    import distributed

    distributed.secede()  # it only waits, so its slot is free for a worker
    function(pickled)
