"""Arrow and Parquet, with the types as they are stored."""

import io
import itertools
from abc import abstractmethod
from typing import Any

import pyarrow as pa

from snapshot import Dataset, SchemaError
from snapshot._format.batches import arrow_size
from snapshot._integrations.parquet import ParquetWriter

from .encoder import OutputEncoder, changed_midway

_SPARSE = b"snapshot:sparse"  # it says that some row lacked a key, and changes no value


class _Collector(io.RawIOBase):
    """A file whose content is taken away as it is written."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._parts.append(bytes(data))
        return len(self._parts[-1])

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


class _BatchEncoder(OutputEncoder):
    """The writer opens with the first batch, since a save that has only begun has no schema yet."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._file = dataset, _Collector()
        self._schema: pa.Schema | None = None
        self._size = 0

    def encode(self, items: list[Any]) -> bytes:
        self._size = 0
        for batch in _joined(items):
            if self._schema is None:
                self._schema = batch.schema
                self._open(batch.schema)
            if not batch.schema.equals(self._schema, check_metadata=True):
                _check_alike(batch.schema, self._schema)
            self._size += arrow_size(batch)
            self._write(batch)
        return self._file.take()

    def size_of(self, items: list[Any], encoded: bytes) -> int:
        return self._size

    def finish(self) -> bytes:
        if self._schema is None:
            self._open(self._dataset.schema)
        self._close()
        return self._file.take()

    @abstractmethod
    def _open(self, schema: pa.Schema) -> None: ...

    @abstractmethod
    def _write(self, batch: pa.RecordBatch) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...


class ArrowEncoder(_BatchEncoder):
    def __init__(self, dataset: Dataset, as_file: bool) -> None:
        super().__init__(dataset)
        self._as_file = as_file
        self._previous: pa.RecordBatch | None = None

    def _open(self, schema: pa.Schema) -> None:
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=self._as_file)
        self._writer = (pa.ipc.new_file if self._as_file else pa.ipc.new_stream)(self._file, schema, options=options)

    def _write(self, batch: pa.RecordBatch) -> None:
        try:
            self._writer.write_batch(self._extending_dictionaries(batch) if self._as_file else batch)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            advice = " Write an Arrow stream, by a name that ends in .arrows." * self._as_file
            raise SchemaError(f"These rows cannot be written as Arrow: {error}.{advice}") from error

    def _extending_dictionaries(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A file may add to a dictionary, but not replace it."""
        for index, column in enumerate(batch.columns if self._previous else ()):
            before = self._previous.column(index)  # type: ignore[union-attr]
            if "dictionary<" in str(column.type) and not _has_same_dictionary(before, column):
                unified = pa.chunked_array([before, column]).unify_dictionaries()
                batch = batch.set_column(index, batch.schema.field(index), unified.chunk(1))
        self._previous = batch.slice(0, 1)
        return batch

    def _close(self) -> None:
        self._writer.close()


class ParquetEncoder(_BatchEncoder):
    def _open(self, schema: pa.Schema) -> None:
        self._writer = ParquetWriter(self._file, schema, repr(self._dataset))

    def _write(self, batch: pa.RecordBatch) -> None:
        self._writer.write(batch)

    def _close(self) -> None:
        self._writer.close()


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Runs of one schema as one batch each."""
    if len(batches) == 1 or not batches[0].num_columns:
        return batches
    if batches[0].schema.equals(batches[-1].schema, check_metadata=True):  # a schema never narrows again
        try:
            return [pa.concat_batches(batches)]
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # such as dictionaries that cannot be merged
            return batches
    halves = batches[: len(batches) // 2], batches[len(batches) // 2 :]
    return list(itertools.chain.from_iterable(map(_joined, halves)))


def _check_alike(schema: pa.Schema, first: pa.Schema) -> None:
    for field in schema:
        if field.name not in first.names:
            raise changed_midway(f"The column {field.name!r} appeared", "Arrow")
        if _meaning(field) != _meaning(first.field(field.name)):
            raise changed_midway(f"The type of the column {field.name!r} widened", "Arrow")


def _meaning(field: pa.Field) -> list[Any]:
    marks = {key: value for key, value in (field.metadata or {}).items() if key != _SPARSE}
    children = (field.type.field(index) for index in range(field.type.num_fields))
    return [field.type, field.nullable, marks, *map(_meaning, children)]


def _has_same_dictionary(a: pa.Array, b: pa.Array) -> bool:
    return isinstance(a, pa.DictionaryArray) and bool(a.dictionary.equals(b.dictionary))
