"""How far a worker has got in the splits that are not yet published."""

import contextlib
import time
from dataclasses import dataclass

from snapshot._table.config import ClaimedSplit
from snapshot._table.records import Progress
from snapshot._write.sources.source import Source
from snapshot._write.workers.chunk_writer import ChunkWriter
from snapshot.errors import SnapshotError

_WORTH_AN_ESTIMATE = 0.5  # seconds in one split


@dataclass(frozen=True)
class _InHand:
    claimed: ClaimedSplit
    chunk_writer: ChunkWriter
    began: float


class WorkGauge:
    """A position counts items, where a file's units are bytes, so it takes an estimate of an item's size."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._in_hand: _InHand | None = None
        self._ended: dict[int, ClaimedSplit] = {}
        self._units_per_item: float | None = None

    def begin(self, claimed: ClaimedSplit, chunk_writer: ChunkWriter) -> None:
        self._in_hand = _InHand(claimed, chunk_writer, time.monotonic())

    def end(self) -> None:
        assert self._in_hand is not None
        claimed, position = self._in_hand.claimed, self._in_hand.chunk_writer.position()
        if position.items and not claimed.lost:
            self._units_per_item = (claimed.record.span.stop - position.unit) / position.items
        self._ended[claimed.split], self._in_hand = claimed, None

    def read(self, published: Progress) -> dict[int, int]:
        """Units by split. This is called on another thread."""
        in_hand = self._in_hand
        for split in filter(published.is_done, list(self._ended)):
            del self._ended[split]
        worked = {split: claimed.record.units for split, claimed in self._ended.copy().items() if not claimed.lost}
        if in_hand and not in_hand.claimed.lost:
            record, position = in_hand.claimed.record, in_hand.chunk_writer.position()
            if (
                self._units_per_item is None
                and position.items
                and time.monotonic() - in_hand.began > _WORTH_AN_ESTIMATE
            ):
                self._units_per_item = 0
                with contextlib.suppress(SnapshotError, OSError):  # the reading itself reports what is wrong
                    self._units_per_item = self._source.units_per_item(position.unit, record.span.stop)
            left = record.span.stop - position.unit - position.items * (self._units_per_item or 0)
            worked[in_hand.claimed.split] = int(record.units - max(left, 0))
        return worked
