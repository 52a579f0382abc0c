"""`copy`: a snapshot with its history, to another store."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions
from snapshot._bars import is_watched, new_bar
from snapshot._format.chunk import MAX_INDEX_BYTES, ChunkIndex
from snapshot._format.codecs import codec_of
from snapshot._format.frames import Damaged, Frame, check_frame, open_frame
from snapshot._migrations.format_1 import index_in_format_2
from snapshot._notices import notice
from snapshot._prefetch import ahead
from snapshot._storage.store import Store, Upload, open_store
from snapshot._storage.web import HttpBackend
from snapshot._table.copying import Copy
from snapshot._table.manifest import Manifest
from snapshot._table.records import corrupt
from snapshot._write.upkeep.status import Status, status_of
from snapshot.errors import InvalidArgumentError, StorageError

_MOST_THREADS, _BYTES_IN_FLIGHT = 16, 512 << 20
_PIECE_BYTES = 16 << 20  # a disk takes each as it comes, in memory that is used again


def copy(
    source: PathLike,
    destination: PathLike,
    *,
    storage_options: StorageOptions = None,
    destination_options: StorageOptions = None,
    progress: bool | None = None,
) -> Status:
    """Copy every kept version, with its tags, history and ids. Run it again to resume, or to copy what is new."""
    target = open_store(destination, destination_options)
    if isinstance(target.backend, HttpBackend):
        raise InvalidArgumentError(f"{target.url} is a web address. Copy to a disk or a bucket.")
    job = Copy(open_store(source, storage_options), target)
    if job.manifest.head.version > job.version:
        notice(f"version {job.manifest.head.version} of {job.source.url} is not finished, so it is left out")
    chunks = job.missing_chunks()
    threads = min(max(_BYTES_IN_FLIGHT // int(chunks["size"].max(initial=1)), 1), _MOST_THREADS)
    is_shown = (is_watched() if progress is None else progress) and len(chunks) > 0
    job.begin()
    with (
        new_bar(desc="copy", total=int(chunks["size"].sum()), unit="B", unit_scale=True, disable=not is_shown) as bar,
        contextlib.closing(ahead(functools.partial(_copy_chunk, job), chunks, threads, 4 * threads)) as sizes,
    ):
        for size in sizes:
            bar.update(size)
    job.commit()
    return status_of(Manifest.open(target))


def _copy_chunk(job: Copy, chunk: Any) -> int:
    name, size = chunk["file"].decode(), int(chunk["size"])
    with contextlib.closing(Upload(job.destination, name)) as upload:
        try:
            for piece in _checked_pieces(job.source, name, chunk):
                upload.add([piece])
        except Damaged as damage:
            raise corrupt(job.source, name, str(damage)) from None
        upload.publish()
    if (stored := job.destination.size(name)) != size:
        raise StorageError(f"{job.destination.show(name)} has {stored} bytes, not {size}. Copy again.")
    return size


def _checked_pieces(store: Store, name: str, chunk: Any) -> Iterator[pa.Buffer]:
    """Every byte is in a frame whose checksum leads back to the manifest. Only the index is decompressed."""
    size, offset, raw_size = (int(chunk[key]) for key in ("size", "index_offset", "index_raw_size"))
    if not 0 < size - offset <= MAX_INDEX_BYTES or raw_size > MAX_INDEX_BYTES:
        raise Damaged("the manifest puts its index past its end, or past the limit")
    whole = _read(store, name, 0, size) if size <= _PIECE_BYTES else None

    def read(start: int, stop: int) -> pa.Buffer:
        return _read(store, name, start, stop) if whole is None else whole[start:stop]

    codec, last = codec_of(name), read(offset, size)
    raw = open_frame(codec, Frame(offset, size - offset, raw_size, int(chunk["index_checksum"])), last)
    index = ChunkIndex(codec, index_in_format_2(raw), offset, int(chunk["rows"]))
    frames = [*index.read_blocks(0, len(index.blocks), index.select(None)).frames, *index.tail.frames()]
    for _, group in itertools.groupby(frames, lambda frame: frame.offset // _PIECE_BYTES):
        run = list(group)
        piece = read(start := run[0].offset, run[-1].stop)
        for frame in run:
            check_frame(frame, piece[frame.offset - start : frame.stop - start])
        yield piece
    yield last


def _read(store: Store, name: str, start: int, stop: int) -> pa.Buffer:
    data = store.read_range(name, start, stop)
    if data is None or len(data) < stop - start:
        raise Damaged("it is missing, unless a prune has just removed it" if data is None else "it is cut short")
    return pa.py_buffer(data)
