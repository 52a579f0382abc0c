"""Any range of positions of a read order, for readers that divide the order among themselves as they go."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.batches import join
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.readable import Readable
from snapshot._read.fetch.reading import wait_for_every_row
from snapshot._read.plan.orders import DatasetOrder, OrderSettings, needs_every_row, shuffled_order
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import StoredOrder
from snapshot._read.plan.window import Order

# Whoever holds a position reads its whole window, so windows are small, and no block is split among them.
_WINDOW_BYTES = 16 << 20


class _HeldWindow(NamedTuple):
    start: int
    is_there: Numbers  # a bool for each position
    before: Numbers  # the running total of those
    buffer: Buffer | None

    @property
    def stop(self) -> int:
        return self.start + len(self.is_there)


class Drawn(NamedTuple):
    is_there: Numbers  # a bool for each position: whether it still has a row
    rows: tuple[pa.RecordBatch, RowType] | None


class PositionReader:
    """Each position is a distinct row, and the same one for every reader. Not thread-safe; it keeps no threads.

    Ranges that follow each other are cheap, as the last window is kept.
    """

    def __init__(self, rows: Readable, shuffle: Shuffle, seed: int, epoch: int) -> None:
        self._rows, self._shuffle, self._seed, self._epoch = rows, shuffle, seed, epoch
        self._order: DatasetOrder | None = None
        self._reading: ReadContext | None = None
        self._loaded: _HeldWindow | None = None

    def read(self, start: int, stop: int) -> tuple[pa.RecordBatch, RowType] | None:
        return self.draw(start, stop).rows

    def draw(self, start: int, stop: int) -> Drawn:
        """Positions [start, stop), waiting for them if need be; fewer if the dataset ends."""
        batches, masks = [], [np.empty(0, bool)]
        while start < stop and (loaded := self._load(start)):
            masks.append(loaded.is_there[start - loaded.start : stop - loaded.start])
            first, start = start - loaded.start, start + len(masks[-1])
            places = np.arange(loaded.before[first], loaded.before[start - loaded.start])
            if loaded.buffer is not None and len(places):
                batches.append((loaded.buffer.draw(places), loaded.buffer.row_type))
        if not batches:
            return Drawn(np.concatenate(masks), None)
        row_type = batches[-1][1]
        joined = join([conform_batch(batch, row_type.schema) for batch, _ in batches])
        return Drawn(np.concatenate(masks), (joined, row_type))

    def window_at(self, position: int) -> tuple[int, Numbers] | None:
        """Its first position, and the row at each; a subclass may give -1 for none. None past the end."""
        order = self._order = self._order or self._new_order()
        known, is_complete = order.extent()
        while position >= known or order.end_of_window(position) is None:
            if is_complete:
                return None
            self._rows.wait_for(max(position, known) + 1)
            known, is_complete = order.extent()
        assert order.window is not None
        return order.window.start, order.pick(np.arange(order.window.start, order.window.stop)).rows

    def _new_order(self) -> DatasetOrder:
        rows, shuffle = self._rows, self._shuffle
        if needs_every_row(shuffle, self._epoch):
            wait_for_every_row(rows, shuffle)
        settings = OrderSettings(shuffle, self._seed, self._epoch, _WINDOW_BYTES, lanes=1)
        order: Order = shuffled_order(rows, settings, split=False) if shuffle else StoredOrder(_WINDOW_BYTES)
        self._reading = ReadContext(rows.extent()[1])
        return DatasetOrder(rows, order)

    def _load(self, position: int) -> _HeldWindow | None:
        if self._loaded and self._loaded.start <= position < self._loaded.stop:
            return self._loaded
        self._loaded = None
        if (window := self.window_at(position)) is None:
            return None
        (start, numbers), buffer = window, None
        if (is_there := numbers >= 0).any():
            buffer = self._rows.load(numbers[is_there], None, self._reading or ReadContext(self._rows.extent()[1]))
            buffer.seal()
        self._loaded = _HeldWindow(start, is_there, running_total(is_there), buffer)
        return self._loaded
