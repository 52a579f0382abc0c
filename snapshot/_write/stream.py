"""A worker's stream: blocks are compressed, chunks stored and commits made on threads, behind bounded queues."""

import collections
import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snapshot._format.chunk import Frame, compress_blocks, first_frame, last_frame
from snapshot._format.codecs import Buffer, Codec, choose_codec
from snapshot._format.rowtype import RowType
from snapshot._protocol.records import Chunk, Save
from snapshot._storage.store import Store, Upload
from snapshot._write.settings import Settings

_COMPRESSORS = min(os.cpu_count() or 1, 4)
_UPLOADS = 2
_MOST_UNCOMMITTED = 64  # timers flush without waiting for room


def stream_name(store: Store, save: Save) -> str:
    return f"{save.id}-{store.clock.token()[:10]}"


@dataclass
class OpenChunk:
    schema: pa.Schema
    file: "_ChunkFile | None" = None  # from its first block on
    raw_size: int = 0


class _ChunkFile:
    def __init__(self, upload: Upload, codec: Codec, schema: pa.Schema) -> None:
        self.upload, self.codec, self._schema = upload, codec, schema
        self.appends: list[Future[None]] = []
        self._frames: list[tuple[int, int, int, int]] = []

    def append(self, compressing: Future[list[Frame]]) -> None:
        frames = ([] if self._frames else first_frame(self.codec, self._schema)) + compressing.result()
        self._frames += [(len(frame.data), frame.raw_size, frame.rows, frame.checksum) for frame in frames]
        self.upload.add([frame.data for frame in frames])

    def finish(self) -> Chunk:
        for append in self.appends:
            append.result()
        index = last_frame(self.codec, self._schema, self._frames)
        self.upload.add([index.data])
        self.upload.publish()
        offset = sum(size for size, *_ in self._frames)
        _, raw_size, rows, _ = map(sum, zip(*self._frames[1:], strict=True))
        blocks, size = len(self._frames) - 1, offset + len(index.data)
        return Chunk(self.upload.name, rows, blocks, size, raw_size, offset, index.raw_size, f"{index.checksum:016x}")


class Stream:
    """Commits run in the order in which they were asked for. After one fails, none does."""

    def __init__(self, store: Store, name: str, settings: Settings) -> None:
        self.store, self.name, self.settings = store, name, settings
        self.row_type: RowType | None = None  # of all its rows so far
        self.totals = {"rows": 0, "chunks": 0, "size": 0}
        self.error: BaseException | None = None
        self._numbers = itertools.count()
        self._uploads: set[Upload] = set()
        self._compressors = ThreadPoolExecutor(_COMPRESSORS, "snapshot-compress")
        self._appender = ThreadPoolExecutor(1, "snapshot-append")
        self._uploaders = ThreadPoolExecutor(_UPLOADS, "snapshot-upload")
        self._committer = ThreadPoolExecutor(1, "snapshot-commit")
        self._compressing: collections.deque[Future[Any]] = collections.deque()
        self._committing: collections.deque[Future[Any]] = collections.deque()

    def wait_for_room(self) -> None:
        _shorten(self._compressing, _COMPRESSORS + 2)
        _shorten(self._committing, _UPLOADS)

    def add_blocks(self, chunk: OpenChunk, blocks: list[tuple[Buffer, int]]) -> None:
        if chunk.file is None:
            codec = choose_codec(self.settings.compression, blocks[0][0])
            upload = Upload(self.store, f"streams/{self.name}/{next(self._numbers)}{codec.suffix}")
            chunk.file = _ChunkFile(upload, codec, chunk.schema)
            self._uploads.add(upload)
        compressing = self._compressors.submit(compress_blocks, chunk.file.codec, blocks)
        chunk.file.appends.append(self._appender.submit(chunk.file.append, compressing))
        chunk.raw_size += sum(len(data) for data, _ in blocks)
        self._compressing.append(chunk.file.appends[-1])

    def seal(self, chunk: OpenChunk | None, commit: Callable[[Chunk | None], object]) -> None:
        """Store the chunk, if there is one, and then call `commit` with it."""
        _shorten(self._committing, _MOST_UNCOMMITTED)
        _shorten(self._compressing, _MOST_UNCOMMITTED)
        stored = self._uploaders.submit(self._store, chunk.file) if chunk and chunk.file else None
        self._committing.append(self._committer.submit(self._commit, stored, commit))

    def _store(self, file: _ChunkFile) -> Chunk:
        chunk = file.finish()
        file.upload.close()
        self._uploads.discard(file.upload)
        return chunk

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
        for pool in (self._committer, self._uploaders, self._appender, self._compressors):
            pool.shutdown()
        for upload in self._uploads:
            upload.close()


def _shorten(queue: collections.deque[Future[Any]], length: int) -> None:
    try:
        while len(queue) > length or queue[0].done():
            oldest = queue[0]
            wait([oldest])
            queue.remove(oldest)
    except (IndexError, ValueError):  # it is empty, or another thread is shortening it too
        return
