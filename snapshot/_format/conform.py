"""Bring stored values to a type that has widened since."""

from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds, tensors
from snapshot._format.decode import decode_column
from snapshot._format.rowtype import same_schema
from snapshot._format.tensors import TensorType


def conform_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if same_schema(batch.schema, schema):
        return batch
    return kinds.batch_of(
        conform(kinds.root_array(batch), kinds.root_field(batch.schema), kinds.root_field(schema)), schema
    )


def conform(column: pa.Array, field: pa.Field, target: pa.Field) -> pa.Array:
    """`target` must be `field` widened. Keys that it lacks are left out, which is how columns are picked."""
    if field.with_name(target.name).equals(target, check_metadata=True):
        return column
    if pa.types.is_null(field.type):
        return pa.nulls(len(column), target.type)
    if kinds.kind_of(target) == kinds.JSON and kinds.kind_of(field) != kinds.JSON:
        return kinds.json_texts([_without_filled_keys(value, field) for value in decode_column(column, field)])
    if tensor := TensorType.of(target):
        if tensor == TensorType.of(field) and column.type == target.type:
            return column
        arrays = decode_column(column, field)
        present = np.array([array is not None for array in arrays], bool)
        return with_nulls(tensors.encode_arrays([a for a in arrays if a is not None], tensor)[0], present)
    if kinds.is_record(target):
        held = {f.name: (child, f) for child, f in zip(column.flatten(), field.type, strict=True)}
        children = [conform(*held[f.name], f) if f.name in held else pa.nulls(len(column), f.type) for f in target.type]
        return kinds.structs(children, list(target.type), len(column), kinds.null_mask(column))
    if kinds.is_list(target.type) and (pa.types.is_list(target.type) or pa.types.is_large_list(target.type)):
        items = conform(column.flatten(), field.type.value_field, target.type.value_field)
        return kinds.lists(kinds.list_lengths(column), items, target.type, kinds.null_mask(column))
    if pa.types.is_dictionary(column.type) and column.type != target.type:
        column = column.dictionary_decode()
    return column if column.type == target.type else column.cast(target.type)


def with_nulls(column: pa.Array, present: np.ndarray[Any, Any]) -> pa.Array:
    """Spread a column over the places where `present` is true."""
    if present.all():
        return column
    buffers = [kinds.numbers(present).buffers()[1], pa.py_buffer(np.cumsum(present) - 1)]
    return column.take(pa.Array.from_buffers(pa.int64(), len(present), buffers))


def _without_filled_keys(value: Any, field: pa.Field) -> Any:
    """As JSON, a dict has no use for the Nones that stood for the keys of other rows."""
    if value is None or kinds.kind_of(field):
        return value
    if isinstance(value, list):
        item = field.type.value_field
        return [_without_filled_keys(v, item) for v in value] if item.type.num_fields else value
    if isinstance(value, dict):
        sparse = kinds.is_sparse(field)
        return {k: _without_filled_keys(v, field.type[k]) for k, v in value.items() if v is not None or not sparse}
    return value
