"""Checked reads of a version's blocks."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from snapshot._format.chunk import MAX_BLOCK_BYTES, MAX_INDEX_BYTES, ChunkIndex, Damaged, open_frame
from snapshot._format.codecs import codec_of
from snapshot._order.randomness import Numbers, running_total, runs
from snapshot._protocol.records import CHUNK_FILE, corrupt
from snapshot._table.cache import BlockCache
from snapshot._table.decoded import FOR_INDEXING
from snapshot._table.version import Version

T = TypeVar("T")
Fetched = Callable[[], list[pa.RecordBatch]]  # gives the blocks, checked, in their chunk's own schema
Columns = tuple[str, ...] | None  # None for all

_THREADS_ON_DISK, _THREADS_REMOTE = 2, 16
_INDEXES_KEPT = 2048  # those of two groups of a shuffle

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
        self.threads = _THREADS_REMOTE if version.store.remote else _THREADS_ON_DISK
        self.index = functools.lru_cache(_INDEXES_KEPT)(self._read_index)
        self.number = next(_numbers)  # names its blocks in memory
        weakref.finalize(self, FOR_INDEXING.forget, self.number)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.version, self.cache)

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

    def _read_index(self, chunk: int) -> ChunkIndex:
        with self._chunk(chunk) as file:
            _, rows, blocks, size, _, offset, raw_size, checksum, _ = self.version.chunks[chunk].item()
            if not 0 < size - offset <= MAX_INDEX_BYTES or raw_size > MAX_INDEX_BYTES:
                raise Damaged(
                    f"the manifest puts its index past its end, or past the limit of {MAX_INDEX_BYTES >> 20} MiB"
                )
            if self.version.chunks[chunk]["raw_size"] > blocks * MAX_BLOCK_BYTES:
                raise Damaged(f"the manifest gives it blocks past the limit of {MAX_BLOCK_BYTES >> 20} MiB")
            codec = codec_of(file)
            last_frame = self._cached(checksum, lambda data: open_frame(codec, data, raw_size, checksum, "its index"))
            if last_frame is None:
                data = self._fetch(file, offset, size)
                last_frame = open_frame(codec, data, raw_size, checksum, "its index")
                self._keep([(checksum, data)])
            index = ChunkIndex.parse(codec, last_frame, offset, rows)
            if len(index.blocks) != blocks:
                raise Damaged("its index does not agree with the manifest")
            return index

    def fetch(self, chunk: int, first: int, stop: int, columns: Columns = None) -> Fetched:
        """Read and decompress the blocks [first, stop) of a chunk. Each uncached run of them is one request.

        They have at least those of `columns` that the chunk has.

        This is the part for a thread: a few long calls that give up the GIL. Checking and parsing take many short
        ones, and passing the GIL back and forth costs more than they do, so they are left to whoever uses the blocks.
        """
        index = self.index(chunk)
        if self.cache is None:
            return self._fetch_blocks(chunk, index, first, stop)
        found = [
            self._cached(checksum, functools.partial(index.decode, block))
            for block, checksum in enumerate(index.blocks["checksum"][first:stop].tolist(), first)
        ]
        blocks: list[pa.RecordBatch] = []
        for missing, run in itertools.groupby(found, lambda block: block is None):
            held, at = list(run), first + len(blocks)
            blocks += self._fetch_blocks(chunk, index, at, at + len(held))() if missing else held
        return lambda: blocks

    def _fetch_blocks(self, chunk: int, index: ChunkIndex, first: int, stop: int) -> Fetched:
        frames = index.blocks[first:stop].tolist()
        start = frames[0][0] if first else 0
        with self._chunk(chunk) as file:
            data = pa.py_buffer(self._fetch(file, start, frames[-1][0] + frames[-1][1]))
        raws = index.decompress(first, stop, data.slice(frames[0][0] - start))

        def check_and_open() -> list[pa.RecordBatch]:
            stored = [(checksum, data.slice(offset - start, size)) for offset, size, _, _, checksum in frames]
            with self._chunk(chunk):
                if not first:  # readers of other tools need the schema frame, so damage there counts too
                    _, size, raw_size, _, checksum = index.schema_frame.item()
                    open_frame(index.codec, data[:size], raw_size, checksum, "its schema")
                blocks = list(map(index.decode, range(first, stop), [frame for _, frame in stored], raws))
            self._keep(stored)
            return blocks

        return check_and_open

    def _cached(self, checksum: int, check_and_open: Callable[[Any], T]) -> T | None:
        """A copy that is damaged, or still being written, counts as none."""
        data = self.cache.get(self.version.id, checksum) if self.cache else None
        with contextlib.suppress(Damaged):
            return None if data is None else check_and_open(data)
        return None

    def _keep(self, frames: list[tuple[int, Any]]) -> None:
        if self.cache:
            self.cache.put(self.version.id, frames)

    def _fetch(self, file: str, start: int, stop: int) -> Any:
        data = self.version.store.read_range(file, start, stop)
        if data is None:
            raise Damaged("it is missing")
        if len(data) < stop - start:
            raise Damaged("it is cut short")
        return data

    @contextlib.contextmanager
    def _chunk(self, chunk: int) -> Iterator[str]:
        file = self.version.chunks[chunk]["file"].decode(errors="replace")
        if not CHUNK_FILE.match(file):
            raise corrupt(self.version.store, "manifest", f"it names {file!r}, which is outside the snapshot's streams")
        try:
            yield file
        except Damaged as damage:
            raise corrupt(self.version.store, file, str(damage)) from damage
