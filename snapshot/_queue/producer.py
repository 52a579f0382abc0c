"""A process's way into a queue: a writer that keeps within the capacity, and hurries for a waiting consumer."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from snapshot._notices import notice
from snapshot._protocol.pushing import check_version_is_open
from snapshot._protocol.records import Save
from snapshot._queue.state import QueueState
from snapshot._ticker import Ticker
from snapshot._write.options import SaveOptions
from snapshot._write.session import Session
from snapshot.errors import InvalidArgumentError, SnapshotError, WaitTimeoutError

_LOOK_EVERY_ON_DISK, _LOOK_EVERY_REMOTE = 0.005, 0.1
_LOOKS_IN_A_CHECK = 20
_OPTIONS = SaveOptions.checked(chunk_bytes="8MiB", flush_interval=1.0)


def closed_error(url: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"The queue at {url} is closed. Open its path again, or make a new one.")


class Producer:
    """It closes itself once `is_closed`, so a copy of a queue that is dropped leaves no threads."""

    def __init__(
        self,
        state: Callable[[], QueueState],
        save: Save,
        capacity: float,
        producers: int,
        is_closed: Callable[[], bool],
    ) -> None:
        self._state, self._timers_state = state(), state()
        store = self._store = self._state.store
        self._session = Session(state().manifest, save, _OPTIONS)
        self._save, self._capacity, self._producers, self._is_closed = save, capacity, producers, is_closed
        self._credit = math.inf if capacity == math.inf else 0  # rows that may be put before the next look
        self._lock = threading.Lock()
        self._flushed = self._looks = 0
        self._look_every = _LOOK_EVERY_REMOTE if store.remote else _LOOK_EVERY_ON_DISK
        # If it fails, rows still go out on the writer's timer, and `put` meets the fault itself.
        self._ticker = Ticker(self._tick, self._look_every, lambda _: None)
        self._ticker.__enter__()

    def put(self, row: Any, timeout: float) -> None:
        while self._credit < 1:
            self._wait_for_room(timeout)
        self._credit -= 1  # threads may race on it, which "about `capacity`" allows
        self._session.add_rows((row,))

    def _wait_for_room(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for delay in self._store.poll_delays():
            if self._is_closed():
                raise closed_error(self._store.url)
            if not self._session.closed:  # as it is at exit, when a daemon thread should stay blocked
                self._session.add_rows(())  # raises if the rows that take up the room will never be published
            with self._lock:
                if self._credit >= 1:
                    return
                room = self._capacity - self._session.unpublished() - self._state.unread()
                check_version_is_open(self._state.manifest, self._save)
                if room >= 1:
                    self._credit = math.ceil(room / self._producers)
                    return
                self._session.chunk_writer.flush()
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(
                    f"The queue at {self._store.url} stayed full for {timeout:g} s. Check that a consumer is reading."
                )
            time.sleep(min(delay, max(deadline - time.monotonic(), 0)))

    def _tick(self) -> float:
        self._looks += 1
        if self._looks % _LOOKS_IN_A_CHECK or not self._is_closed():
            self._hurry()
            return self._look_every
        self._credit = 0
        removed = self._timers_state.is_removed()
        try:
            self.close()
        except SnapshotError as error:
            if not removed:
                notice(f"the last rows put into the queue at {self._store.url} were lost: {error}")
        return self._look_every

    def _hurry(self) -> None:
        rows = self._session.chunk_writer.rows
        if (
            rows > self._flushed
            and self._timers_state.unread() <= 0
            and self._session.unpublished() <= rows - self._flushed
        ):
            self._flushed = rows
            self._session.chunk_writer.flush()

    def flush(self, end_pass: bool) -> None:
        if self._is_closed():
            raise closed_error(self._store.url)
        self._session.flush(end_pass)

    def close(self) -> None:
        with contextlib.closing(self._session):
            self._ticker.__exit__()
