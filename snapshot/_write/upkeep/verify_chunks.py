"""One chunk, read in every way that a reader may, with every value decoded."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.chunk import ChunkIndex
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_column
from snapshot._format.frames import Damaged
from snapshot._format.ranges import RangeFinder
from snapshot._format.tail import list_columns
from snapshot._read.fetch.blocks import REQUEST_BYTES, TAIL, BlockReader
from snapshot._read.fetch.frames import ChunkFile
from snapshot._table.records import corrupt
from snapshot.errors import CorruptError, FailedPreconditionError, SnapshotError


def check_chunk(reader: BlockReader, chunk: int) -> None:
    reader.check_tail(chunk)
    index, schema = reader.index(chunk), reader.version.row_type.schema
    file = reader.version.chunks[chunk]["file"].decode()
    copies = {name: reader.fetch(chunk, TAIL, TAIL + 1, (name,))()[0] for name in _copied(index)}
    done, ranges = 0, RangeFinder(index.schema)
    for first, stop in _requests(index):
        blocks = reader.fetch(chunk, first, stop)()
        groups = [reader.read_group(chunk, first, stop, group) for group in _groups(index)]
        lengths = {name: reader.lengths(chunk, name) for name, _ in list_columns(blocks[0])}
        for block, *parts in zip(blocks, *groups, strict=True):
            try:
                _decode(conform_batch(block, schema))
                for part in (*parts, *(copy.slice(done, len(block)) for copy in copies.values())):
                    _compare(part, block)
                for name, lists in list_columns(block):
                    stored = lengths[name]
                    if stored is not None and (stored[done : done + len(block)] != kinds.list_lengths(lists)).any():
                        raise Damaged(f"its lengths of {name!r} are not those of its rows")
            except Exception as error:  # the rows may be wrong in any way
                if isinstance(error, SnapshotError | MemoryError) and not isinstance(error, CorruptError):
                    raise
                raise corrupt(reader.version.store, file, str(error.__cause__ or error)) from error
            done += len(block)
            ranges.add(block)
    with ChunkFile(reader.version, chunk, None).blamed():
        for name in index.tail.ranges:
            if index.ranges(name) != ranges.found().get(name):
                raise Damaged(f"its ranges of {name!r} are not those of its rows")


def _requests(index: ChunkIndex) -> Iterator[tuple[int, int]]:
    ends = np.cumsum(index.blocks["raw_size"]).astype(np.int64) // REQUEST_BYTES
    return itertools.pairwise([*np.flatnonzero(np.diff(ends, prepend=-1)).tolist(), len(ends)])


def _copied(index: ChunkIndex) -> list[str]:
    """The columns that a reader would take from the tail."""
    return [name for name in index.tail.columns if index.select((name,)).tail_size]


def _groups(index: ChunkIndex) -> list[int]:
    return [number for number, group in enumerate(index.tail.groups) if group.directory]


def _decode(batch: pa.RecordBatch) -> None:
    """Arrow has checked the columns whose values are its own."""
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if any(inner.metadata for _, inner in kinds.walk(field)):
            with contextlib.suppress(FailedPreconditionError):  # it needs a library that is not here
                decode_column(column, field)


def _compare(part: pa.RecordBatch, block: pa.RecordBatch) -> None:
    for name, copy in zip(part.schema.names, part.columns, strict=True):
        column, field = block.column(name), pa.field(name, copy.type)
        # To Arrow, NaN is not itself, and equal values differ under other dictionaries.
        if copy.equals(column) or _bytes(copy) == _bytes(column):
            continue
        if repr(decode_column(copy, field)) != repr(decode_column(column, field)):
            raise Damaged(f"its tail has other values of {name!r} than its rows")


def _bytes(column: pa.Array) -> object:
    return column.offset, column.buffers(), getattr(column, "dictionary", None)
