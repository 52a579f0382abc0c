"""What an engine offers."""

import math
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from xxhash import xxh3_128_hexdigest

from snapshot._notices import notice
from snapshot._write.engines.pickling import load
from snapshot.errors import InvalidArgumentError

Function = Callable[[Any, Any], Any]  # takes what was shared, and an argument
Resources = dict[str, float]
_Translate = Callable[[BaseException], BaseException]

_LONG_WAIT = 10.0
_CONNECT_TIMEOUT = 5.0
_loaded = threading.local()


@dataclass(eq=False)
class Reserved:
    """One worker. Every call goes to the same process, so what one leaves there the next can find."""

    submit: Callable[[Function, Any], Future[Any]]
    close: Callable[[], object] = lambda: None
    check: Callable[[], None] = lambda: None  # raises `WorkerDied`, where a call would wait for ever


class Engine(ABC):
    can_reserve = True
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

    @abstractmethod
    def reserve(self) -> Reserved | None:
        """None if no worker is free now."""

    def submit_worker(self, function: Function, argument: Any) -> Future[Any]:
        """The same for a call that lasts as long as the save."""
        return self.submit(function, argument)

    def withdraw(self, future: Future[Any]) -> bool:
        """Take back a call that seems not to have started. False if it has to be waited for."""
        return False

    def on_every_machine(self, function: Function, argument: Any) -> None:
        self.submit(function, argument).result()

    def detach(self, function: Callable[[bytes], None], pickled: bytes) -> bool:
        """Make the call somewhere that outlives this process. False if there is no such place."""
        return False

    def close(self, grace: float = 0) -> None:  # noqa: B027
        """Let go of the workers, which have `grace` seconds to stop by themselves."""


class Cluster(Engine):
    """An engine whose workers are shared with others, and may come and go."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources  # what each call asks for
        self._cancels: dict[Future[Any], Callable[[], object]] = {}

    @abstractmethod
    def slots(self) -> int:
        """How many calls it could run at once, were it ours alone."""

    def ask_for(self, slots: int) -> None:
        """Have it grow to this size, unless calls that wait do that by themselves."""

    def withdraw(self, future: Future[Any]) -> bool:
        if cancel := self._cancels.pop(future, None):
            cancel()
        return True

    def _relay(self, inner: Any, translate: _Translate, cancel: Callable[[], object]) -> Future[Any]:
        future = relay(inner, translate)
        self._cancels[future] = cancel
        future.add_done_callback(lambda done: self._cancels.pop(done, None))
        return future


def slots_in(offered: Resources, asked: Resources) -> int:
    return min(int(offered.get(name, 0) / amount + 1e-9) for name, amount in asked.items())


class WaitNotice:
    """A cluster that has no room for a worker never says so, as it may yet grow."""

    def __init__(self, engine: Engine, is_waiting: Callable[[], bool]) -> None:
        self._engine, self._is_waiting, self._due = engine, is_waiting, time.monotonic() + _LONG_WAIT

    def check(self) -> None:
        if time.monotonic() < self._due or not isinstance(self._engine, Cluster):
            return
        self._due = math.inf
        if self._is_waiting():
            asked = f" with {self._engine.resources}" if self._engine.resources else ""
            notice(f"waiting for the cluster to start a worker{asked}. Check that it has room for one, or can grow.")


def call_with_shared(function: Function, pickled: bytes, argument: Any) -> Any:
    """What is shared stays loaded for the next call, so that a class given as `map` is built once."""
    key = xxh3_128_hexdigest(pickled)
    if getattr(_loaded, "key", None) != key:
        _loaded.shared, _loaded.key = load(pickled), key
    return function(_loaded.shared, argument)


def relay(inner: Any, translate: _Translate) -> Future[Any]:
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
