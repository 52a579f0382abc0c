"""Workers as Ray tasks."""

import functools
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from snapshot._arguments import import_extra
from snapshot._table.streams import LOST
from snapshot._write.engines.engine import (
    Cluster,
    Function,
    Reserved,
    Resources,
    call_with_shared,
    check_reachable,
    relay,
    slots_in,
)
from snapshot._write.workers.deaths import WorkerDied
from snapshot._write.workers.host import hosted
from snapshot.errors import InvalidArgumentError

_OWN_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}  # Ray refuses these among `resources`


class RayEngine(Cluster):
    def __init__(self, address: str, resources: Resources) -> None:
        super().__init__({"CPU": 1} | resources)
        ray = self._ray = import_extra("ray", "ray", "The Ray engine")
        self._connected_here = not ray.is_initialized()
        if address != "ray":
            check_reachable(address)
        if self._connected_here:
            on_sigterm = signal.getsignal(signal.SIGTERM)
            try:
                ray.init("auto" if address == "ray" else address)
            except Exception as error:
                raise InvalidArgumentError(
                    f"Cannot reach a Ray cluster at {address!r} ({str(error).strip()}). Call ray.init() first, start "
                    "one with `ray start --head`, or give its ray://host:port."
                ) from None
            if signal.getsignal(signal.SIGTERM) != on_sigterm:  # Ray's own would keep the save from handling it
                signal.signal(signal.SIGTERM, on_sigterm)
        self._asked: dict[str, Any] = {"resources": {}}
        for name, amount in self.resources.items():
            (self._asked if name in _OWN_OPTIONS else self._asked["resources"])[_OWN_OPTIONS.get(name, name)] = amount
        # A retry by Ray would hide the death, which the other workers need to hear of.
        self._task = ray.remote(max_retries=0, max_calls=0)(_call)
        # Only the end of a process frees its memory on a GPU.
        self._worker_task = ray.remote(max_retries=0, max_calls=int("GPU" in resources))(_call)

    def _nodes(self) -> dict[str, int]:
        nodes = [node for node in self._ray.nodes() if node["Alive"]]
        return {node["NodeID"]: slots_in(node["Resources"], self.resources) for node in nodes}

    def slots(self) -> int:
        return sum(self._nodes().values())

    def free_slots(self) -> int:
        return max(min(slots_in(self._ray.available_resources(), self.resources), self.slots()), 1)

    def share(self, shared: Any, pickled: bytes) -> None:
        self._shared = self._ray.put(pickled)

    def submit(self, function: Function, argument: Any) -> Future[Any]:
        return self._submit(self._task.options(**self._asked), function, argument)

    def submit_worker(self, function: Function, argument: Any) -> Future[Any]:
        return self._submit(self._worker_task.options(**self._asked), function, argument)

    def reserve(self) -> Reserved:
        actor = self._ray.remote(_Host).options(**self._asked).remote()

        def submit(function: Function, argument: Any) -> Future[Any]:
            return relay(actor.call.remote(function, self._shared, argument).future(), self._translate)

        return Reserved(submit, functools.partial(self._ray.kill, actor))

    def _submit(self, task: Any, function: Function, argument: Any) -> Future[Any]:
        reference = task.remote(function, self._shared, argument)
        return self._relay(reference.future(), self._translate, functools.partial(self._ray.cancel, reference))

    def _translate(self, error: BaseException) -> BaseException:
        kinds = self._ray.exceptions
        if isinstance(error, kinds.RayTaskError):
            cause: BaseException = error.cause
            return cause
        return WorkerDied(f"{LOST}: {type(error).__name__}") if isinstance(error, kinds.RayError) else error

    def on_every_machine(self, function: Function, argument: Any) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node, slots in self._nodes().items() if slots]
        tasks = [self._task.options(num_cpus=0, scheduling_strategy=place) for place in places]
        for future in [self._submit(task, function, argument) for task in tasks]:
            if not isinstance(future.exception(), WorkerDied):
                future.result()

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        actor = self._ray.remote(num_cpus=0, max_restarts=-1)(_Supervisor).options(lifetime="detached")
        handle = actor.remote(function, pickled)  # up to Ray 2.47, a method does not keep its actor's handle
        try:
            self._ray.get(handle.started.remote())
        except self._ray.exceptions.RayActorError as error:
            if "ray.kill" not in str(error):  # a short save may be over already
                raise
        return True

    def close(self, grace: float = 0) -> None:
        if self._connected_here:
            self._ray.shutdown()


def _call(function: Function, pickled: bytes, argument: Any) -> Any:
    """Ray answers SIGTERM with `SystemExit`, wherever the task is. That must not pass for an error of `map`."""
    terminated = False

    def on_sigterm(number: int, frame: object) -> None:
        nonlocal terminated
        if not terminated:
            terminated = True
            raise SystemExit(128 + number)

    rays_handler = signal.signal(signal.SIGTERM, on_sigterm)
    try:
        with hosted(lambda: terminated):
            return call_with_shared(function, pickled, argument)
    finally:
        signal.signal(signal.SIGTERM, rays_handler)
        if terminated:
            raise SystemExit(128 + signal.SIGTERM)


class _Host:
    def call(self, function: Function, pickled: bytes, argument: Any) -> Any:
        return _call(function, pickled, argument)


class _Supervisor:
    """It works from its constructor, so that Ray's restart of it goes on with the save."""

    def __init__(self, function: Callable[[bytes], None], pickled: bytes) -> None:
        import ray

        myself = ray.get_runtime_context().current_actor

        def run() -> None:
            try:
                function(pickled)
            finally:
                ray.kill(myself, no_restart=True)

        threading.Thread(target=run, daemon=True).start()

    def started(self) -> None:
        """Answers once the constructor has run."""
