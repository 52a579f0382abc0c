"""Workers as Ray tasks."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from snapshot._arguments import import_extra
from snapshot._engines.engine import Engine, Function, call_with_shared, check_reachable, relay
from snapshot._write.deaths import WorkerDied
from snapshot.errors import InvalidArgumentError


class RayEngine(Engine):
    def __init__(self, address: str) -> None:
        ray = self._ray = import_extra("ray", "ray", "The Ray engine")
        self._connected_here = not ray.is_initialized()
        if address != "ray":
            check_reachable(address)
        if self._connected_here:
            try:
                ray.init("auto" if address == "ray" else address)
            except Exception as error:
                raise InvalidArgumentError(
                    f"Cannot reach a Ray cluster at {address!r} ({str(error).strip()}). Call ray.init() first, start "
                    "one with `ray start --head`, or give its ray://host:port."
                ) from None
        # A retry by Ray would hide the death, which the other workers need to hear of.
        self._task = ray.remote(max_retries=0)(call_with_shared)

    def free_slots(self) -> int:
        return max(int(self._ray.available_resources().get("CPU", 0)), 1)

    def share(self, shared: Any, pickled: bytes) -> None:
        self._shared = self._ray.put(pickled)

    def submit(self, function: Function, argument: Any, **options: Any) -> Future[Any]:
        reference = self._task.options(**options).remote(function, self._shared, argument)
        return relay(reference.future(), self._translate)

    def _translate(self, error: BaseException) -> BaseException:
        kinds = self._ray.exceptions
        if isinstance(error, kinds.RayTaskError):
            cause: BaseException = error.cause
            return cause
        return WorkerDied(type(error).__name__) if isinstance(error, kinds.RayError) else error

    def on_every_machine(self, function: Function, argument: Any) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        nodes = [node["NodeID"] for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
        for future in [self.submit(function, argument, num_cpus=0, scheduling_strategy=place) for place in places]:
            if not isinstance(future.exception(), WorkerDied):
                future.result()

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        actor = self._ray.remote(num_cpus=0, max_restarts=-1)(_Supervisor).options(lifetime="detached")
        try:
            self._ray.get(actor.remote(function, pickled).started.remote())
        except self._ray.exceptions.RayActorError as error:
            if "ray.kill" not in str(error):  # a short save may be over already
                raise
        return True

    def close(self, grace: float = 0) -> None:
        if self._connected_here:
            self._ray.shutdown()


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
