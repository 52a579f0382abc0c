"""Any range of positions of a read order, for readers that divide the order among themselves as they go."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.batches import join
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import Reading
from snapshot._read.loading.orders import needs_every_row, shuffled_order, wait_for_every_row
from snapshot._read.loading.windows import rows_at
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import StoredOrder
from snapshot._read.plan.window import Order, Window
from snapshot._read.rows.rows import Rows

# Whoever holds a position reads its whole window, so windows are small, and no block is split among them.
_WINDOW_BYTES = 16 << 20


class _Loaded(NamedTuple):
    window: Window
    buffer: Buffer


class PositionReader:
    """Each position is a distinct row, and the same one for every reader. Not thread-safe; it keeps no threads.

    Ranges that follow each other are cheap, as the last window is kept.
    """

    def __init__(self, rows: Rows, shuffle: Shuffle, seed: int, epoch: int) -> None:
        self._rows, self._shuffle, self._seed, self._epoch = rows, shuffle, seed, epoch
        self._started: tuple[Order, Layout, Reading] | None = None
        self._loaded: _Loaded | None = None

    def read(self, start: int, stop: int) -> tuple[pa.RecordBatch, RowType] | None:
        """Positions [start, stop), waiting for them if need be; fewer if the dataset ends, and None if none."""
        batches = []
        while start < stop and (loaded := self._load(start)):
            until, base = min(stop, loaded.window.stop), loaded.window.start
            batches.append((loaded.buffer.draw(np.arange(start - base, until - base)), loaded.buffer.row_type))
            start = until
        if not batches:
            return None
        row_type = batches[-1][1]
        return join([conform_batch(batch, row_type.schema) for batch, _ in batches]), row_type

    def _start(self) -> tuple[Order, Layout, Reading]:
        rows, shuffle = self._rows, self._shuffle
        if needs_every_row(shuffle, self._epoch):
            wait_for_every_row(rows, shuffle)
        if shuffle:
            order = shuffled_order(rows, shuffle, self._seed, self._epoch, _WINDOW_BYTES, lanes=1, split=False)
        else:
            order = StoredOrder(_WINDOW_BYTES)
        layout = rows.layout()
        return order, layout, Reading(layout.complete)

    def _load(self, position: int) -> _Loaded | None:
        if self._loaded and self._loaded.window.start <= position < self._loaded.window.stop:
            return self._loaded
        self._loaded = None
        order, layout, reading = self._started = self._started or self._start()
        while not (window := order.window_at(position, layout) if position < layout.rows else None):
            if layout.complete:
                return None
            self._rows.wait_for(max(position, layout.rows) + 1)
            layout = self._rows.layout()
            self._started = order, layout, reading
        buffer = self._rows.load(rows_at(self._rows, window, np.arange(window.start, window.stop)), None, reading)
        buffer.seal()
        self._loaded = _Loaded(window, buffer)
        return self._loaded
