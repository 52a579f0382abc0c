"""Cutting and joining Arrow batches, whatever their types."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.columns import copy_batch


def join(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    if not batches[0].num_columns:
        return kinds.batch_of(kinds.empty_structs(sum(map(len, batches))), batches[0].schema)
    return pa.concat_batches(batches)


def take(batch: pa.RecordBatch, rows: np.ndarray[Any, Any]) -> pa.RecordBatch:
    """A copy, so that a few rows do not keep a whole block in memory."""
    if not batch.num_columns:
        return kinds.batch_of(kinds.empty_structs(len(rows)), batch.schema)
    try:
        return batch.take(kinds.numbers(np.ascontiguousarray(rows)))
    except pa.ArrowNotImplementedError:  # views and run-end encodings have no such kernel
        edges = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        return copy_batch(join([batch.slice(int(rows[a]), b - a) for a, b in itertools.pairwise(edges)]))


def from_columns(columns: list[pa.Array], schema: pa.Schema, rows: int) -> pa.RecordBatch:
    """The fields keep their names and marks, and take the types that the columns have."""
    if not columns:
        return kinds.batch_of(kinds.empty_structs(rows), schema)
    for number, (column, field) in enumerate(zip(columns, schema, strict=True)):
        if column.type != field.type:
            schema = schema.set(number, field.with_type(column.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def least_row_bytes(fields: Any) -> int:
    """What a row takes even if all its values are None."""
    return sum(_least_bytes(getattr(field.type, "storage_type", field.type)) for field in fields)


def _least_bytes(type_: pa.DataType) -> int:
    if pa.types.is_fixed_size_list(type_):
        return int(type_.list_size * least_row_bytes([type_.value_field]))
    if pa.types.is_struct(type_):
        return least_row_bytes(type_)
    return int(type_.bit_width // 8) if pa.types.is_primitive(type_) and not pa.types.is_null(type_) else 4


def arrow_size(rows: pa.RecordBatch | pa.Table) -> int:
    try:
        return int(rows.nbytes)
    except pa.ArrowException:  # older releases cannot measure views
        return int(rows.get_total_buffer_size())
