"""Blocks as Arrow IPC messages."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.codecs import Buffer
from snapshot._format.kinds import column_size, size_of
from snapshot._format.unsharing import shares_values, take_entries, unshared

BLOCK_BYTES = 256 << 10
END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_MOST_BLOCK_ROWS = 16_384


class Messages:
    """Writes and reads batches of one schema: each is a record batch message, after any dictionaries that it needs."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._schema_message = schema.serialize().to_pybytes() if has_dictionaries(schema) else None

    @functools.cached_property
    def _shares_values(self) -> bool:
        return any(pa.types.is_dictionary(type_) or shares_values(type_) for type_ in self.schema.types)

    def write(self, batch: pa.RecordBatch) -> pa.Buffer:
        if self._schema_message is None:
            return batch.serialize()
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as stream:
            stream.write_batch(batch)
        data = sink.getvalue()
        return data[header_size(data) : len(data) - len(END_OF_STREAM)]

    def body_start(self, data: pa.Buffer) -> int:
        """Where the buffers of the batch's columns begin, in what `write` gave."""
        if self._schema_message is None:
            return header_size(data)
        *_, last = pa.ipc.MessageReader.open_stream(data)
        return len(data) - len(last.body or b"")

    def read(self, data: Buffer) -> pa.RecordBatch:
        if self._schema_message is None:
            return pa.ipc.read_record_batch(data, self.schema)
        return pa.ipc.open_stream(b"".join([self._schema_message, data])).read_next_batch()

    def blocks(self, batch: pa.RecordBatch, whole: int, size: int) -> Iterator[tuple[pa.RecordBatch, pa.Buffer]]:
        """Cut a batch of `whole` bytes into blocks of about `size` bytes, each with its messages."""
        count = max(round(whole / size), math.ceil(batch.num_rows / _MOST_BLOCK_ROWS), 1)
        step = math.ceil(batch.num_rows / count)
        for start in range(0, batch.num_rows, step):
            block = compacted(batch.slice(start, step)) if self._shares_values else batch.slice(start, step)
            data = self.write(block)
            if len(data) > 8 * size and block.num_rows > 1 and count > 1:  # a few rows hold most of the bytes
                yield from self.blocks(block, size_of(block), size)
            else:
                yield block, data


def header_size(message: Buffer) -> int:
    return 8 + int.from_bytes(memoryview(message)[4:8], "little")


def has_dictionaries(fields: Any) -> bool:
    for field in fields:
        if type(field.type) is pa.DataType:  # of single values
            continue
        type_ = getattr(field.type, "storage_type", field.type)
        if pa.types.is_dictionary(type_) or has_dictionaries(map(type_.field, range(type_.num_fields))):
            return True
    return False


def compacted(block: pa.RecordBatch) -> pa.RecordBatch:
    """A slice of views or of a dictionary would carry the whole batch's values into every block."""
    for index, type_ in enumerate(block.schema.types):
        if pa.types.is_primitive(type_) or not (pa.types.is_dictionary(type_) or shares_values(type_)):
            continue
        field, column = block.schema.field(index), block.column(index)
        if not pa.types.is_dictionary(type_):
            block = block.set_column(index, field, unshared(column))
        elif column_size(column.dictionary) > BLOCK_BYTES // 4:
            used = column.indices.drop_null().unique().sort()
            indices = np.searchsorted(np.asarray(used), np.asarray(column.indices.fill_null(0)))
            indices = pa.array(indices, type_.index_type, mask=np.asarray(column.indices.is_null()))
            column = pa.DictionaryArray.from_arrays(
                indices, take_entries(column.dictionary, used), ordered=type_.ordered
            )
            block = block.set_column(index, field, column)
    return block
