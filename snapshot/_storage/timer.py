"""The time that one request takes: reported while it drags on, and ended at its deadline."""

import math
import time
from typing import TypeVar

from snapshot._notices import notice
from snapshot._storage import limits
from snapshot._storage.clock import Clock
from snapshot._storage.threads import ThreadCall
from snapshot.errors import StorageError, WaitTimeoutError

T = TypeVar("T")

_SAY_AFTER, _SAY_EVERY = 7.0, 60.0
_SLOW_LINK = 1 << 20  # bytes a second
_LOOK_EVERY = 0.25
# A short timeout is meant for the save, and must not fail a healthy store: the first request also connects.
_SHORTEST_TIMEOUT, _SHORTEST_WAIT = 5.0, 2.0
_UNWINDING = 10.0  # after one timeout, the requests that tidy up do not each get a whole one


class StoreTimeoutError(WaitTimeoutError, StorageError):
    """No progress, and the store is the cause."""


class AbandonedError(StorageError):
    """The caller has stopped waiting. A write may still land."""


class Trouble:
    """What the requests to one store share, so that many of them say little and time out together."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._said_at = self._timed_out_at = -math.inf

    def has_just_timed_out(self) -> bool:
        return self._clock.now() - self._timed_out_at < _UNWINDING

    def timed_out(self) -> None:
        if not self.has_just_timed_out():
            self._timed_out_at = self._clock.now()

    def answered(self) -> None:
        self._timed_out_at = -math.inf

    def say(self, message: str) -> bool:
        now = self._clock.now()
        if due := now - self._said_at >= _SAY_EVERY:
            self._said_at = now
            notice(message)
        return due


class Timer:
    """It counts in short steps, which leaves out any time for which this process was frozen."""

    def __init__(self, trouble: Trouble, what: str, timeout: float, size: int) -> None:
        self._trouble, self._what, self._limits = trouble, what, limits.current()
        self._seconds, self._say_after, self._said = 0.0, _SAY_AFTER + size / _SLOW_LINK, False
        self._timeout = self._allowed = min(timeout, self._limits.timeout)
        self.has_deadline = self._timeout < math.inf
        self.reason = "no answer"
        if self.has_deadline:
            waited = self._limits.waited() if self._limits.timeout == self._timeout else 0
            left = 0 if trouble.has_just_timed_out() else max(self._timeout, _SHORTEST_TIMEOUT) - waited
            self._allowed = max(left, _SHORTEST_WAIT)

    def wait_for(self, call: ThreadCall[T]) -> T:
        began = time.monotonic()
        while not call.wait(_LOOK_EVERY):
            self._count(_LOOK_EVERY)
            began = time.monotonic()
        self._seconds += min(time.monotonic() - began, _LOOK_EVERY)
        return call.result()

    def sleep(self, clock: Clock, seconds: float) -> None:
        steps = math.ceil(seconds / _LOOK_EVERY)
        for _ in range(steps):
            clock.sleep(seconds / steps)
            self._count(seconds / steps)

    def succeeded(self) -> None:
        self._trouble.answered()
        if self._said:
            notice(f"managed to {self._what} after {self._seconds:.0f} s")

    def _count(self, seconds: float) -> None:
        self._seconds += seconds
        if self._limits.stopped:
            raise AbandonedError(f"Stopped trying to {self._what} ({self.reason}).")
        if self._seconds >= self._allowed:
            self._trouble.timed_out()
            raise StoreTimeoutError(
                f"No progress for {self._timeout:g} s: cannot {self._what} ({self.reason}). "
                "Check the store and the connection, or raise the timeout."
            )
        if self._seconds >= self._say_after:
            self._said |= self._trouble.say(f"still trying to {self._what} after {self._seconds:.0f} s ({self.reason})")
