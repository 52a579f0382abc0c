"""A range of a view's rows as Arrow batches, in stored order."""

import itertools
import math
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import NULL, RowType
from snapshot._order.randomness import running_total
from snapshot._read.prefetch import ahead
from snapshot._table.blocks import REQUEST_BYTES, BlockReader, Fetched
from snapshot.errors import InvalidArgumentError

_INDEXES_AT_ONCE = 16

_Task = tuple[int, int, int, int, int]  # a chunk, its blocks [first, after), and how many rows to skip and to take


def with_columns(row_type: RowType, columns: Sequence[str] | None) -> RowType:
    """Only these columns. One that has not been seen yet is all None."""
    if columns is None:
        return row_type
    root = kinds.root_field(row_type.schema)
    if not kinds.is_record(root) and not pa.types.is_null(root.type):  # it was opened before its first row
        if list(columns) == [kinds.ROOT]:
            return row_type
        raise InvalidArgumentError(f"These rows are bare values, so they have no column {columns[0]!r}.")
    held = {field.name: field for field in root.type} if kinds.is_record(root) else {}
    root = pa.field(kinds.ROOT, pa.struct([held.get(name, pa.field(name, pa.null())) for name in columns]))
    unseen = {((name,), NULL) for name in columns if name not in held}
    if kinds.kind_of(row_type.schema) == kinds.TUPLE:
        root = root.with_metadata({kinds.KIND: kinds.TUPLE})
    return RowType(kinds.schema_of(root, row_type.has_nulls(())), row_type.facts | unseen)


def block_starts(reader: BlockReader, chunk: int) -> np.ndarray[Any, Any]:
    """The number, within the view, of each block's first row, and then of the row after the chunk."""
    rows = reader.index(chunk).blocks["rows"]
    return running_total(rows.astype(np.int64)) + int(reader.view.starts[chunk])


def scan(
    reader: BlockReader,
    columns: Sequence[str] | None,
    start: int = 0,
    stop: float = math.inf,
    cancel: threading.Event | None = None,
) -> Generator[pa.RecordBatch | None]:
    """The rows [start, stop), a block at a time, following the save. It yields None before each wait.

    Batches of a complete view all have its schema; those of a growing one have the schema as of their chunk.
    """
    view = reader.view
    final_type = view.row_type if view.complete else None

    def tasks() -> Iterator[_Task | tuple[()] | None]:
        at = start
        while at < stop:
            if at >= view.rows and not view.complete and not (view.poll() and at < view.rows):
                yield ()
                yield None
            if not view.wait_for(at + 1, cancel):
                return
            chunk = int(np.searchsorted(view.starts, at, "right")) - 1
            if view.store.remote and (at == start or chunk % _INDEXES_AT_ONCE == 0):
                last = int(np.searchsorted(view.starts, min(stop, view.rows), "left"))
                view.store.each(
                    reader.index, range(chunk, min(chunk - chunk % _INDEXES_AT_ONCE + _INDEXES_AT_ONCE, last))
                )
            starts = block_starts(reader, chunk)
            sizes = np.cumsum(reader.index(chunk).blocks["raw_size"], dtype=np.int64)
            first, end = (int(np.searchsorted(starts, at, "right")) - 1, int(min(stop, starts[-1])))
            while at < end:
                after = int(np.searchsorted(sizes, sizes[first] + REQUEST_BYTES))
                after = max(first + 1, min(after, int(np.searchsorted(starts, end))))
                until = min(end, int(starts[after]))
                yield chunk, first, after, at - int(starts[first]), until - at
                first, at = after, until

    def fetch(task: _Task | tuple[()]) -> Iterable[pa.RecordBatch | None]:
        return opened(task, reader.fetch(*task[:3])) if task else [None]

    def opened(task: _Task, fetched: Fetched) -> Iterator[pa.RecordBatch]:
        chunk, _, _, skip, count = task
        schema = with_columns(final_type or view.row_type_at(chunk), columns).schema
        for block in fetched():
            block = block.slice(skip, count) if skip or count < block.num_rows else block
            yield conform_batch(block, schema)
            skip, count = 0, count - block.num_rows

    results = ahead(fetch, tasks(), reader.threads, reader.threads)
    try:
        yield from itertools.chain.from_iterable(results)
    finally:
        results.close()
