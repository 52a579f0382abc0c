"""Batches to the bytes of a chunk. Nothing else on the write side knows the format of one."""

import contextlib
from typing import NamedTuple

import pyarrow as pa

from snapshot._format.chunk import Frame, compress_blocks, first_frame, last_frame, serialize_blocks
from snapshot._format.codecs import Buffer, choose_codec
from snapshot._protocol.records import Chunk
from snapshot._write.options import SaveOptions


class Blocks(NamedTuple):
    """Rows that are cut into blocks, and not yet compressed."""

    serialized: list[tuple[Buffer, int]]  # each with its number of rows
    raw_size: int


class ChunkEncoder:
    """For one chunk. `cut` and `compress` may run on any thread; `append` and then `finish` run in order."""

    def __init__(self, schema: pa.Schema, options: SaveOptions, first: Blocks) -> None:
        self._schema, self._codec = schema, choose_codec(options.compression, first.serialized[0][0])
        self._frames: list[tuple[int, int, int, int]] = []
        self.suffix = self._codec.suffix

    @staticmethod
    def cut(batches: list[pa.RecordBatch]) -> Blocks:
        if len(batches) > 1 and batches[0].num_columns:
            with contextlib.suppress(pa.ArrowException):  # some dictionaries cannot be joined
                batches = [pa.concat_batches(batches)]
        serialized = [block for batch in batches for block in serialize_blocks(batch)]
        return Blocks(serialized, sum(len(data) for data, _ in serialized))

    def compress(self, blocks: Blocks) -> list[Frame]:
        return compress_blocks(self._codec, blocks.serialized)

    def append(self, frames: list[Frame]) -> list[Buffer]:
        """The file's next bytes."""
        frames = ([] if self._frames else first_frame(self._codec, self._schema)) + frames
        self._frames += [(len(frame.data), frame.raw_size, frame.rows, frame.checksum) for frame in frames]
        return [frame.data for frame in frames]

    def finish(self, file: str) -> tuple[list[Buffer], Chunk]:
        """The file's last bytes, and its record."""
        index = last_frame(self._codec, self._schema, self._frames)
        offset = sum(size for size, *_ in self._frames)
        _, raw_size, rows, _ = map(sum, zip(*self._frames[1:], strict=True))
        blocks, size = len(self._frames) - 1, offset + len(index.data)
        return [index.data], Chunk(file, rows, blocks, size, raw_size, offset, index.raw_size, f"{index.checksum:016x}")
