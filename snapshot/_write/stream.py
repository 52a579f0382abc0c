"""A worker's stream: blocks are compressed, chunks stored and commits made on threads, behind bounded queues."""

import collections
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from snapshot._format.chunk import Frame, assemble, compress_blocks
from snapshot._format.codecs import Buffer, Codec, choose_codec
from snapshot._format.rowtype import RowType
from snapshot._protocol.records import Chunk, Save
from snapshot._storage.store import Store
from snapshot._write.settings import Settings

_COMPRESSORS = min(os.cpu_count() or 1, 4)
_UPLOADS = 2
_MOST_UNCOMMITTED = 64  # timers flush without waiting for room


def stream_name(store: Store, save: Save) -> str:
    return f"{save.id}-{store.clock.token()[:10]}"


@dataclass
class OpenChunk:
    schema: pa.Schema
    codec: Codec | None = None
    frames: list[Future[list[Frame]]] = field(default_factory=list)
    raw_size: int = 0


class Stream:
    """Commits run in the order in which they were asked for. After one fails, none does."""

    def __init__(self, store: Store, name: str, settings: Settings) -> None:
        self.store, self.name, self.settings = store, name, settings
        self.row_type: RowType | None = None  # of all its rows so far
        self.totals = {"rows": 0, "chunks": 0, "size": 0}
        self.error: BaseException | None = None
        self._next_chunk = 0
        self._compressors = ThreadPoolExecutor(_COMPRESSORS, "snapshot-compress")
        self._uploaders = ThreadPoolExecutor(_UPLOADS, "snapshot-upload")
        self._committer = ThreadPoolExecutor(1, "snapshot-commit")
        self._compressing: collections.deque[Future[Any]] = collections.deque()
        self._committing: collections.deque[Future[Any]] = collections.deque()

    def wait_for_room(self) -> None:
        _shorten(self._compressing, _COMPRESSORS + 2)
        _shorten(self._committing, _UPLOADS)

    def add_blocks(self, chunk: OpenChunk, blocks: list[tuple[Buffer, int]]) -> None:
        chunk.codec = chunk.codec or choose_codec(self.settings.compression, blocks[0][0])
        chunk.frames.append(self._compressors.submit(compress_blocks, chunk.codec, blocks))
        chunk.raw_size += sum(len(data) for data, _ in blocks)
        self._compressing.append(chunk.frames[-1])

    def seal(self, chunk: OpenChunk | None, commit: Callable[[Chunk | None], object]) -> None:
        """Store the chunk, if there is one, and then call `commit` with it."""
        _shorten(self._committing, _MOST_UNCOMMITTED)
        _shorten(self._compressing, _MOST_UNCOMMITTED)
        stored = None
        if chunk and chunk.codec:
            file = f"streams/{self.name}/{self._next_chunk}{chunk.codec.suffix}"
            self._next_chunk += 1
            stored = self._uploaders.submit(self._store, file, chunk, chunk.codec)
        self._committing.append(self._committer.submit(self._commit, stored, commit))

    def _store(self, file: str, chunk: OpenChunk, codec: Codec) -> Chunk:
        blocks = [frame for frames in chunk.frames for frame in frames.result()]
        chunk.frames.clear()
        frames = assemble(codec, chunk.schema, blocks)
        self.store.put(file, [frame.data for frame in frames])
        size, index = sum(len(frame.data) for frame in frames), frames[-1]
        rows = sum(block.rows for block in blocks)
        offset = size - len(index.data)
        return Chunk(file, rows, len(blocks), size, chunk.raw_size, offset, index.raw_size, f"{index.checksum:016x}")

    def _commit(self, stored: Future[Chunk] | None, commit: Callable[[Chunk | None], object]) -> None:
        if self.error:
            return
        try:
            chunk = stored.result() if stored else None
            if commit(chunk) is not False and chunk:
                added = {"rows": chunk.rows, "chunks": 1, "size": chunk.size}
                self.totals = {name: total + added[name] for name, total in self.totals.items()}
        except BaseException as error:
            self.error = error

    def drain(self) -> None:
        """Wait for every commit asked for so far, and raise if one failed."""
        wait(list(self._committing))
        if self.error:
            raise self.error

    def close(self) -> None:
        for pool in (self._committer, self._uploaders, self._compressors):
            pool.shutdown()


def _shorten(queue: collections.deque[Future[Any]], length: int) -> None:
    try:
        while len(queue) > length or queue[0].done():
            oldest = queue[0]
            wait([oldest])
            queue.remove(oldest)
    except (IndexError, ValueError):  # it is empty, or another thread is shortening it too
        return
