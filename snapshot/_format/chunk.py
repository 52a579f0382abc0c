"""The bytes of a chunk: a schema frame, a frame for each block, and a last frame with the index."""

import functools
import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64, xxh3_64_intdigest

from snapshot._format.codecs import Buffer, Codec
from snapshot._format.kinds import size_of

BLOCK_BYTES = 256 << 10
MAX_BLOCK_BYTES = 1 << 30
MAX_INDEX_BYTES = 64 << 20
_MOST_BLOCK_ROWS = 16_384
_HASHED_AT_ONCE = 64 << 10

FRAME = np.dtype([(name, "<u8") for name in ("offset", "size", "raw_size", "rows", "checksum")])
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_COUNT = struct.Struct("<Q")


class Damaged(Exception):
    """Bytes that are not what was written. Whoever knows the file turns it into a `CorruptError`."""


class Frame(NamedTuple):
    data: Buffer
    raw_size: int
    rows: int
    checksum: int


def serialize_blocks(batch: pa.RecordBatch) -> Iterator[tuple[pa.Buffer, int]]:
    """Cut a batch into blocks of about `BLOCK_BYTES`: the Arrow messages of each, and its row count."""
    count = max(round(size_of(batch) / BLOCK_BYTES), math.ceil(batch.num_rows / _MOST_BLOCK_ROWS), 1)
    step = math.ceil(batch.num_rows / count)
    has_dictionaries = _has_dictionaries(batch.schema)
    for start in range(0, batch.num_rows, step):
        block = _compacted(batch.slice(start, step))
        data = _with_dictionaries(block) if has_dictionaries else block.serialize()
        if len(data) > 8 * BLOCK_BYTES and block.num_rows > 1 and count > 1:  # a few rows hold most of the bytes
            yield from serialize_blocks(block)
        else:
            yield data, block.num_rows


def _has_dictionaries(fields: Any) -> bool:
    for field in fields:
        type_ = getattr(field.type, "storage_type", field.type)
        if pa.types.is_dictionary(type_) or _has_dictionaries(map(type_.field, range(type_.num_fields))):
            return True
    return False


def _compacted(block: pa.RecordBatch) -> pa.RecordBatch:
    """A slice of views or of a dictionary would carry the whole batch's values into every block."""
    for index, field in enumerate(block.schema):
        type_ = field.type
        if pa.types.is_string_view(type_) or pa.types.is_binary_view(type_):
            plain = pa.large_string() if pa.types.is_string_view(type_) else pa.large_binary()
            block = block.set_column(index, field, block.column(index).cast(plain).cast(type_))
        elif pa.types.is_dictionary(type_) and block.column(index).dictionary.nbytes > BLOCK_BYTES // 4:
            column = block.column(index)
            used = column.indices.drop_null().unique().sort()
            indices = np.searchsorted(np.asarray(used), np.asarray(column.indices.fill_null(0)))
            indices = pa.array(indices, type_.index_type, mask=np.asarray(column.indices.is_null()))
            column = pa.DictionaryArray.from_arrays(indices, column.dictionary.take(used), ordered=type_.ordered)
            block = block.set_column(index, field, column)
    return block


def _with_dictionaries(block: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, block.schema) as stream:
        stream.write_batch(block)
    data = sink.getvalue()
    schema_size = 8 + int.from_bytes(data[4:8].to_pybytes(), "little")
    return data[schema_size : len(data) - len(_END_OF_STREAM)]


def _checksum_keeping_the_gil(data: Buffer) -> int:
    """xxhash gives up the GIL for more than 64 KiB, and winning it back takes hundreds of times as long as the hash."""
    hasher, view = xxh3_64(), memoryview(data)
    for start in range(0, len(view), _HASHED_AT_ONCE):
        hasher.update(view[start : start + _HASHED_AT_ONCE])
    return hasher.intdigest()


def compress_blocks(codec: Codec, blocks: list[tuple[Buffer, int]]) -> list[Frame]:
    stored = codec.compress([data for data, _ in blocks])
    return [
        Frame(frame, len(data), rows, _checksum_keeping_the_gil(frame))
        for frame, (data, rows) in zip(stored, blocks, strict=True)
    ]


def first_frame(codec: Codec, schema: pa.Schema) -> list[Frame]:
    return compress_blocks(codec, [(schema.serialize(), 0)])


def last_frame(codec: Codec, schema: pa.Schema, frames: list[tuple[int, int, int, int]]) -> Frame:
    """The index of frames, given without their offsets. It repeats the schema, so that one read opens the chunk."""
    index = np.array([(0, *frame) for frame in frames], FRAME)
    index["offset"][1:] = np.cumsum(index["size"][:-1])
    last = _END_OF_STREAM + _COUNT.pack(len(index)) + index.tobytes() + schema.serialize().to_pybytes()
    return compress_blocks(codec, [(last, 0)])[0]


def open_frame(codec: Codec, data: Buffer, raw_size: int, checksum: int, what: str, raw: Buffer = None) -> pa.Buffer:
    """`raw` is what it decompresses to, if that is known."""
    if xxh3_64_intdigest(data) != checksum:
        raise Damaged(f"{what} does not match its checksum")
    try:
        raw = codec.decompress(data, raw_size) if raw is None else raw
    except Exception as error:  # each codec has errors of its own
        raise Damaged(f"{what} does not decompress: {error}") from error
    if len(raw) != raw_size:
        raise Damaged(f"{what} holds {len(raw)} bytes, not {raw_size}")
    return raw if isinstance(raw, pa.Buffer) else pa.py_buffer(raw)


@functools.lru_cache(maxsize=64)
def _parse_schema(serialized: bytes) -> tuple[pa.Schema, bytes | None]:
    """The schema, and its message again if blocks cannot be read without it."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    return schema, serialized if _has_dictionaries(schema) else None


def _cut(data: pa.Buffer, sizes: list[int]) -> list[pa.Buffer]:
    return list(map(data.slice, itertools.accumulate([0, *sizes]), sizes))


@dataclass(frozen=True)
class ChunkIndex:
    codec: Codec
    schema: pa.Schema
    schema_frame: np.void
    blocks: np.ndarray[Any, Any]  # of FRAME
    _schema_message: bytes | None

    @staticmethod
    def parse(codec: Codec, last_frame: pa.Buffer, offset: int, rows: int) -> "ChunkIndex":
        """`last_frame` is decompressed. It began at `offset` of a chunk that the manifest gives `rows` rows."""
        data = last_frame.to_pybytes()
        start = len(_END_OF_STREAM) + _COUNT.size
        try:
            (count,) = _COUNT.unpack_from(data, len(_END_OF_STREAM))
            frames = np.frombuffer(data, FRAME, count, start)
            schema, message = _parse_schema(data[start + frames.nbytes :])
        except (struct.error, ValueError, OverflowError, OSError) as error:
            raise Damaged(f"its index is unreadable: {error}") from error
        if not count or frames["raw_size"].max() > MAX_BLOCK_BYTES or frames["size"].max() > offset:
            raise Damaged(f"its index names a block past the end, or past the limit of {MAX_BLOCK_BYTES >> 20} MiB")
        ends = np.cumsum(frames["size"])
        if ends[-1] != offset or (frames["offset"] != ends - frames["size"]).any() or frames["rows"].sum() != rows:
            raise Damaged("its index does not agree with the manifest")
        return ChunkIndex(codec, schema, frames[0], frames[1:], message)

    def decompress(self, first: int, stop: int, data: pa.Buffer) -> list[Buffer]:
        """The blocks that `data` holds end to end, unchecked. If that fails they are None, and `decode` says why."""
        frames, codec = self.blocks[first:stop], self.codec
        sizes, raw_sizes = frames["size"].tolist(), frames["raw_size"].tolist()
        try:
            if codec.decompress_run:
                return _cut(codec.decompress_run(data, sum(raw_sizes)), raw_sizes)
            return list(map(codec.decompress, _cut(data, sizes), raw_sizes))
        except Exception:  # each codec has errors of its own
            return [None] * len(frames)

    def decode(self, block: int, data: Buffer, raw: Buffer = None) -> pa.RecordBatch:
        """Check and open the stored bytes of one block."""
        _, _, raw_size, rows, checksum = self.blocks[block].item()
        raw = open_frame(self.codec, data, raw_size, checksum, f"block {block}", raw)
        try:
            if self._schema_message is None:
                batch = pa.ipc.read_record_batch(raw, self.schema)
            else:
                batch = pa.ipc.open_stream(self._schema_message + raw.to_pybytes()).read_next_batch()
            batch.validate()
        except (pa.ArrowException, OSError, EOFError, StopIteration) as error:
            raise Damaged(f"block {block} is not an Arrow batch: {error}") from error
        if batch.num_rows != rows:
            raise Damaged(f"block {block} has {batch.num_rows} rows, not {rows}")
        return batch
