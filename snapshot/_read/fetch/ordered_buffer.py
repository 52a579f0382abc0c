"""A buffer of blocks in stored order, which are checked and parsed only as they are taken."""

import functools
from collections.abc import Iterator

import pyarrow as pa

from snapshot._format.rowtype import RowType
from snapshot._read.fetch.block_buffer import BlockBuffer
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer, widened
from snapshot._read.fetch.picking import Unopened, opened
from snapshot._read.fetch.projection import without_others
from snapshot._read.plan.randomness import Numbers


class OrderedBuffer(Buffer):
    """That takes many short calls, and on the reading thread each would have to win the GIL from the loop."""

    is_in_order = True

    def __init__(self, parts: list[pa.RecordBatch | Unopened], columns: Columns, rows: int, row_type: RowType) -> None:
        size = sum(part.size if isinstance(part, Unopened) else part.get_total_buffer_size() for part in parts)
        super().__init__(row_type, rows, size)
        self._parts, self._columns = parts, columns

    def as_stored(self) -> Iterator[pa.RecordBatch]:
        return (without_others(block, self._columns) for block in opened(self._parts))

    def batches(self) -> Iterator[pa.RecordBatch]:
        return widened(self.as_stored(), self.row_type.schema)

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return self._opened.draw(places)

    @functools.cached_property
    def _opened(self) -> Buffer:
        return BlockBuffer(list(self.as_stored()), None, self.row_type)
