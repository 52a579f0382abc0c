"""A buffer whose rows are made from the same places of other buffers."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType, same_schema
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer, Composite
from snapshot._read.fetch.projection import project
from snapshot._read.plan.randomness import Numbers


class Combined(Composite):
    """`combine` takes a batch of each buffer, as `draw` gives them, and gives one of `row_type`."""

    def __init__(self, buffers: Sequence[Buffer], row_type: RowType, combine: Callable[..., pa.RecordBatch]) -> None:
        super().__init__(buffers, row_type, buffers[0].rows)
        self._combine = combine
        self.is_in_order = all(buffer.is_in_order for buffer in buffers)

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return self._combine(*(buffer.draw(places) for buffer in self._buffers))

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._combine(*(buffer.draw_run(start, stop) for buffer in self._buffers))

    def batches(self) -> Iterator[pa.RecordBatch]:
        streams = [buffer.batches() for buffer in self._buffers]
        heads = [next(stream) for stream in streams]
        while heads[0] is not None:
            count = min(map(len, heads))
            yield self._combine(*(head.slice(0, count) for head in heads))
            heads = [h.slice(count) if len(h) > count else next(s, None) for h, s in zip(heads, streams, strict=True)]


def with_only(buffer: Buffer, columns: Columns) -> Buffer:
    """For a view that could not leave the other columns unread."""
    row_type = project(buffer.row_type, columns)
    if same_schema(row_type.schema, buffer.row_type.schema):
        return buffer
    return Combined([buffer], row_type, lambda batch: conform_batch(batch, row_type.schema))
