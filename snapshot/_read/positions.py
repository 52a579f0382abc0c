"""Any range of positions of a read order, for readers that divide the order among themselves as they go."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._order.state import Shuffle
from snapshot._order.window import Order, Window
from snapshot._read.epoch import Epoch
from snapshot._read.layout import Rows
from snapshot._read.picking import Picker, join
from snapshot._read.pool import Pool

if TYPE_CHECKING:
    from snapshot._read.dataset import Dataset

# Whoever holds a position reads its whole window, so windows are small, and no block is split among them.
_WINDOW_BYTES = 16 << 20


class _Held(NamedTuple):
    window: Window
    pool: Pool


class PositionReader:
    """Each position is a distinct row, and the same one for every reader. Not thread-safe; it keeps no threads.

    Ranges that follow each other are cheap, as the last window is kept.
    """

    def __init__(self, dataset: "Dataset", shuffle: Shuffle, seed: int, epoch: int) -> None:
        reader, selection = dataset._reader, dataset._selection
        self._epoch = Epoch(reader, dataset._columns, selection, shuffle, seed, epoch, _WINDOW_BYTES, lanes=1)
        self._rows, self._picker = Rows(reader, selection, bool(shuffle)), Picker(reader, remember=True)
        self._layout = self._rows.layout()
        self._order: Order | None = None
        self._held: _Held | None = None

    def read(self, start: int, stop: int) -> tuple[pa.RecordBatch, RowType] | None:
        """Positions [start, stop), waiting for them if need be; fewer if the dataset ends, and None if none."""
        batches = []
        while start < stop and (held := self._hold(start)):
            until, base = min(stop, held.window.stop), held.window.start
            batches.append((held.pool.draw(start - base, until - base), held.pool.row_type))
            start = until
        if not batches:
            return None
        row_type = batches[-1][1]
        return join([conform_batch(batch, row_type.schema) for batch, _ in batches]), row_type

    def _window(self, position: int) -> Window | None:
        if self._held and self._held.window.start <= position < self._held.window.stop:
            return self._held.window
        if self._order is None:
            if self._epoch.must_wait:
                self._epoch.wait_for_the_end()
            self._layout = self._rows.layout()
            self._order = self._epoch.order(self._layout, split=False)
        while position < self._layout.rows or not self._layout.complete:
            if position < self._layout.rows and (window := self._order.window_at(position, self._layout)):
                return window
            self._epoch.reader.view.wait_for(max(position, self._layout.rows) + 1)
            self._layout = self._rows.layout()
        return None

    def _hold(self, position: int) -> _Held | None:
        window = self._window(position)
        if window is None:
            return None
        if self._held is None or self._held.window is not window:
            self._held = None
            rows = self._rows.in_view(window.rows_at(np.arange(window.start, window.stop)))
            row_type = self._epoch.row_type(None if self._layout.complete else rows)
            pool = Pool(self._picker, rows, row_type)
            pool.seal()
            self._held = _Held(window, pool)
        return self._held
