"""Rows of a view as Arrow batches: a range in stored order, or rows picked by number."""

import itertools
import math
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import NULL, RowType
from snapshot._read.blocks import BlockReader
from snapshot._read.prefetch import ahead

_TASK_BYTES = 2 << 20
_THREADS_ON_DISK, _THREADS_REMOTE = 2, 16
_INDEXES_AT_ONCE = 16


def with_columns(row_type: RowType, columns: Sequence[str] | None) -> RowType:
    """Only these columns. One that has not been seen yet is all None."""
    if columns is None:
        return row_type
    root = kinds.root_field(row_type.schema)
    held = {field.name: field for field in root.type} if kinds.is_record(root) else {}
    root = pa.field(kinds.ROOT, pa.struct([held.get(name, pa.field(name, pa.null())) for name in columns]))
    unseen = {((name,), NULL) for name in columns if name not in held}
    if kinds.kind_of(row_type.schema) == kinds.TUPLE:
        root = root.with_metadata({kinds.KIND: kinds.TUPLE})
    return RowType(kinds.schema_of(root, row_type.has_nulls(())), row_type.facts | unseen)


def block_starts(reader: BlockReader, chunk: int) -> np.ndarray[Any, Any]:
    """The number, within the view, of each block's first row, and then of the row after the chunk."""
    rows = reader.index(chunk).blocks["rows"]
    return np.concatenate([[0], np.cumsum(rows, dtype=np.int64)]) + reader.view.starts[chunk]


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

    def tasks() -> Iterator[tuple[int, int, int, int, int] | tuple[()] | None]:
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
                after = int(np.searchsorted(sizes, sizes[first] + _TASK_BYTES))
                after = max(first + 1, min(after, int(np.searchsorted(starts, end))))
                until = min(end, int(starts[after]))
                yield chunk, first, after, at - int(starts[first]), until - at
                first, at = after, until

    def read(task: tuple[int, int, int, int, int] | tuple[()]) -> list[pa.RecordBatch | None]:
        if not task:
            return [None]
        chunk, first, after, skip, count = task
        schema = with_columns(final_type or view.row_type_at(chunk), columns).schema
        batches: list[pa.RecordBatch | None] = []
        for block in reader.read(chunk, first, after):
            block = block.slice(skip, count) if skip or count < block.num_rows else block
            batches.append(conform_batch(block, schema))
            skip, count = 0, count - block.num_rows
        return batches

    threads = _THREADS_REMOTE if view.store.remote else _THREADS_ON_DISK
    results = ahead(read, tasks(), threads, threads + 2)
    try:
        yield from itertools.chain.from_iterable(results)
    finally:
        results.close()


def gather(reader: BlockReader, columns: Sequence[str] | None, rows: np.ndarray[Any, Any]) -> pa.RecordBatch:
    """The rows with these numbers, in that order, reading only their blocks. There must be at least one."""
    view = reader.view
    schema = with_columns(view.row_type, columns).schema
    wanted, order = np.unique(rows, return_inverse=True)
    chunks, edges = np.unique(np.searchsorted(view.starts, wanted, "right") - 1, return_index=True)
    view.store.each(reader.index, chunks.tolist())
    runs = []
    for chunk, picks in zip(chunks.tolist(), np.split(wanted, edges[1:]), strict=True):
        starts = block_starts(reader, chunk)
        blocks, cuts = np.unique(np.searchsorted(starts, picks, "right") - 1, return_index=True)
        for block, in_block in zip(blocks.tolist(), np.split(picks, cuts[1:]), strict=True):
            # Neighbouring blocks share a request.
            if not runs or runs[-1][0] != chunk or runs[-1][1] + len(runs[-1][2]) != block or len(runs[-1][2]) > 7:
                runs.append((chunk, block, []))
            runs[-1][2].append(in_block - starts[block])

    def read(run: tuple[int, int, list[Any]]) -> list[pa.RecordBatch]:
        chunk, first, picks = run
        blocks = reader.read(chunk, first, first + len(picks))
        return [conform_batch(take(block, rows), schema) for block, rows in zip(blocks, picks, strict=True)]

    picked = [batch for batches in view.store.each(read, runs) for batch in batches]
    return take(picked[0] if len(picked) == 1 else pa.concat_batches(picked), order)


def take(batch: pa.RecordBatch, rows: np.ndarray[Any, Any]) -> pa.RecordBatch:
    if (np.diff(rows) == 1).all() or not batch.num_columns:
        if batch.num_columns:
            return batch.slice(int(rows[0]), len(rows))
        return kinds.batch_of(kinds.empty_structs(len(rows)), batch.schema)
    try:
        return batch.take(kinds.numbers(np.ascontiguousarray(rows)))
    except pa.ArrowNotImplementedError:  # views and run-end encodings have no such kernel
        return pa.concat_batches([batch.slice(row, 1) for row in rows.tolist()])
