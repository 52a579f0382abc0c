"""A frame: bytes that are compressed alone, and checked by a checksum of what is stored."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
from xxhash import xxh3_64, xxh3_64_intdigest

from snapshot._format.codecs import Buffer, Codec

_HASHED_AT_ONCE = 64 << 10


class Damaged(Exception):
    """Bytes that are not what was written. Whoever knows the file turns it into a `CorruptError`."""


class Frame(NamedTuple):
    """Where one lies in its chunk. It may stand for several that are end to end."""

    offset: int
    size: int
    raw_size: int
    checksum: int

    @property
    def stop(self) -> int:
        return self.offset + self.size


def checksum_of(parts: Iterable[Buffer]) -> int:
    """xxhash gives up the GIL for more than 64 KiB, and winning it back takes hundreds of times as long as the hash."""
    hasher = xxh3_64()
    for part in parts:
        view = memoryview(part)
        for start in range(0, len(view), _HASHED_AT_ONCE):
            hasher.update(view[start : start + _HASHED_AT_ONCE])
    return hasher.intdigest()


def decompress_all(codec: Codec, frames: Sequence[Frame], stored: list[pa.Buffer], run: pa.Buffer) -> list[Buffer]:
    """Unchecked. `run` is from the first to the last. If it fails they are None, and `open_frame` says why."""
    raw_sizes = [frame.raw_size for frame in frames]
    try:
        if not codec.decompresses_runs or len(run) != sum(map(len, stored)):
            return list(map(codec.decompress, stored, raw_sizes))
        raw = codec.decompress(run, sum(raw_sizes))
        return list(map(raw.slice, itertools.accumulate([0, *raw_sizes]), raw_sizes))
    except Exception:  # each codec has errors of its own
        return [None] * len(frames)


def check_frame(frame: Frame, stored: Buffer) -> None:
    if xxh3_64_intdigest(stored) != frame.checksum:
        raise Damaged(f"{_named(frame)} do not match their checksum")


def open_frame(codec: Codec, frame: Frame, stored: Buffer, raw: Buffer = None) -> pa.Buffer:
    """`raw` is what it decompresses to, if that is known."""
    check_frame(frame, stored)
    try:
        raw = codec.decompress(stored, frame.raw_size) if raw is None else raw
    except Exception as error:  # each codec has errors of its own
        raise Damaged(f"{_named(frame)} do not decompress: {error}") from error
    if len(raw) != frame.raw_size:
        raise Damaged(f"{_named(frame)} decompress to {len(raw)} bytes, not {frame.raw_size}")
    return raw if isinstance(raw, pa.Buffer) else pa.py_buffer(raw)


def _named(frame: Frame) -> str:
    return f"its bytes from {frame.offset} to {frame.stop}"
