"""A copy's way into a queue: writers that keep within the capacity, and hurry for a waiting consumer."""

import contextlib
import itertools
import math
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from snapshot._arguments import timeout_seconds
from snapshot._notices import show_warning
from snapshot._share.queue.monitors import ConsumerMonitor
from snapshot._share.queue.passes import EarlyStream, EndCall, declare_early_stream
from snapshot._share.queue.roster import describe_process, write_roster
from snapshot._share.queue.state import QueueConfig, QueueState
from snapshot._table.manifest import Manifest
from snapshot._table.pushing import check_version_is_open
from snapshot._table.records import PassEnd
from snapshot._ticker import Ticker
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.session import Session
from snapshot.errors import InvalidArgumentError, SnapshotError, StorageError, WaitTimeoutError

_LOOK_EVERY_ON_DISK, _LOOK_EVERY_REMOTE = 0.005, 0.1
_LOOKS_IN_A_CHECK = 20
_CHECK_CONSUMERS_EVERY = 1.0
_OPTIONS = SaveOptions.checked(chunk_bytes="8MiB", flush_interval=1.0)


def closed_error(url: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"The queue at {url} is closed. Open its path again, or make a new one.")


@dataclass
class _Stream:
    session: Session
    earliest: int  # the first pass that its rows may go to
    credit: float  # rows that may be put before the next look at the capacity
    flushed: int = 0


@dataclass(eq=False)
class ProducerPlace:
    """How far one producer has got."""

    name: str
    earliest: int = 0  # the pass of its next row or end, unless the open one is later
    stream: int | None = None  # that it has put rows into since its last end, named by its earliest pass
    unsettled: EndCall | None = None  # an end that raised, and may have been recorded all the same


class QueueWriter:
    """All the producers of a copy share it. It closes itself once `is_closed`, so a dropped copy leaves no threads."""

    def __init__(self, config: QueueConfig, is_closed: Callable[[], bool]) -> None:
        self._config, self._store, self._is_closed = config, config.store, is_closed
        self._state, self._timers_state = QueueState(config), QueueState(config)
        self._consumers = ConsumerMonitor(self._state)
        self._places: weakref.WeakSet[ProducerPlace] = weakref.WeakSet()
        self._at_work: dict[ProducerPlace, int] = {}  # the pass that each has rows in; one that has gone is awaited
        self._roster: list[tuple[str, int]] = []
        self._streams = {0: self._open_stream(0)}  # replaced, never changed, so that it can be read without the lock
        self._name = self._streams[0].session.name
        self._lock, self._flushing = threading.Lock(), threading.RLock()
        self._closed = False
        self._looks = itertools.count(1)
        self._look_every = _LOOK_EVERY_REMOTE if self._store.remote else _LOOK_EVERY_ON_DISK
        # If it fails, rows still go out on the writer's timer, and `put` meets the fault itself.
        self._ticker = Ticker(self._tick, self._look_every, lambda _: None)
        self._ticker.__enter__()

    def _open_stream(self, earliest: int) -> _Stream:
        config = self._config
        self._state.manifest.check_still_there()
        patient = self._store.with_timeout(math.inf)  # giving up would lose rows that `put` has accepted
        session = Session(Manifest.reopen(patient, config.snapshot), config.save, _OPTIONS)
        return _Stream(session, earliest, math.inf if config.capacity == math.inf else 0)

    def put(self, place: ProducerPlace, row: Any, timeout: float | None) -> None:
        timeout = None if timeout is None else timeout_seconds(timeout)
        earliest = place.stream
        if earliest is None or place.unsettled:
            earliest = self._begin_putting(place)
        stream = self._streams[earliest]
        while stream.credit < 1:
            self._wait_for_room(stream, timeout)
        stream.credit -= 1  # threads may race on it, which "about `capacity`" allows
        stream.session.add_rows((row,))

    def _begin_putting(self, place: ProducerPlace) -> int:
        with self._lock:
            if place.unsettled and (end := place.unsettled.recorded()):
                self._ended(place, end)
            place.unsettled, earliest = None, 0
            if self._config.producers > 1:
                open_pass = self._state.poll_passes().open
                earliest = place.earliest if place.earliest > open_pass else 0
                if earliest not in self._streams:
                    self._add_early_stream(earliest)
                self._places.add(place)
                self._at_work[place] = earliest or open_pass
            place.stream = earliest
            return earliest

    def _add_early_stream(self, earliest: int) -> None:
        if self._closed:
            raise closed_error(self._store.url)
        self._streams[0].session.add_rows(())  # raises if it is broken, or was closed at exit
        stream = self._open_stream(earliest)
        with contextlib.ExitStack() as on_error:
            on_error.callback(stream.session.close)
            declare_early_stream(self._store, stream.session.name, EarlyStream(self._name, earliest))
            on_error.pop_all()
        self._streams = {**self._streams, earliest: stream}

    def _wait_for_room(self, stream: _Stream, timeout: float | None) -> None:
        """A call's own timeout is a deadline. The queue's starts again whenever a consumer gets on."""
        clock, limit = self._store.clock, self._config.timeout if timeout is None else timeout
        since = checked = clock.now()
        done = None
        for delay in self._store.poll_delays():
            if self._is_closed():
                raise closed_error(self._store.url)
            if not stream.session.closed:  # as it is at exit, when a daemon thread should stay blocked
                stream.session.add_rows(())  # raises if the rows that take up the room will never be published
            now = clock.now()
            with self._lock:
                if stream.credit >= 1:
                    return
                room = self._room_for(stream)
                check_version_is_open(self._state.manifest, self._config.save)
                if room >= 1:
                    stream.credit = math.ceil(room / self._config.producers)
                    return
                stream.session.chunk_writer.flush()
                if timeout is None and done != (done := self._state.done()):
                    since = now
                if now - since >= limit:
                    raise WaitTimeoutError(
                        f"The queue at {self._store.url} stayed full for {limit:g} s: {self._why_full(stream)}"
                    )
                if now - checked >= _CHECK_CONSUMERS_EVERY:
                    checked = now
                    self._consumers.report(now - since)
            clock.sleep(min(delay, max(since + limit - clock.now(), 0)))

    def _room_for(self, stream: _Stream) -> float:
        """Rows of later passes take no room from the open one, which could otherwise never end."""
        unpublished = stream.session.unpublished()
        unread, early = self._state.unread(), self._state.early()
        counted = unread if self._state.is_early(stream.earliest) else unread - early
        return self._config.capacity - unpublished - counted

    def _why_full(self, stream: _Stream) -> str:
        if self._state.is_early(stream.earliest):
            return "this producer is a pass ahead of the others. Check that each of them calls end()."
        return f"{self._consumers.describe()}. Check that one is reading, or raise the timeout."

    def _tick(self) -> float:
        is_a_check = not next(self._looks) % _LOOKS_IN_A_CHECK
        if not (is_a_check and self._is_closed()):
            for stream in self._streams.values():
                self._hurry(stream)
            if is_a_check and self._config.producers > 1:
                self._update_roster()
            return self._look_every
        removed = self._config.is_removed()
        for stream in self._streams.values():
            stream.credit = 0
        try:
            self.close()
        except SnapshotError as error:
            if not removed:
                show_warning(f"the last rows put into the queue at {self._store.url} were lost: {error}")
        return self._look_every

    def _hurry(self, stream: _Stream) -> None:
        rows, state = stream.session.chunk_writer.rows, self._timers_state
        if (
            rows > stream.flushed
            and state.unread() <= state.early()
            and not state.is_early(stream.earliest)
            and stream.session.unpublished() <= rows - stream.flushed
        ):
            stream.flushed = rows
            stream.session.chunk_writer.flush()

    def _update_roster(self) -> None:
        with contextlib.suppress(StorageError):
            open_pass = self._timers_state.poll_passes().open
            process = describe_process(self._store.clock.process() or "")
            with self._lock:
                self._at_work = {place: number for place, number in self._at_work.items() if number >= open_pass}
                places = {*self._places, *self._at_work}
            roster = sorted((f"{place.name} of {process}", place.earliest) for place in places)
            if roster != self._roster:
                write_roster(self._store, self._name, roster)
                self._roster = roster

    def flush(self) -> None:
        if self._is_closed():
            raise closed_error(self._store.url)
        with self._flushing:
            for stream in self._streams.values():
                stream.session.flush()

    def end(self, place: ProducerPlace) -> None:
        with self._flushing:
            self.flush()
            self._close_spent_streams()
            with self._lock, self._state.manifest.blaming_removal():
                passes = self._state.poll_passes() if self._config.producers > 1 else None
                place.unsettled = place.unsettled or EndCall(self._state.manifest, self._config.save, passes)
                self._ended(place, place.unsettled.record(self._name, place.earliest))

    def _ended(self, place: ProducerPlace, end: PassEnd) -> None:
        place.earliest, place.stream, place.unsettled = end.earliest + 1, None, None
        self._places.add(place)
        self._at_work.pop(place, None)

    def leave(self, place: ProducerPlace) -> None:
        if not self._is_closed():  # closing has flushed
            self.flush()
        with self._lock:
            self._places.discard(place)

    def _close_spent_streams(self) -> None:
        """Before the end is recorded, so that nothing can fail after that."""
        with self._lock:
            in_use = {0, *(place.stream for place in self._places)}
            spent = [stream for earliest, stream in self._streams.items() if earliest not in in_use]
            self._streams = {earliest: stream for earliest, stream in self._streams.items() if earliest in in_use}
        _close_all(spent)

    def close(self) -> None:
        try:
            self._ticker.__exit__()
        finally:
            with self._lock:
                self._closed = True
            if self._roster:
                with contextlib.suppress(StorageError):
                    write_roster(self._store, self._name, [])
            _close_all(list(self._streams.values()))


def _close_all(streams: list[_Stream]) -> None:
    with contextlib.ExitStack() as stack:
        for stream in streams:
            stack.callback(stream.session.close)
