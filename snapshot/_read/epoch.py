"""The settings that fix one pass over a dataset, and the order that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snapshot._format.rowtype import RowType
from snapshot._notices import notice
from snapshot._order.layout import Layout
from snapshot._order.randomness import Numbers, key_of
from snapshot._order.state import Shuffle
from snapshot._order.stored import LiveShuffle, StoredOrder
from snapshot._order.whole import WholeShuffle
from snapshot._order.window import Order
from snapshot._read.layout import Selection
from snapshot._read.scan import with_columns
from snapshot._table.blocks import BlockReader

_READ_AHEAD_BYTES = 4 << 20  # for each thread and rank, in stored order


@dataclass(frozen=True)
class Epoch:
    """The order of one pass over a dataset."""

    reader: BlockReader
    columns: Sequence[str] | None
    selection: Selection
    shuffle: Shuffle
    seed: int
    number: int
    shuffle_bytes: int
    lanes: int

    @property
    def is_live(self) -> bool:
        return self.shuffle == "live" and self.number == 0

    @property
    def must_wait(self) -> bool:
        """Whether the order depends on rows that are not saved yet."""
        view = self.reader.view
        if not self.shuffle or self.is_live or self.selection is not None:
            return False
        view.poll()
        return not view.complete

    def wait_for_the_end(self) -> None:
        view = self.reader.view
        way_out = "" if self.shuffle == "live" else '; shuffle="live" (--shuffle-live) starts at once'
        notice(f"a shuffle of all of {view.store.url} needs every row, so it waits for the save to finish{way_out}")
        view.wait_for(float("inf"))

    def row_type(self, as_of: Numbers | None) -> RowType:
        """The view's, or while it grows, the one it had when the last of some rows was published."""
        view = self.reader.view
        if as_of is None:
            return with_columns(view.row_type, self.columns)
        chunk = int(np.searchsorted(view.starts, as_of.max(), "right")) - 1
        return with_columns(view.row_type_at(chunk), self.columns)

    def order(self, layout: Layout, world_size: int = 1, split: bool = True) -> Order:
        if not self.shuffle:
            return StoredOrder(_READ_AHEAD_BYTES * self.reader.threads * world_size)
        key = key_of(self.seed, self.number)
        if self.is_live:
            return LiveShuffle(key, self.shuffle_bytes, self.lanes)
        return WholeShuffle(layout, key, self.shuffle_bytes, self.lanes, split)
