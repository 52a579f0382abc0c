"""Batches to the bytes of a chunk. Nothing else on the write side knows the format of one."""

import contextlib
import functools
import itertools
from typing import NamedTuple

import pyarrow as pa

from snapshot._format.chunk import last_frame
from snapshot._format.codecs import CODECS, Buffer, Codec, choose_codec
from snapshot._format.columns import copy_batch
from snapshot._format.frames import Frame, checksum_of
from snapshot._format.kinds import column_size, is_text, size_of
from snapshot._format.messages import BLOCK_BYTES, Messages
from snapshot._format.narrowing import Narrower
from snapshot._format.tail import Divided, TailWriter
from snapshot._table.records import Chunk

_COLUMN_BYTES, _LEAST_COLUMN_BYTES = 32 << 10, 1 << 10  # in a block
_SPARSE = 0.95
_WIDE_BLOCK_BYTES, _MOST_BLOCK_BYTES = 4 << 20, 16 << 20


class CutBlocks(NamedTuple):
    """Rows that are cut into blocks, and not yet compressed."""

    divided: list[tuple[Divided, int]]  # each with its number of rows
    written_size: int  # with their integers as they were written


class Compressed(NamedTuple):
    """One block."""

    stored: list[Buffer]
    checksums: list[int]  # of each frame that can be read alone
    checksum: int  # of them all
    raw_sizes: list[int]
    headers: list[bytes | None]
    rows: int


class _Stored(NamedTuple):
    """One frame."""

    data: Buffer
    raw_size: int


class ChunkEncoder:
    """For one chunk. `cut` runs in order, `compress` on any thread, and `append` and then `finish` in order."""

    @staticmethod
    def begin(
        first: list[pa.RecordBatch], size: int, compression: str, narrower: Narrower
    ) -> tuple["ChunkEncoder", CutBlocks]:
        """The first batches settle the chunk's types, frames and codec."""
        encoder = ChunkEncoder(narrower)
        return encoder, encoder._cut_first(first, size, compression)

    def __init__(self, narrower: Narrower) -> None:
        self._narrower = narrower
        self._blocks: list[tuple[int, ...]] = []  # rows of the index
        self._size = 0

    def _cut_first(self, first: list[pa.RecordBatch], written: int, compression: str) -> CutBlocks:
        self._narrowing = self._narrower.choose(first, written)
        self._messages, first = Messages(self._narrowing.schema), list(map(self._narrowing.apply, first))
        sizes = [sum(map(column_size, pieces)) for pieces in zip(*(b.columns for b in first), strict=True)]
        self._block_bytes = _block_bytes(sizes)
        self._tail = TailWriter(self._narrowing.schema, sizes, self._block_bytes, _is_sparse(first[0], sizes))
        blocks = self._cut_narrow(first, written)
        self._trial = compression, blocks.divided[0][0].pieces, _is_text(first[0].schema, sizes)
        return blocks

    @functools.cached_property
    def _codec(self) -> Codec:
        """Choosing takes milliseconds, which the first thread that compresses can spare."""
        return choose_codec(*self._trial)

    @property
    def suffix(self) -> str:
        return self._codec.suffix

    def holds(self, batch: pa.RecordBatch) -> bool:
        """Whether its integers fit the chunk's types. Only such a batch may be cut."""
        return self._narrower.fits(self._narrowing, batch)

    def cut(self, batches: list[pa.RecordBatch], written: int) -> CutBlocks:
        return self._cut_narrow(list(map(self._narrowing.apply, batches)), written)

    def _cut_narrow(self, batches: list[pa.RecordBatch], written_size: int) -> CutBlocks:
        messages, tail, divided = self._messages, self._tail, []
        for batch in batches:
            size = size_of(batch)
            written_size -= size
            tail.add_rows(batch, size)
            for block, data in messages.blocks(batch, size, self._block_bytes):
                pieces = tail.divide(block, data, messages.body_start(data))
                divided.append((pieces, block.num_rows))
                written_size += len(data)
        return CutBlocks(divided, written_size)

    def compress(self, blocks: CutBlocks) -> list[Compressed]:
        frames = iter(self._codec.compress([piece for divided, _ in blocks.divided for piece in divided.pieces]))
        compressed = []
        for (pieces, headers), rows in blocks.divided:
            stored = list(itertools.islice(frames, len(pieces)))
            checksums = [
                0,
                *(checksum_of([f]) if kept else 0 for f, kept in zip(stored[1:], headers, strict=False)),
            ]
            checksum = checksum_of(stored)
            compressed.append(Compressed(stored, checksums, checksum, list(map(len, pieces)), headers, rows))
        return compressed

    def append(self, blocks: list[Compressed]) -> list[Buffer]:
        """The file's next bytes."""
        parts: list[Buffer] = []
        if not self._blocks:
            schema = self._add(self._messages.schema.serialize(), parts)
            self._blocks.append((*schema[:3], 0, schema.checksum))
        for block in blocks:
            sizes = list(map(len, block.stored))
            self._blocks.append((self._size, sum(sizes), sum(block.raw_sizes), block.rows, block.checksum))
            offsets = itertools.accumulate([self._size, *sizes])
            self._tail.add_frames(list(map(Frame, offsets, sizes, block.raw_sizes, block.checksums)), block.headers)
            self._size += sum(sizes)
            parts += block.stored
        return parts

    def compress_copies(self) -> dict[str, _Stored]:
        """For `finish`. They need only the last `cut`, so they are made while the last blocks are compressed."""
        return {name: self._compressed(data) for name, data in self._tail.copied_columns()}

    def finish(self, file: str, copies: dict[str, _Stored]) -> tuple[list[Buffer], Chunk]:
        """The file's last bytes, and its record."""
        parts: list[Buffer] = []
        _, _, raw_sizes, rows, _ = map(list, zip(*self._blocks[1:], strict=True))
        tail = self._tail.finish(rows, lambda raw: self._add(raw, parts), copies)
        index = self._add(last_frame(self._blocks, self._messages.schema, tail), parts)
        totals = self._tail.totals()
        place = index.offset, index.raw_size, f"{index.checksum:016x}"
        return parts, Chunk(file, sum(rows), len(rows), index.stop, sum(raw_sizes), *place, totals)

    def _compressed(self, raw: Buffer) -> _Stored:
        (stored,) = CODECS[self._codec.name].compress([raw])  # in its usual settings, whatever suited the rows
        return _Stored(stored, len(raw))

    def _add(self, data: Buffer | _Stored, parts: list[Buffer]) -> Frame:
        stored, raw_size = data if isinstance(data, _Stored) else self._compressed(data)
        parts.append(stored)
        frame = Frame(self._size, len(stored), raw_size, checksum_of([stored]))
        self._size = frame.stop
        return frame


def bytes_to_cut(columns: int) -> int:
    """How much of a table this wide is worth holding, so that its blocks can be as large as it needs."""
    return min(2 * _COLUMN_BYTES * columns, _MOST_BLOCK_BYTES)


def _block_bytes(sizes: list[int]) -> int:
    """Wide tables get larger blocks: a column costs time and bytes in each, and is read a block at a time."""
    large_columns = sum(sizes) / max([*sizes, 1])
    wanted = max(min(_COLUMN_BYTES * large_columns, _WIDE_BLOCK_BYTES), _LEAST_COLUMN_BYTES * len(sizes))
    return int(min(max(wanted, BLOCK_BYTES), _MOST_BLOCK_BYTES))


def _is_sparse(batch: pa.RecordBatch, sizes: list[int]) -> bool:
    """Whether nearly all its bytes stand for nulls."""
    nulls = sum(size * column.null_count for size, column in zip(sizes, batch.columns, strict=True))
    return bool(nulls > _SPARSE * sum(sizes) * batch.num_rows)


def _is_text(schema: pa.Schema, sizes: list[int]) -> bool:
    largest = max(range(len(sizes)), key=sizes.__getitem__, default=None)
    return largest is not None and is_text(schema.field(largest).type) and 2 * sizes[largest] > sum(sizes)


def joined(batches: list[pa.RecordBatch], may_be_slices: bool) -> list[pa.RecordBatch]:
    """To be cut into blocks. A slice is copied, as Arrow would pad it with bytes of the rows that follow it."""
    if len(batches) > 1 and batches[0].num_columns:
        with contextlib.suppress(pa.ArrowException):  # some dictionaries cannot be joined
            return [pa.concat_batches(batches)]
    return list(map(copy_batch, batches)) if may_be_slices else batches
