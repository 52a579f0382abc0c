"""Checked reads of a view's blocks."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from snapshot._format.chunk import MAX_BLOCK_BYTES, MAX_INDEX_BYTES, ChunkIndex, Damaged, open_frame
from snapshot._format.codecs import codec_of
from snapshot._protocol.records import CHUNK_FILE, corrupt
from snapshot._read.view import View

_INDEXES_KEPT = 1024


class BlockReader:
    """Thread-safe and picklable. Chunks are numbered within the view, and blocks within their chunk."""

    def __init__(self, view: View, cache: Any = None) -> None:
        self.view, self._cache = view, cache
        self.index = functools.lru_cache(_INDEXES_KEPT)(self._read_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.view, self._cache)

    def _read_index(self, chunk: int) -> ChunkIndex:
        with self._chunk(chunk) as file:
            _, rows, blocks, size, _, offset, raw_size, checksum, _ = self.view.chunks[chunk].item()
            if not 0 < size - offset <= MAX_INDEX_BYTES or raw_size > MAX_INDEX_BYTES:
                raise Damaged(
                    f"the manifest puts its index past its end, or past the limit of {MAX_INDEX_BYTES >> 20} MiB"
                )
            if self.view.chunks[chunk]["raw_size"] > blocks * MAX_BLOCK_BYTES:
                raise Damaged(f"the manifest gives it blocks past the limit of {MAX_BLOCK_BYTES >> 20} MiB")
            codec = codec_of(file)
            last_frame = open_frame(codec, self._fetch(file, offset, size), raw_size, checksum, "its index")
            index = ChunkIndex.parse(codec, last_frame, offset, rows)
            if len(index.blocks) != blocks:
                raise Damaged("its index does not agree with the manifest")
            return index

    def read(self, chunk: int, first: int, stop: int) -> list[pa.RecordBatch]:
        """The blocks [first, stop) of a chunk, from one request, in the chunk's own schema."""
        index = self.index(chunk)
        frames = index.blocks[first:stop].tolist()
        start = frames[0][0] if first else 0
        with self._chunk(chunk) as file:
            data = pa.py_buffer(self._fetch(file, start, frames[-1][0] + frames[-1][1]))
            if not first:  # readers of other tools need the schema frame, so damage there counts too
                _, size, raw_size, _, checksum = index.schema_frame.item()
                open_frame(index.codec, data[:size], raw_size, checksum, "its schema")
            return [
                index.decode(block, data.slice(offset - start, size))
                for block, (offset, size, *_) in enumerate(frames, first)
            ]

    def _fetch(self, file: str, start: int, stop: int) -> Any:
        data = self.view.store.read_range(file, start, stop)
        if data is None:
            raise Damaged("it is missing")
        if len(data) < stop - start:
            raise Damaged("it is cut short")
        return data

    @contextlib.contextmanager
    def _chunk(self, chunk: int) -> Iterator[str]:
        file = self.view.chunks[chunk]["file"].decode(errors="replace")
        if not CHUNK_FILE.match(file):
            raise corrupt(self.view.store, "manifest", f"it names {file!r}, which is outside the snapshot's streams")
        try:
            yield file
        except Damaged as damage:
            raise corrupt(self.view.store, file, str(damage)) from damage
