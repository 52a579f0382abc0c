"""Checked reads of one chunk's frames, through the cache."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import pyarrow as pa

from snapshot._format.codecs import NONE, codec_of
from snapshot._format.frames import Damaged, Frame, check_frame, decompress_all, open_frame
from snapshot._prefetch import ThreadPool
from snapshot._read.fetch.cache import BlockCache
from snapshot._table.records import CHUNK_FILE, corrupt
from snapshot._table.version import Version


class ChunkFile:
    def __init__(self, version: Version, chunk: int, cache: BlockCache | None) -> None:
        self._store, self._snapshot, self._cache = version.store, version.id, cache
        self._version = version
        self.entry = version.chunks.item(chunk)  # the manifest's
        self._name = name = self.entry[0].decode(errors="replace")
        if not CHUNK_FILE.match(name):
            raise corrupt(self._store, "manifest", f"it names {name!r}, which is outside the snapshot's streams")
        self.codec = codec_of(name)
        self._held: pa.Buffer | None = None

    def hold(self, size: int) -> None:
        """Read all of it in one request, for the reads that follow. Those say what is wrong, if that fails."""
        data = self._store.read_range(self._name, 0, size)
        self._held = pa.py_buffer(data) if data is not None and len(data) >= size else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, Damaged):
            raise corrupt(self._store, self._name, str(error)) from error

    def blamed(self) -> Self:
        """Damage that is found within is this file's. A generator would cost a small chunk more than its checksums."""
        return self

    def read(self, frames: Sequence[Frame], gap: int = 0) -> list[pa.Buffer]:
        if (held := self._held) is None:
            return self.fetch(frames, gap)()
        with self.blamed():
            return [open_frame(self.codec, frame, held[frame.offset : frame.offset + frame.size]) for frame in frames]

    def fetch(
        self, frames: Sequence[Frame], gap: int = 0, decompressors: ThreadPool | None = None
    ) -> Callable[[], list[pa.Buffer]]:
        """Read and decompress ascending frames. Uncached ones that are at most `gap` bytes apart share a request.

        This is the part for a thread: a few long calls that give up the GIL. Checking takes many short ones, and
        passing the GIL back and forth costs more than they do, so it is left to the function that this returns.
        """
        opened = {frame: raw for frame in frames if (raw := self._cached(frame)) is not None} if self._cache else {}
        runs: list[list[Frame]] = []
        for frame in frames:
            if frame not in opened:
                if not runs or not 0 <= frame.offset - runs[-1][-1].stop <= gap:
                    runs.append([])
                runs[-1].append(frame)
        fetched = [each for run in runs for each in self._fetch_run(run, decompressors)]

        def check() -> list[pa.Buffer]:
            with self.blamed():
                opened.update({frame: open_frame(self.codec, frame, stored, raw) for frame, stored, raw in fetched})
            if self._cache and fetched:
                self._cache.put(self._snapshot, [(frame.checksum, stored) for frame, stored, _ in fetched])
            return [opened[frame] for frame in frames]

        return check

    def read_stored(self, frames: list[Frame]) -> pa.Buffer:
        """Frames that are end to end, checked but not decompressed."""
        run, stored = self._read_run(frames)
        with self.blamed():
            for frame, each in zip(frames, stored, strict=True):
                check_frame(frame, each)
        return run

    def _fetch_run(self, frames: list[Frame], threads: ThreadPool | None) -> Iterator[tuple[Frame, pa.Buffer, Any]]:
        run, stored = self._read_run(frames)
        decompress = functools.partial(decompress_all, self.codec, frames, stored)
        raws = threads.start(decompress, run).result() if threads and self.codec is not NONE else decompress(run)
        return zip(frames, stored, raws, strict=True)

    def _read_run(self, frames: list[Frame]) -> tuple[pa.Buffer, list[pa.Buffer]]:
        start, stop = frames[0].offset, frames[-1].stop
        if self._held is not None:
            data = self._held[start:stop]
        else:
            data = self._store.read_range(self._name, start, stop) if stop > start else b""
        if data is None:
            self._version.check_not_pruned()
        if data is None or len(data) < stop - start:
            raise corrupt(self._store, self._name, "it is missing" if data is None else "it is cut short")
        run = pa.py_buffer(data).slice(0, stop - start)
        return run, [run.slice(frame.offset - start, frame.size) for frame in frames]

    def _cached(self, frame: Frame) -> pa.Buffer | None:
        """A copy that is damaged, or still being written, counts as none."""
        stored = self._cache.get(self._snapshot, frame.checksum) if self._cache else None
        with contextlib.suppress(Damaged):
            return None if stored is None else open_frame(self.codec, frame, stored)
        return None
