"""Requests to a store, tried again while their faults may pass."""

import errno
import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from snapshot._storage import faults
from snapshot._storage.clock import Clock
from snapshot._storage.threads import ThreadCall
from snapshot._storage.timer import Timer, Trouble
from snapshot.errors import SnapshotError, StorageError

T = TypeVar("T")

_ATTEMPTS, _ATTEMPTS_IF_THROTTLED = 10, 40
_FIRST_DELAY, _LONGEST_DELAY = 0.05, 5.0
_PATIENCE = 45.0  # clients retry too, so one attempt can be slow


class Service(Protocol):
    """What a request needs to know of the other end."""

    @property
    def remote(self) -> bool: ...

    def may_hang(self, has_deadline: bool) -> bool: ...

    def may_pass(self, error: Exception) -> bool: ...

    def redact(self, text: str) -> str: ...


class Requests:
    """The requests of all threads to one store."""

    def __init__(self, service: Service, clock: Clock, timeout: float = math.inf) -> None:
        self._service, self._clock, self.timeout = service, clock, timeout
        self._trouble = Trouble(clock)

    def __reduce__(self) -> tuple[object, ...]:
        return Requests, (self._service, self._clock, self.timeout)

    def run(self, what: str, attempt: Callable[[], T], size: int = 0) -> T:
        """`what` is a verb and an address that is safe to show. `size` is how many bytes it sends, if many."""
        service, clock = self._service, self._clock
        timer = Timer(self._trouble, what, self.timeout, size)
        on_a_thread = service.may_hang(timer.has_deadline)
        attempts, waited = 0, 0.0
        while True:
            began = clock.now()
            try:
                result = timer.wait_for(ThreadCall(attempt)) if on_a_thread else attempt()
            except SnapshotError:
                raise
            except Exception as error:
                attempts += 1
                waited += min(clock.now() - began, _PATIENCE / 3)  # a frozen process must not use it all up
                may_pass = isinstance(error, FileExistsError) or service.may_pass(error)
                allowed = _ATTEMPTS_IF_THROTTLED if faults.THROTTLED.search(str(error)) else _ATTEMPTS
                if not may_pass or attempts >= allowed or waited >= _PATIENCE:
                    # A client's error may hold credentials, so it is not chained.
                    raise failure(service, what, error) from (None if service.remote else error)
                timer.reason = _reason(service, error)
            else:
                timer.succeeded()
                return result
            timer.sleep(clock, min(_FIRST_DELAY * 2**attempts, _LONGEST_DELAY) * clock.random())


def once(what: str, call: Callable[[], T], timeout: float) -> T:
    """A single attempt, whose errors are left as they are."""
    return Timer(Trouble(Clock()), what, timeout, 0).wait_for(ThreadCall(call))


def _reason(service: Service, error: Exception) -> str:
    return service.redact(f"{type(error).__name__}: {error}")


def failure(service: Service, what: str, error: Exception) -> StorageError:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        advice = "Make room, then go on with mode='resume' (--resume); what was committed is kept."
    else:
        advice = "Check the path, the permissions and the connection, then try again."
    return StorageError(f"Cannot {what} ({_reason(service, error)}). {advice}")
