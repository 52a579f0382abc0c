"""Replaces the values of one field, wherever it lies in dicts and lists."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.kinds import FieldPath

Change = Callable[[pa.Array, pa.Field], pa.Array]


def changed_batch(batch: pa.RecordBatch, keys: FieldPath, change: Change) -> pa.RecordBatch:
    """`keys` lead to the field, and lists add none. `change` keeps its type. A field that is not there is left so."""
    root = _changed(kinds.root_array(batch), kinds.root_field(batch.schema), keys, change)
    return kinds.batch_of(root, batch.schema)


def _changed(column: pa.Array, field: pa.Field, keys: FieldPath, change: Change) -> pa.Array:
    type_, mask = column.type, kinds.null_mask(column)
    if column.null_count == len(column):
        return column
    if kinds.is_list(type_) and kinds.kind_of(field) is None:
        items = _changed(kinds.list_items(column), type_.value_field, keys, change)
        lists = type_ if pa.types.is_list(type_) else pa.large_list(type_.value_field)
        return kinds.lists(kinds.list_lengths(column), items, lists, mask).cast(type_)
    if not keys or kinds.kind_of(field) in kinds.SERIALIZED:
        return change(column, field)
    if not kinds.is_record(field) or (index := type_.get_field_index(keys[0])) < 0:
        return column
    children = column.flatten()
    children[index] = _changed(children[index], type_.field(index), keys[1:], change)
    return kinds.structs(children, list(type_), len(column), mask)


def changed_row(value: Any, keys: FieldPath, change: Callable[[Any], Any]) -> Any:
    """The same for Python values, which are copied on the way."""
    if value is None:
        return None
    if isinstance(value, list):
        return [changed_row(item, keys, change) for item in value]
    if not keys:
        return change(value)
    if not isinstance(value, Mapping) or keys[0] not in value:
        return value
    return {**value, keys[0]: changed_row(value[keys[0]], keys[1:], change)}
