"""Any range of positions of a read order, for readers that divide the order among themselves as they go."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.batches import join
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import Reading
from snapshot._read.fetch.readable import Readable
from snapshot._read.fetch.reading import wait_for_every_row
from snapshot._read.plan.orders import DatasetOrder, OrderSettings, needs_every_row, shuffled_order
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import StoredOrder
from snapshot._read.plan.window import Order

# Whoever holds a position reads its whole window, so windows are small, and no block is split among them.
_WINDOW_BYTES = 16 << 20


class _HeldWindow(NamedTuple):
    start: int
    stop: int
    buffer: Buffer


class PositionReader:
    """Each position is a distinct row, and the same one for every reader. Not thread-safe; it keeps no threads.

    Ranges that follow each other are cheap, as the last window is kept.
    """

    def __init__(self, rows: Readable, shuffle: Shuffle, seed: int, epoch: int) -> None:
        self._rows, self._shuffle, self._seed, self._epoch = rows, shuffle, seed, epoch
        self._started: tuple[DatasetOrder, Reading] | None = None
        self._loaded: _HeldWindow | None = None

    def read(self, start: int, stop: int) -> tuple[pa.RecordBatch, RowType] | None:
        """Positions [start, stop), waiting for them if need be; fewer if the dataset ends, and None if none."""
        batches = []
        while start < stop and (loaded := self._load(start)):
            until, base = min(stop, loaded.stop), loaded.start
            batches.append((loaded.buffer.draw(np.arange(start - base, until - base)), loaded.buffer.row_type))
            start = until
        if not batches:
            return None
        row_type = batches[-1][1]
        return join([conform_batch(batch, row_type.schema) for batch, _ in batches]), row_type

    def _start(self) -> tuple[DatasetOrder, Reading]:
        rows, shuffle = self._rows, self._shuffle
        if needs_every_row(shuffle, self._epoch):
            wait_for_every_row(rows, shuffle)
        settings = OrderSettings(shuffle, self._seed, self._epoch, _WINDOW_BYTES, lanes=1)
        order: Order = shuffled_order(rows, settings, split=False) if shuffle else StoredOrder(_WINDOW_BYTES)
        return DatasetOrder(rows, order), Reading(rows.extent()[1])

    def _load(self, position: int) -> _HeldWindow | None:
        if self._loaded and self._loaded.start <= position < self._loaded.stop:
            return self._loaded
        self._loaded = None
        order, reading = self._started = self._started or self._start()
        known, is_complete = order.extent()
        while position >= known or order.end_of_window(position) is None:
            if is_complete:
                return None
            self._rows.wait_for(max(position, known) + 1)
            known, is_complete = order.extent()
        assert order.window is not None
        start, stop = order.window.start, order.window.stop
        buffer = self._rows.load(order.pick(np.arange(start, stop)).rows, None, reading)
        buffer.seal()
        self._loaded = _HeldWindow(start, stop, buffer)
        return self._loaded
