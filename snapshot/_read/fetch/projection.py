"""Some of a row's columns."""

from collections.abc import Sequence

import pyarrow as pa

from snapshot._format import given, kinds
from snapshot._format.rowtype import NULL, RowType
from snapshot.errors import InvalidArgumentError


def project(row_type: RowType, columns: Sequence[str] | None) -> RowType:
    """Only these columns. One that has not been seen yet is all None."""
    if columns is None:
        return row_type
    root = kinds.root_field(row_type.schema)
    if not kinds.is_record(root) and not pa.types.is_null(root.type):  # it was opened before its first row
        if list(columns) == [kinds.ROOT]:
            return row_type
        raise InvalidArgumentError(f"These rows are bare values, so they have no column {columns[0]!r}.")
    held = {field.name: field for field in root.type} if kinds.is_record(root) else {}
    root = pa.field(kinds.ROOT, pa.struct([held.get(name, pa.field(name, pa.null())) for name in columns]))
    unseen = {((name,), NULL) for name in columns if name not in held}
    if kinds.kind_of(row_type.schema) == kinds.TUPLE:
        root = root.with_metadata({kinds.KIND: kinds.TUPLE})
    return RowType(kinds.schema_of(root, row_type.has_nulls(())), row_type.facts | unseen)


def fields_of(schema: pa.Schema) -> dict[str, pa.Field]:
    """By the names that `column_names` gives."""
    root = kinds.root_field(schema)
    return {field.name: field for field in root.type} if kinds.is_record(root) else {kinds.ROOT: root}


def column_names(row_type: RowType) -> list[str]:
    """The keys of dicts, the places of tuples, or the one name of bare values."""
    return list(fields_of(row_type.schema))


def column_of(batch: pa.RecordBatch, name: str) -> tuple[pa.Array, pa.Field]:
    """One of `column_names`, which is None where the row is or where the batch lacks it."""
    if kinds.kind_of(batch.schema) != kinds.VALUE:
        number = batch.schema.get_field_index(name)
        if number >= 0:
            return batch.column(number), batch.schema.field(number)
    elif not kinds.is_record(root := batch.schema.field(0)):
        return batch.column(0), root
    elif (number := root.type.get_field_index(name)) >= 0:
        return batch.column(0).flatten()[number], root.type.field(number)
    return pa.nulls(batch.num_rows), pa.field(name, pa.null())


def without_others(batch: pa.RecordBatch, columns: Sequence[str] | None) -> pa.RecordBatch:
    """A stored batch with only those of its columns that are wanted, still in their own types."""
    if columns is None or tuple(batch.schema.names) == columns or kinds.kind_of(batch.schema) == kinds.VALUE:
        return batch
    numbers = [number for number in map(batch.schema.get_field_index, columns) if number >= 0]
    notes = given.index_in(batch.schema)
    return batch.select(numbers if notes is None or notes in numbers else [*numbers, notes])
