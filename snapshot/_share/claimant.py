"""Draws items from a group's shared position: claims ranges, and records about once a second how far it is."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from snapshot._table import ranges
from snapshot._table.group import LEASE, NOTHING, RECORD_EVERY, GroupMember
from snapshot._table.records import Range
from snapshot._ticker import Ticker
from snapshot.errors import CorruptError, FailedPreconditionError, SnapshotError, StorageError

_GROWTH = 8
_OTHERS_WATCHED = 4
_WORTH_A_CLAIM = 0.02  # seconds of work


class ItemSource(Protocol):
    """The positions that there are to claim, and their items."""

    step: int  # positions in an item
    most: float  # positions in a claim

    def limit(self) -> tuple[int, bool]:
        """How many positions there are by now, and whether that is all."""

    def items(self, start: int, stop: int) -> Generator[Any]: ...

    def pause(self, member: GroupMember, ended: bool) -> bool:
        """Called when nothing is free. Wait a little and return True to look again, or return False to end."""

    def recorded(self, member: GroupMember) -> None: ...

    def is_removed(self) -> bool:
        """Whether the group's folder has gone, which a record would bring back."""


@dataclass(slots=True)
class _ClaimedRange:
    recorded: int = 0
    done: int = 0
    given: int = 0
    stop: int = 0


class Claimant:
    def __init__(self, member: GroupMember, source: ItemSource) -> None:
        self.member, self._source = member, source
        self._lock = threading.RLock()
        self._claim = _ClaimedRange()
        self._trusted_until = 0.0  # after this, others may have taken us for dead
        self._rate = 0.0
        self._size = 0
        self._background = contextlib.ExitStack()
        self._joined = False
        self._error: Exception | None = None
        self._ticker: Ticker | None = None
        self.is_inherited = False  # by a fork, so its claims are the parent's
        _claimants.add(self)

    def disown(self) -> None:
        self.is_inherited, self._lock, self._trusted_until = True, threading.RLock(), 0.0
        self._error = FailedPreconditionError("This loop began before a fork. Start a new loop in each process.")

    def items(self) -> Iterator[Any]:
        lock, step, now = self._lock, self._source.step, time.monotonic
        while claim := self._next_claim():
            start, began = claim.done, now()
            try:
                with contextlib.closing(self._source.items(start, claim.stop)) as items:
                    for item in items:
                        with lock:
                            if now() > self._trusted_until:
                                self.record()
                            if claim.given >= claim.stop:
                                break
                            claim.given += step
                        yield item
                        claim.done = claim.given
            except CorruptError:
                # Otherwise the rest went to another reader, and a queue has freed its chunks.
                if self.record() and claim.given < claim.stop:
                    raise
            self._size = claim.done - start
            self._rate = self._size / max(now() - began, 1e-6)

    def _next_claim(self) -> _ClaimedRange | None:
        while True:
            limit, ended = self._source.limit()
            with self._lock:
                if not self._joined:
                    self._join()
                start, stop = self._exchange(None, limit if ended else limit - limit % self._source.step)
                self._claim = _ClaimedRange(start, start, start, stop)
                if start < stop:
                    return self._claim
            if not self._source.pause(self.member, ended):
                return None

    def _choose(self, free: list[Range], readers: int) -> Range:
        """About a record's worth of work, and never so much that the others go idle."""
        fair = max(ranges.count(free) / (2 * readers - 1), self._rate * _WORTH_A_CLAIM * (readers == 1))
        wanted = min(self._rate * RECORD_EVERY, self._size * _GROWTH, fair, self._source.most)
        start, stop = free[0]
        return start, min(start + self._whole_items(wanted), stop)

    def _whole_items(self, positions: float) -> int:
        return max(int(positions) // self._source.step, 1) * self._source.step

    def _exchange(self, keep: Range | None, limit: int | None = None) -> Range:
        if self._error:
            raise self._error
        claim = self._claim
        done = min(claim.done, claim.stop)
        mine = self.member.exchange((claim.recorded, done), keep, None if limit is None else self._choose, limit or 0)
        claim.recorded = done
        self._source.recorded(self.member)
        return mine

    def _join(self) -> None:
        self._beat()
        self._background.callback(self.member.heartbeat.leave)
        self.member.look_for_the_gone()
        self._ticker = Ticker(self._tick, RECORD_EVERY, lambda error: setattr(self, "_error", error))
        self._background.enter_context(self._ticker)
        self._joined = True

    def _beat(self) -> None:
        began = time.monotonic()
        self.member.heartbeat.beat()
        self._trusted_until = began + LEASE / 2

    def _tick(self) -> float:
        with self._lock, contextlib.suppress(StorageError):  # if it lasts, the reader meets it in `record`
            if not self._joined or self._source.is_removed():
                return RECORD_EVERY
            claim = self._claim
            # A reader that has slowed down gives back what it will not reach soon.
            if claim.given > claim.recorded:
                claim.stop = min(claim.stop, claim.given + 2 * (claim.done - claim.recorded))
            self.member.look_for_the_gone(_OTHERS_WATCHED)
            self.record()
        return RECORD_EVERY

    def record(self) -> bool:
        """Record what is done. False if our range has been taken from us."""
        with self._lock:
            claim = self._claim
            if not self._joined:
                self._exchange(None)
                return False
            self._beat()
            if self._exchange((min(claim.done, claim.stop), claim.stop)) == NOTHING:
                claim.recorded = claim.stop = 0
            return claim.stop > 0

    def rewind(self, done: Iterable[Range]) -> None:
        with self._lock:
            self.member.rewind(ranges.merged(done))
            self._claim.recorded = self._claim.stop = 0

    def keep_only_last(self) -> None:
        """Give back all but the item in hand, whose fate `close` decides."""
        if self.is_inherited:
            return
        with self._lock, contextlib.suppress(StorageError):  # the timer records it too
            self._claim.stop = min(self._claim.stop, self._claim.given)
            in_timer = self._ticker and self._ticker.is_current()  # the garbage collector's call
            if self._joined and not in_timer and not self._source.is_removed():
                self.record()

    def abandon(self, last_is_done: bool) -> None:
        """For a reader that is dropped, or still open at exit. If this fails, the others see that it has gone."""
        with contextlib.suppress(SnapshotError, RuntimeError):  # at exit, a store's threads take no more work
            self.close(last_is_done)

    def close(self, last_is_done: bool) -> None:
        """Record what is done, and give back the rest."""
        if self.is_inherited:
            return
        if self._ticker and self._ticker.is_current():  # the garbage collector's call, perhaps within a record
            threading.Thread(target=self.close, args=(last_is_done,), name="snapshot-close").start()
            return
        with self._background, self._lock:
            if self._joined:
                self._joined = False
                if last_is_done:
                    self._claim.done = self._claim.given
                if not self._source.is_removed():
                    self._exchange(None)
                self._claim.recorded = self._claim.stop = 0


def _disown_all() -> None:
    for claimant in _claimants:
        claimant.disown()


_claimants: weakref.WeakSet[Claimant] = weakref.WeakSet()
os.register_at_fork(after_in_child=_disown_all)
