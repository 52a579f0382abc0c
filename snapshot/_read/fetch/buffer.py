"""Rows that have been read, to be drawn a few at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from snapshot._format.batches import join, least_row_bytes, take
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType, same_schema
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import grouped as grouped

# A draw is large enough to spread the cost of each call, and small enough to stay in the processor's cache.
_DRAW_BYTES, _DRAW_ROWS = 4 << 20, 8192
_COLUMN_BYTES = 4 << 10
LEAST_DRAWS = 16  # those under way must not outweigh their buffer


class Buffer(ABC):
    """Its places number the rows in the order in which they were asked for. Any thread may draw."""

    is_in_order = False  # drawing costs no copy, so `batches` is quicker, and gives views of the blocks
    is_one_of_many = False  # of the windows of a snapshot, so its memory is worth giving back before the next

    def __init__(self, row_type: RowType, rows: int, size: int) -> None:
        self.row_type, self.rows, self.size = row_type, rows, size

    def bytes_to_seal(self) -> int:
        """About how much of its rows `seal` would copy."""
        return 0

    def seal(self) -> None:  # noqa: B027
        """Make ready for many draws. It may copy the rows once."""

    @abstractmethod
    def draw(self, places: Numbers) -> pa.RecordBatch:
        """A copy of one row or more, in `row_type`.

        Huge values may come as views: fine for decoding, but `conform_batch` must come before any other use.
        """

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        """As `draw`, for places that nothing will draw again. So a sealed buffer need not copy them."""
        return self.draw(np.arange(start, stop))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """All its rows, as `draw` gives them, a bounded number at a time."""
        step = self.rows_in_a_draw()
        return (self.draw(np.arange(start, min(start + step, self.rows))) for start in range(0, self.rows, step))

    def as_stored(self) -> Iterator[pa.RecordBatch]:
        """Like `batches`, but each may be in any schema that widens to `row_type`."""
        return self.batches()

    def subset(self, places: Numbers) -> "Buffer | None":
        """Some of its rows as a buffer of the same kind, where that takes no copy."""
        return None

    def last(self, count: int) -> "Buffer":
        """Its last rows. Where a copy of them takes no more room than they do here, it lets the others go."""
        return Rest(self, self.rows - count)

    @classmethod
    def merge(cls, buffers: Sequence[Self], owners: Numbers, places: Numbers, row_type: RowType) -> "Buffer":
        """See `merged`. They all have that type."""
        return Interleaved(buffers, owners, places, row_type)

    def rows_in_a_draw(self) -> int:
        size = min(max(self.size // LEAST_DRAWS, _DRAW_BYTES // 4), _DRAW_BYTES)
        # A column that came late takes room in every row that is drawn, though few of those held have it.
        return max(min(size * self.rows // (self.size + 1), _most_rows(self.row_type.schema), _DRAW_ROWS), 1)


class Rest(Buffer):
    """The rows of a buffer from `start` on."""

    def __init__(self, whole: Buffer, start: int) -> None:
        super().__init__(whole.row_type, whole.rows - start, whole.size)
        self._whole, self._start, self.is_one_of_many = whole, start, whole.is_one_of_many

    def bytes_to_seal(self) -> int:
        return self._whole.bytes_to_seal()

    def rows_in_a_draw(self) -> int:
        return self._whole.rows_in_a_draw()

    def seal(self) -> None:
        self._whole.seal()

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return self._whole.draw(places + self._start)

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._whole.draw_run(start + self._start, stop + self._start)


class Composite(Buffer):
    """One that draws from other buffers, and holds no rows itself."""

    def __init__(self, buffers: Sequence[Buffer], row_type: RowType, rows: int) -> None:
        super().__init__(row_type, rows, sum(buffer.size for buffer in buffers))
        self._buffers = buffers
        self.is_one_of_many = any(buffer.is_one_of_many for buffer in buffers)

    def bytes_to_seal(self) -> int:
        return sum(buffer.bytes_to_seal() for buffer in self._buffers)

    def seal(self) -> None:
        for buffer in self._buffers:
            buffer.seal()


class Interleaved(Composite):
    """Row `i` is row `places[i]` of buffer `owners[i]`."""

    def __init__(self, buffers: Sequence[Buffer], owners: Numbers, places: Numbers, row_type: RowType) -> None:
        super().__init__(buffers, row_type, len(owners))
        self._owners, self._places = owners, places

    def draw(self, places: Numbers) -> pa.RecordBatch:
        drawn, order = [], np.empty(len(places), np.int64)
        for owner, mine, start in grouped(self._owners[places]):
            drawn.append(conform_batch(self._buffers[owner].draw(self._places[places[mine]]), self.row_type.schema))
            order[mine] = np.arange(start, start + len(mine))
        return drawn[0] if len(drawn) == 1 else take(join(drawn), order)


class Chained(Composite):
    """The rows of several buffers, one after another."""

    def __init__(self, buffers: Sequence[Buffer], row_type: RowType) -> None:
        super().__init__(buffers, row_type, sum(buffer.rows for buffer in buffers))
        self._before = np.cumsum([0, *(buffer.rows for buffer in buffers)])
        self.is_in_order = all(buffer.is_in_order for buffer in buffers)

    def draw(self, places: Numbers) -> pa.RecordBatch:
        owners = np.searchsorted(self._before, places, "right") - 1
        picked = Interleaved(self._buffers, owners, places - self._before[owners], self.row_type)
        return picked.draw(np.arange(len(places)))

    def batches(self) -> Iterator[pa.RecordBatch]:
        return widened(self.as_stored(), self.row_type.schema)

    def as_stored(self) -> Iterator[pa.RecordBatch]:
        for buffer in self._buffers:  # a wider type might take up a stored column that the buffer's own leaves out
            is_alike = same_schema(buffer.row_type.schema, self.row_type.schema)
            yield from buffer.as_stored() if is_alike else buffer.batches()


def merged(buffers: Sequence[Buffer], owners: Numbers, places: Numbers, row_type: RowType) -> Buffer:
    """As `Interleaved`, for buffers that nothing has drawn from. Those of one kind may spare a draw two copies."""
    kind = type(buffers[0])
    if all(type(buffer) is kind and same_schema(buffer.row_type.schema, row_type.schema) for buffer in buffers):
        return kind.merge(buffers, owners, places, row_type)
    return Interleaved(buffers, owners, places, row_type)


def widened(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches in a wider schema, cut so that none grows by much."""
    step = _most_rows(schema)
    for batch in batches:
        for start in range(0, batch.num_rows, step):
            yield conform_batch(batch if batch.num_rows <= step else batch.slice(start, step), schema)


def _most_rows(schema: pa.Schema) -> int:
    """Each column of a batch costs as much as hundreds of its values, so a wide table gets more room."""
    return max(max(_DRAW_BYTES, _COLUMN_BYTES * len(schema)) // max(least_row_bytes(schema), 1), 1)
