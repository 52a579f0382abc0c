"""How long a thread will wait for a store. It is set around calls, so the layers between need not pass it on."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

A = TypeVar("A")
T = TypeVar("T")


class Limits(NamedTuple):
    timeout: float = math.inf
    waited: Callable[[], float] = lambda: 0.0  # how much of `timeout` has gone without progress
    stops: tuple[threading.Event, ...] = ()

    @property
    def stopped(self) -> bool:
        return any(stop.is_set() for stop in self.stops)


_current = ContextVar("limits", default=Limits())  # noqa: B039 (it is immutable)


def current() -> Limits:
    return _current.get()


@contextlib.contextmanager
def _applying(limits: Limits) -> Iterator[None]:
    token = _current.set(limits)
    try:
        yield
    finally:
        _current.reset(token)


def deadline(timeout: float, waited: Callable[[], float]) -> contextlib.AbstractContextManager[None]:
    """In this block, calls to stores get what is left of `timeout`."""
    return _applying(current()._replace(timeout=timeout, waited=waited))


def until(stop: threading.Event | None) -> contextlib.AbstractContextManager[None]:
    """In this block, a call that a store keeps waiting raises `AbandonedError` once `stop` is set."""
    limits = current()
    return _applying(limits._replace(stops=(*limits.stops, stop)) if stop else limits)


def inherited(call: Callable[[A], T]) -> Callable[[A], T]:
    """`call`, for another thread, under the limits of this one."""
    limits = current()

    def limited(item: A) -> T:
        with _applying(limits):
            return call(item)

    return limited
