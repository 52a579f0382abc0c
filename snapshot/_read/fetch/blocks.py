"""Checked reads of a version's blocks."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.chunk import MAX_BLOCK_BYTES, MAX_INDEX_BYTES, ChunkIndex, Columns, ColumnSelection, Read
from snapshot._format.conform import conform_batch
from snapshot._format.frames import Damaged, Frame
from snapshot._format.messages import BLOCK_BYTES
from snapshot._format.narrowing import written_schema
from snapshot._format.rowtype import same_schema
from snapshot._migrations.format_1 import index_in_format_2
from snapshot._prefetch import ThreadPool
from snapshot._read.fetch.cache import BlockCache
from snapshot._read.fetch.decoded import INDEX_BYTES, INDEXES, TAILS, forget_reader
from snapshot._read.fetch.frames import ChunkFile
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._table.version import Version

__all__ = ["REQUEST_BYTES", "SMALL_CHUNK_BYTES", "TAIL", "BlockReader", "Blocks", "Columns", "Fetched"]

Fetched = Callable[[], list[pa.RecordBatch]]  # gives the blocks, checked, in their chunk's own schema

TAIL = -1  # the number of the block that has all of a chunk's rows, and only columns that its tail has
REQUEST_BYTES = 4 << 20  # decompressed; neighbouring blocks share requests of about this
SMALL_CHUNK_BYTES = 64 << 10  # to read all of one costs less than to ask for its index first

THREADS_ON_DISK, _THREADS_REMOTE = 2, 16
_BYTES_LIKE_A_READ, _BYTES_LIKE_A_REQUEST = 128 << 10, 1 << 20  # that take about as long
_FEW_RANGES, _GAP = 4, 64 << 10  # where a block would take more requests than this, they run on through small gaps
_ROWS_TRIED = 64

_numbers = itertools.count()


class Blocks(NamedTuple):
    """A table with a row for each block."""

    chunks: Numbers
    numbers: Numbers  # within the chunk
    firsts: Numbers  # the version's number of its first row
    rows: Numbers
    sizes: Numbers  # decompressed


class BlockReader:
    """Thread-safe and picklable. Chunks are numbered within the version, and blocks within their chunk."""

    def __init__(self, version: Version, cache: BlockCache | None = None) -> None:
        self.version, self.cache = version, cache
        self.threads = _THREADS_REMOTE if version.store.remote else THREADS_ON_DISK
        self.number = next(_numbers)  # names its blocks in memory
        self._fitting: weakref.WeakValueDictionary[int, pa.Schema] = weakref.WeakValueDictionary()
        weakref.finalize(self, forget_reader, self.number)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.version, self.cache)

    def index(self, chunk: int, file: ChunkFile | None = None) -> ChunkIndex:
        def read() -> ChunkIndex:
            return self._read_index(chunk, file or self._file(chunk))

        return INDEXES.remember(self.number, (chunk,), read, lambda _: INDEX_BYTES)

    def blocks_of(self, chunks: Numbers) -> Blocks:
        """Every block of these chunks. The manifest says enough of a chunk that has only one."""
        table = self.version.chunks[chunks]
        counts = table["blocks"].astype(np.int64)
        several = counts != 1
        indexes = self.version.store.each(self.index, chunks[several].tolist())
        rows, sizes = (np.repeat(table[name].astype(np.int64), counts) for name in ("rows", "raw_size"))
        if indexes:
            indexed = np.repeat(several, counts)
            rows[indexed] = np.concatenate([index.blocks["rows"] for index in indexes])
            sizes[indexed] = np.concatenate([index.blocks["raw_size"] for index in indexes])
        before = running_total(rows)
        firsts = before[:-1] + np.repeat(self.version.starts[chunks] - before[running_total(counts)[:-1]], counts)
        return Blocks(np.repeat(chunks, counts), runs(np.zeros_like(counts), counts), firsts, rows, sizes)

    def blocks_to_read(self, chunks: Numbers, counts: Numbers, columns: Columns) -> Blocks:
        """As `blocks_of`, for about `counts` rows of each chunk. Sizes are what reading only `columns` costs."""
        if columns is None:
            return self.blocks_of(chunks)
        several = np.flatnonzero(self.version.chunks["blocks"][chunks] != 1)
        wanted = list(zip(chunks[several].tolist(), counts[several].tolist(), strict=True))
        plans = self.version.store.each(lambda each: self._plan(*each, columns), wanted)
        tails, shares = np.full(len(chunks), -1), np.ones(len(chunks))
        tails[several], shares[several] = [tail for tail, _ in plans], [share for _, share in plans]
        blocks = self.blocks_of(chunks)
        places = np.searchsorted(chunks, blocks.chunks)
        sizes = (blocks.sizes * shares[places]).astype(np.int64)
        if self.version.store.remote:  # a part of a block is a request of its own
            sizes[shares[places] < 1] = REQUEST_BYTES
        in_tail = tails[places] >= 0
        numbers, sizes = np.where(in_tail, TAIL, blocks.numbers), np.where(in_tail, tails[places], sizes)
        rows = np.where(in_tail, self.version.chunks["rows"][blocks.chunks].astype(np.int64), blocks.rows)
        kept = ~in_tail | (blocks.numbers == 0)
        return Blocks(*(column[kept] for column in (blocks.chunks, numbers, blocks.firsts, rows, sizes)))

    def _plan(self, chunk: int, count: int, columns: Columns) -> tuple[int, float]:
        """The bytes to read from the tail, or -1 if blocks cost less; and the share of a block to read."""
        index = self.index(chunk)
        with self._file(chunk).blamed():
            selection = index.select(columns)
        reads = -(-count * len(index.blocks) // index.rows)
        affordable = reads * (_BYTES_LIKE_A_REQUEST if self.version.store.remote else _BYTES_LIKE_A_READ)
        if selection.tail_size is not None and selection.tail_size <= affordable:
            return selection.tail_size, 0
        if selection.groups:
            self._directories(chunk, columns)  # once, before several threads want them
        return -1, selection.share

    def fetch(
        self, chunk: int, first: int, stop: int, columns: Columns = None, decompressors: ThreadPool | None = None
    ) -> Fetched:
        """Read and decompress the blocks [first, stop) of a chunk, as `ChunkFile.fetch` does.

        They have at least those of `columns` that the chunk has, and maybe narrow integers: see `conform_batch`.
        """
        file = self._file(chunk)
        if not self.cache and INDEXES.get(self.number, (chunk,)) is None:
            blocks, size = file.entry[2:4]
            if blocks == 1 and 0 < size <= (SMALL_CHUNK_BYTES if columns else REQUEST_BYTES):
                file.hold(size)  # its index needs no request then
        index = self.index(chunk, file)
        with file.blamed():
            read, gap = self._read(chunk, index, first, stop, columns)
        check = file.fetch(read.frames, gap, decompressors)
        return lambda: self._decoded(file, index, read, check())

    def are_small(self, chunks: Numbers) -> Numbers:
        """Which of these to read with `fetch_small`, if all their rows are wanted."""
        sizes, raw_sizes = (self.version.chunks[name][chunks] for name in ("size", "raw_size"))
        are_small: Numbers = (sizes > 0) & (sizes <= SMALL_CHUNK_BYTES) & (raw_sizes <= BLOCK_BYTES)
        return are_small

    def fetch_small(self, chunk: int, columns: Columns) -> Fetched:
        """All its blocks, in one request. Opening them takes no long call, so none of that is for a thread."""
        file = self._file(chunk)
        file.hold(file.entry[3])

        def open_blocks() -> list[pa.RecordBatch]:
            index = self._read_index(chunk, file)
            with file.blamed():
                read = index.read_blocks(0, len(index.blocks), _selection(index, columns))
            return self._decoded(file, index, read, file.read(read.frames))

        return open_blocks

    def _decoded(self, file: ChunkFile, index: ChunkIndex, read: Read, raws: list[pa.Buffer]) -> list[pa.RecordBatch]:
        with file.blamed():
            blocks = read.decode(raws)
            if id(index.schema) not in self._fitting:
                self._check_fits(index.schema, blocks[0])
            return blocks

    def _check_fits(self, schema: pa.Schema, block: pa.RecordBatch) -> None:
        """A chunk's type must widen to its version's. One block stands for all of that type."""
        target = self.version.row_type.schema
        try:
            if not same_schema(written_schema(schema), target):
                conform_batch(block.slice(0, _ROWS_TRIED), target)
        except Exception as error:  # it may be wrong in any way
            raise Damaged(f"its rows are not of their version's type: {error!r}") from error
        self._fitting[id(schema)] = schema

    def read_group(self, chunk: int, first: int, stop: int, group: int) -> list[pa.RecordBatch]:
        """Those blocks of one of the tail's groups of columns."""
        index, file = self.index(chunk), self._file(chunk)
        with file.blamed():
            selection = index.select_group(group)
            read = index.read_groups(first, stop, selection, file.read(index.directories(selection)))
            return read.decode(file.read(read.frames))

    def _read(self, chunk: int, index: ChunkIndex, first: int, stop: int, columns: Columns) -> tuple[Read, int]:
        selection = _selection(index, columns) if len(index.blocks) == 1 and first != TAIL else index.select(columns)
        if first == TAIL or (len(index.blocks) == 1 and selection.tail_size is not None):
            return index.read_tail(selection), _GAP
        if selection.groups is None:
            return index.read_blocks(first, stop, selection), 0
        read = index.read_groups(first, stop, selection, self._directories(chunk, columns))
        return read, _GAP if len(selection.groups) > _FEW_RANGES else 0

    def chunk_totals(self, column: str) -> Numbers | None:
        """A row for each chunk: the elements of a column of lists or arrays, and its non-empty lists.

        It reads nothing. This and the next two are zeros for a chunk that lacks the column, and None where any
        chunk may be of format 1.
        """
        head = self.version.head
        if head.format == 1:
            return None
        totals = self.version.catalog.totals_of(head, column)
        for chunk in np.flatnonzero(totals[:, 0] > 8.0 * self.version.chunks["raw_size"][: len(totals)]).tolist():
            self.block_totals(chunk, column)  # only lists of nulls take under a bit for each element
        return totals

    def block_totals(self, chunk: int, column: str) -> Numbers | None:
        """The same for each block of a chunk, from its index."""
        if self.version.head.format == 1:
            return None
        index = self.index(chunk)
        with self._file(chunk).blamed():
            totals = index.totals(column)
            if (totals.sum(0) != self.version.catalog.totals_of(self.version.head, column)[chunk]).any():
                raise Damaged(f"its totals of {column!r} do not agree with the manifest")
        return totals

    def lengths(self, chunk: int, column: str, rows: Numbers | slice = slice(None)) -> Numbers | None:
        """How many elements these rows of a chunk have, in one request. None counts as empty."""
        if self.version.head.format == 1:
            return None
        kept = TAILS.remember(self.number, (chunk, column), lambda: self._read_lengths(chunk, column), _array_size)
        return kept[rows].astype(np.int64)

    def check_tail(self, chunk: int) -> None:
        """Read the bytes of a chunk that whole rows do not need."""
        index, file = self.index(chunk), self._file(chunk)
        with file.blamed():
            file.read(index.tail.frames())
            schema = index.read_schema()
            schema.decode(file.read(schema.frames))
        for column in index.tail.lengths:
            self.block_totals(chunk, column)

    def _file(self, chunk: int) -> ChunkFile:
        return ChunkFile(self.version, chunk, self.cache)

    def _read_index(self, chunk: int, file: ChunkFile) -> ChunkIndex:
        _, rows, blocks, size, blocks_size, offset, raw_size, checksum, _ = file.entry
        with file.blamed():
            if not 0 < size - offset <= MAX_INDEX_BYTES or raw_size > MAX_INDEX_BYTES:
                raise Damaged(
                    f"the manifest puts its index past its end, or past the limit of {MAX_INDEX_BYTES >> 20} MiB"
                )
            if blocks_size > blocks * MAX_BLOCK_BYTES:
                raise Damaged(f"the manifest gives it blocks past the limit of {MAX_BLOCK_BYTES >> 20} MiB")
            (last_frame,) = file.read([Frame(offset, size - offset, raw_size, checksum)])
            index = ChunkIndex(file.codec, index_in_format_2(last_frame), offset, rows)
            if len(index.blocks) != blocks:
                raise Damaged("its index does not agree with the manifest")
            return index

    def _read_lengths(self, chunk: int, column: str) -> np.ndarray[Any, Any]:
        self.block_totals(chunk, column)  # which checks them
        index, file = self.index(chunk), self._file(chunk)
        if column not in index.tail.lengths:
            return np.zeros(index.rows, np.uint8)
        with file.blamed():
            return index.lengths(column, *file.read([index.tail.lengths[column].frame]))

    def _directories(self, chunk: int, columns: Columns) -> list[pa.Buffer]:
        def read() -> list[pa.Buffer]:
            index = self.index(chunk)
            return self._file(chunk).read(index.directories(index.select(columns)), _GAP)

        return TAILS.remember(self.number, (chunk, columns), read, lambda buffers: sum(map(len, buffers)))


def _selection(index: ChunkIndex, columns: Columns) -> ColumnSelection:
    """Where every column is wanted, it spares parsing the tail."""
    return index.select(None if columns and set(columns).issuperset(index.schema.names) else columns)


def _array_size(array: np.ndarray[Any, Any]) -> int:
    return array.nbytes
