"""Draws items from a group's shared position: claims ranges, and records about once a second how far it is."""

import contextlib
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from snapshot._protocol import ranges
from snapshot._protocol.group import LEASE, NOTHING, RECORD_EVERY, Share
from snapshot._protocol.records import Range
from snapshot._ticker import Ticker
from snapshot.errors import CorruptError, StorageError

_GROWTH = 8
_OTHERS_WATCHED = 4
_WORTH_A_CLAIM = 0.02  # seconds of work


class Supply(Protocol):
    """The positions that there are to claim, and their items."""

    step: int  # positions in an item
    most: float  # positions in a claim

    def limit(self) -> tuple[int, bool]:
        """How many positions there are by now, and whether that is all."""

    def items(self, start: int, stop: int) -> Generator[Any]: ...

    def pause(self, share: Share, ended: bool) -> bool:
        """Called when nothing is free. Wait a little and return True to look again, or return False to end."""

    def recorded(self, share: Share) -> None: ...


@dataclass(slots=True)
class _Claim:
    recorded: int = 0
    done: int = 0
    given: int = 0
    stop: int = 0


class Claimant:
    def __init__(self, share: Share, supply: Supply) -> None:
        self.share, self._supply = share, supply
        self._lock = threading.RLock()
        self._claim = _Claim()
        self._trusted_until = 0.0  # after this, others may have taken us for dead
        self._rate = 0.0
        self._size = 0
        self._background = contextlib.ExitStack()
        self._joined = False
        self._error: Exception | None = None

    def items(self) -> Iterator[Any]:
        lock, step, now = self._lock, self._supply.step, time.monotonic
        while claim := self._next_claim():
            start, began = claim.done, now()
            try:
                with contextlib.closing(self._supply.items(start, claim.stop)) as items:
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
                if self.record():  # otherwise the range went to another reader, and a queue has freed its chunks
                    raise
            self._size = claim.done - start
            self._rate = self._size / max(now() - began, 1e-6)

    def _next_claim(self) -> _Claim | None:
        while True:
            limit, ended = self._supply.limit()
            with self._lock:
                if not self._joined:
                    self._join()
                start, stop = self._exchange(None, limit if ended else limit - limit % self._supply.step)
                self._claim = _Claim(start, start, start, stop)
                if start < stop:
                    return self._claim
            if not self._supply.pause(self.share, ended):
                return None

    def _choose(self, free: list[Range], readers: int) -> Range:
        """About a record's worth of work, and never so much that the others go idle."""
        fair = max(ranges.count(free) / (2 * readers - 1), self._rate * _WORTH_A_CLAIM * (readers == 1))
        wanted = min(self._rate * RECORD_EVERY, self._size * _GROWTH, fair, self._supply.most)
        start, stop = free[0]
        return start, min(start + self._whole_items(wanted), stop)

    def _whole_items(self, positions: float) -> int:
        return max(int(positions) // self._supply.step, 1) * self._supply.step

    def _exchange(self, keep: Range | None, limit: int | None = None) -> Range:
        if self._error:
            raise self._error
        claim = self._claim
        done = min(claim.done, claim.stop)
        mine = self.share.exchange((claim.recorded, done), keep, None if limit is None else self._choose, limit or 0)
        claim.recorded = done
        self._supply.recorded(self.share)
        return mine

    def _join(self) -> None:
        self._beat()
        self._background.callback(self.share.heartbeat.leave)
        self.share.look_for_the_gone()
        self._background.enter_context(Ticker(self._tick, RECORD_EVERY, lambda error: setattr(self, "_error", error)))
        self._joined = True

    def _beat(self) -> None:
        began = time.monotonic()
        self.share.heartbeat.beat()
        self._trusted_until = began + LEASE / 2

    def _tick(self) -> float:
        with self._lock, contextlib.suppress(StorageError):  # if it lasts, the reader meets it in `record`
            claim = self._claim
            # A reader that has slowed down gives back what it will not reach soon.
            if claim.given > claim.recorded:
                claim.stop = min(claim.stop, claim.given + 2 * (claim.done - claim.recorded))
            self.share.look_for_the_gone(_OTHERS_WATCHED)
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
            self.share.rewind(ranges.merged(done))
            self._claim.recorded = self._claim.stop = 0

    def close(self, last_is_done: bool, record: bool = True) -> None:
        """Record what is done, and give back the rest."""
        with self._background, self._lock:
            if self._joined:
                self._joined = False
                if last_is_done:
                    self._claim.done = self._claim.given
                if record:
                    self._exchange(None)
                self._claim.recorded = self._claim.stop = 0
