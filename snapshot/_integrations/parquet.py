"""Rows as a Parquet file, with the types as they are stored wherever Parquet has them."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions
from snapshot._format import kinds
from snapshot._format.batches import arrow_size
from snapshot._format.json_values import json_text
from snapshot._notices import show_warning
from snapshot._storage.whole_file import whole_file
from snapshot.errors import SchemaError

_ROW_GROUP_BYTES = 32 << 20


def write_parquet(read: Callable[[], pa.RecordBatchReader], name: str, path: PathLike, options: StorageOptions) -> None:
    """`read` may wait, so a bad path is refused first."""
    with whole_file(path, options) as file, read() as batches:
        writer = ParquetWriter(file, batches.schema, name)
        for batch in batches:
            writer.write(batch)
        writer.close()


class ParquetWriter:
    """`name` is that of the rows, for messages."""

    def __init__(self, file: Any, schema: pa.Schema, name: str) -> None:
        import pyarrow.parquet as pq

        self._name, self._as_json = name, [index for index, field in enumerate(schema) if not _fits_parquet(field)]
        for index in self._as_json:
            field = schema.field(index)
            show_warning(f"Parquet has no type for {field.name!r} ({field.type}), so it is written as JSON text.")
            schema = schema.set(index, kinds.marked(field.name, pa.string(), kinds.JSON))
        self._writer = pq.ParquetWriter(file, schema, compression="zstd")
        self._group: list[pa.RecordBatch] = []
        self._group_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if not batch.num_columns:
            raise SchemaError(
                f"The rows of {self._name} have no columns, which Parquet cannot express. Use JSON Lines."
            )
        columns = list(map(_with_nulls_as_indices, batch.columns))
        for index in self._as_json:
            texts = [None if value is None else json_text(value) for value in columns[index].to_pylist()]
            columns[index] = pa.array(texts, pa.string())
        self._group.append(pa.RecordBatch.from_arrays(columns, schema=self._writer.schema))
        self._group_bytes += arrow_size(batch)
        if self._group_bytes >= _ROW_GROUP_BYTES:
            self._write_group()

    def _write_group(self) -> None:
        try:
            if self._group:
                self._writer.write_table(pa.Table.from_batches(self._group))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise SchemaError(f"These rows cannot be written as Parquet: {error}. Use Arrow.") from error
        self._group, self._group_bytes = [], 0

    def close(self) -> None:
        self._write_group()
        self._writer.close()


def _with_nulls_as_indices(column: pa.Array) -> pa.Array:
    """Parquet takes no null among a dictionary's values."""
    if isinstance(column, pa.DictionaryArray) and column.dictionary.null_count:
        return column.dictionary_decode().dictionary_encode().cast(column.type)
    return column


def _fits_parquet(field: pa.Field) -> bool:
    import pyarrow.parquet as pq

    try:
        pq.write_table(pa.table([pa.nulls(1, field.type)], ["probe"]), pa.BufferOutputStream())
    except pa.ArrowException:
        return False
    return True
