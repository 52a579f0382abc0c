"""A worker's stream: blocks are compressed, chunks stored and commits made on threads, behind bounded queues."""

import collections
import itertools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snapshot._format.narrowing import Narrower
from snapshot._format.rowtype import RowType, same_schema
from snapshot._storage.store import Store, Upload
from snapshot._table.records import Chunk
from snapshot._write.sources.source import WholeChunk
from snapshot._write.workers.encoder import ChunkEncoder
from snapshot._write.workers.options import SaveOptions

_COMPRESSORS = min(os.cpu_count() or 1, 4)
_UPLOADS = 2
_MOST_UNCOMMITTED = 64  # timers flush without waiting for room


@dataclass
class OpenChunk:
    schema: pa.Schema
    file: "_ChunkFile | None" = None  # from its first block on
    raw_size: int = 0  # with its integers as they were written
    whole: WholeChunk | None = None  # in place of a file

    def holds(self, batch: pa.RecordBatch) -> bool:
        if self.whole:
            return False
        return same_schema(self.schema, batch.schema) and (self.file is None or self.file.encoder.holds(batch))


class _ChunkFile:
    def __init__(self, upload: Upload, encoder: ChunkEncoder) -> None:
        """The upload's name gets its suffix once the codec is chosen."""
        self.upload, self.encoder, self._stem = upload, encoder, upload.name
        self.appends: list[Future[None]] = []

    def append(self, compressing: Future[Any]) -> None:
        parts = self.encoder.append(compressing.result())
        self.upload.name = self._stem + self.encoder.suffix
        self.upload.add(parts)

    def finish(self, upload: Upload) -> Chunk:
        copies = self.encoder.compress_copies()
        for append in self.appends:
            append.result()
        last_bytes, chunk = self.encoder.finish(upload.name, copies)
        upload.add(last_bytes)
        return chunk


class Stream:
    """Commits run in the order in which they were asked for. After one fails, none does."""

    def __init__(self, store: Store, name: str, options: SaveOptions) -> None:
        self.store, self.name, self.options = store, name, options
        self.row_type: RowType | None = None  # of all its rows so far
        self.totals = {"rows": 0, "chunks": 0, "size": 0}
        self.error: BaseException | None = None
        self._narrower = Narrower()
        self._numbers = itertools.count()
        self._uploads: set[Upload] = set()
        self._compressors = ThreadPoolExecutor(_COMPRESSORS, "snapshot-compress")
        self._appender = ThreadPoolExecutor(1, "snapshot-append")
        self._uploaders = ThreadPoolExecutor(_UPLOADS, "snapshot-upload")
        self._committer = ThreadPoolExecutor(1, "snapshot-commit")
        self._compressing: collections.deque[Future[Any]] = collections.deque()
        self._committing: collections.deque[Future[Any]] = collections.deque()
        self._last_commit: Future[None] | None = None

    def fail(self, error: BaseException) -> None:
        """Commit nothing more. The first error is the one that is kept."""
        self.error = self.error or error

    def wait_for_room(self) -> None:
        _shorten(self._compressing, _COMPRESSORS + 2)
        _shorten(self._committing, _UPLOADS)

    def add_batches(self, chunk: OpenChunk, batches: list[pa.RecordBatch], size: int) -> None:
        if chunk.file:
            blocks = chunk.file.encoder.cut(batches, size)
        else:
            encoder, blocks = ChunkEncoder.begin(batches, size, self.options.compression, self._narrower)
            chunk.file = _ChunkFile(self._upload(""), encoder)
        compressing = self._compressors.submit(chunk.file.encoder.compress, blocks)
        chunk.file.appends.append(self._appender.submit(chunk.file.append, compressing))
        chunk.raw_size += blocks.written_size
        self._compressing.append(chunk.file.appends[-1])

    def _upload(self, suffix: str) -> Upload:
        upload = Upload(self.store, f"streams/{self.name}/{next(self._numbers)}{suffix}")
        self._uploads.add(upload)
        return upload

    def seal(self, chunk: OpenChunk | None, commit: Callable[[Chunk | None], object]) -> None:
        """Store the chunk, if there is one, and then call `commit` with it."""
        _shorten(self._committing, _MOST_UNCOMMITTED)
        _shorten(self._compressing, _MOST_UNCOMMITTED)
        stored = None
        if chunk and chunk.file:
            stored = self._uploaders.submit(self._store, chunk.file.upload, chunk.file.finish)
        elif chunk and chunk.whole:
            stored = self._uploaders.submit(self._store, self._upload(chunk.whole.suffix), chunk.whole.write)
        self._last_commit = self._committer.submit(self._commit, self._last_commit, stored, commit)
        self._committing.append(self._last_commit)

    def _store(self, upload: Upload, finish: Callable[[Upload], Chunk]) -> Chunk:
        chunk = finish(upload)
        upload.publish()
        upload.close()
        self._uploads.discard(upload)
        return chunk

    def _commit(
        self, previous: Future[None] | None, stored: Future[Chunk] | None, commit: Callable[[Chunk | None], object]
    ) -> None:
        self._wait_for(previous)
        if self.error:
            return
        try:
            chunk = stored.result() if stored else None
            if commit(chunk) is not False and chunk:
                added = {"rows": chunk.rows, "chunks": 1, "size": chunk.size}
                self.totals = {name: total + added[name] for name, total in self.totals.items()}
        except BaseException as error:
            self.fail(error)

    def is_committing(self, patience: float) -> bool:
        """Whether a commit is under way. If so it waits for the last, for `patience` seconds at most."""
        commit = self._last_commit
        if commit is None or commit.done():
            return False
        wait([commit], patience)
        return True

    def wait(self) -> None:
        """Wait for every commit asked for so far."""
        self._wait_for(self._last_commit)

    def _wait_for(self, commit: Future[None] | None) -> None:
        if commit and (error := commit.exception()):  # it failed before it could say so itself
            self.fail(error)

    def drain(self) -> None:
        """Wait, and raise if a commit failed."""
        self.wait()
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
