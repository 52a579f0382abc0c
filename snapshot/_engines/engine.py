"""What an engine offers."""

import pickle
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from xxhash import xxh3_128_hexdigest

from snapshot.errors import FailedPreconditionError, InvalidArgumentError

Function = Callable[[Any, Any], Any]  # takes what was shared, and an argument

_CONNECT_TIMEOUT = 5.0
_loaded = threading.local()


class Engine(ABC):
    signals_workers = False  # they are our own child processes
    shares_memory = False  # they are our own threads

    @abstractmethod
    def free_slots(self) -> int: ...

    @abstractmethod
    def share(self, shared: Any, pickled: bytes) -> None:
        """Set what every call gets as its first argument."""

    @abstractmethod
    def submit(self, function: Function, argument: Any) -> Future[Any]:
        """Call a module-level function on a worker. The future raises `WorkerDied` if the process does."""

    def on_every_machine(self, function: Function, argument: Any) -> None:
        self.submit(function, argument).result()

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        """Make the call somewhere that outlives this process. False if there is no such place."""
        return False

    def close(self, grace: float = 0) -> None:  # noqa: B027
        """Let go of the workers, which have `grace` seconds to stop by themselves."""


def load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise FailedPreconditionError(
            f"A worker cannot load the data or `map` ({type(error).__name__}: {error}). Install the same packages "
            "and modules wherever workers run."
        ) from None


def call_with_shared(function: Function, pickled: bytes, argument: Any) -> Any:
    """What is shared stays loaded for the next call, so that a class given as `map` is built once."""
    key = xxh3_128_hexdigest(pickled)
    if getattr(_loaded, "key", None) != key:
        _loaded.shared, _loaded.key = load(pickled), key
    return function(_loaded.shared, argument)


def relay(inner: Any, translate: Callable[[BaseException], BaseException]) -> Future[Any]:
    """A standard future for an engine's own, with the engine's errors translated."""
    outer: Future[Any] = Future()

    def settle(done: Any) -> None:
        try:
            result = done.result()
        except BaseException as error:
            outer.set_exception(translate(error))
        else:
            outer.set_result(result)

    outer.set_running_or_notify_cancel()
    inner.add_done_callback(settle)
    return outer


def check_reachable(address: str) -> None:
    """Clients retry a dead address for minutes."""
    try:
        parts = urlsplit(address)
        if not parts.hostname or not parts.port:
            raise ValueError("it needs a host and a port")
        socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT).close()
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"Cannot reach {address}: {error}. Check that the cluster is running.") from None
