"""Bring stored values to a type that has widened since."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import given, kinds, narrowing, serialized, surrogates, tensors
from snapshot._format.decode import decode_column
from snapshot._format.facts import GIVEN_INT, GIVEN_NONE
from snapshot._format.kinds import FieldPath
from snapshot._format.rowtype import same_schema
from snapshot._format.tensors import TensorType

_NUMBERS = (pa.Int64Array, pa.DoubleArray)


def conform_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if same_schema(batch.schema, schema):
        return batch
    batch, column = given.detach(narrowing.restore(batch))
    return _Conformer(lambda: given.read(batch, column)).batch(batch, schema)


def conform_with_notes(batch: pa.RecordBatch, notes: given.Notes, schema: pa.Schema) -> pa.RecordBatch:
    """For a batch that is yet to be stored. What the wider type hides is added to its `notes`."""
    return _Conformer(lambda: notes, notes).batch(batch, schema)


def conform(column: pa.Array, field: pa.Field, target: pa.Field) -> pa.Array:
    """`target` must be `field` widened. Keys that it lacks are left out, which is how columns are picked."""
    return _Conformer(dict).column(column, field, target, ())


class _Conformer:
    def __init__(self, notes: Callable[[], given.Notes], hidden: given.Notes | None = None) -> None:
        self._notes, self._hidden = notes, hidden

    def batch(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        if same_schema(batch.schema, schema):
            return batch
        root = self.column(kinds.root_array(batch), kinds.root_field(batch.schema), kinds.root_field(schema), ())
        return kinds.batch_of(root, schema)

    def column(self, column: pa.Array, field: pa.Field, target: pa.Field, path: FieldPath) -> pa.Array:
        if field.with_name(target.name).equals(target, check_metadata=True):
            return column
        if kinds.kind_of(target) in kinds.SERIALIZED:
            return self._serialized(column, field, target, path)
        if column.null_count == len(column):
            return pa.nulls(len(column), target.type)
        if tensor := TensorType.of(target):
            return _tensors(column, field, target, tensor)
        if kinds.is_record(target):
            return self._record(column, field, target, path)
        if kinds.is_list(target.type) and (pa.types.is_list(target.type) or pa.types.is_large_list(target.type)):
            items = self.column(
                kinds.list_items(column), field.type.value_field, target.type.value_field, (*path, kinds.ITEM)
            )
            return kinds.lists(kinds.list_lengths(column), items, target.type, kinds.null_mask(column))
        if pa.types.is_dictionary(column.type) and column.type != target.type:
            column = column.dictionary_decode()
        hides_ints = pa.types.is_integer(column.type) and pa.types.is_floating(target.type)
        if self._hidden is not None and hides_ints and not kinds.has(target, kinds.INTS):
            self._hidden[path, GIVEN_INT] = np.ones(len(column) - column.null_count, bool)
        if kinds.is_text(target.type) and not kinds.is_text(column.type) and column.null_count < len(column):
            raise pa.ArrowInvalid(f"{kinds.field_name(path)} has values of {column.type}, but its type is text")
        column = column if column.type == target.type else column.cast(target.type)
        escapes = kinds.has(target, kinds.ESCAPED) and not kinds.has(field, kinds.ESCAPED)
        return surrogates.escape_column(column) if escapes else column

    def _record(self, column: pa.Array, field: pa.Field, target: pa.Field, path: FieldPath) -> pa.Array:
        held = {f.name: (child, f) for child, f in zip(column.flatten(), field.type, strict=True)}
        if self._hidden is not None and kinds.is_sparse(target) and not kinds.is_sparse(field):
            for name, (child, _) in held.items():
                if child.null_count > column.null_count:
                    is_none = kinds.as_numpy(child.is_null())[kinds.as_numpy(column.is_valid())]
                    self._hidden[(*path, name), GIVEN_NONE] = is_none
        children = [
            self.column(*held[f.name], f, (*path, f.name)) if f.name in held else pa.nulls(len(column), f.type)
            for f in target.type
        ]
        return kinds.structs(children, list(target.type), len(column), kinds.null_mask(column))

    def _serialized(self, column: pa.Array, field: pa.Field, target: pa.Field, path: FieldPath) -> pa.Array:
        kind = kinds.kind_of(target)
        spells_none = kinds.has(target, kinds.ABSENT) and not kinds.has(field, kinds.ABSENT)
        if kind == kinds.kind_of(field) and not (spells_none and column.null_count):
            return column.cast(target.type)
        values = given.restored(decode_column(column, field), field, path, self._notes())
        present = np.ones(len(column), bool) if spells_none else kinds.as_numpy(column.is_valid())
        return with_nulls(serialized.column(list(itertools.compress(values, present)), kind), present).cast(target.type)


def _tensors(column: pa.Array, field: pa.Field, target: pa.Field, tensor: TensorType) -> pa.Array:
    held = TensorType.of(field)
    if tensor == held and column.type == target.type:
        return column
    are_plain = held and all(type_.dtype.kind in "iuf" and type_.dtype.isbuiltin == 1 for type_ in (held, tensor))
    if held and are_plain and held.with_dtype(tensor.dtype) == tensor and kinds.kind_of(field):
        return column.cast(target.type)
    values = decode_column(column, field)
    # Lists and arrays without elements may be of any type.
    arrays = [
        np.asarray(v, tensor.dtype) if np.size(v) else np.empty(np.shape(v), tensor.dtype)
        for v in values
        if v is not None
    ]
    return with_nulls(tensors.encode_arrays(arrays, tensor)[0], np.array([v is not None for v in values], bool))


def with_nulls(column: pa.Array, present: np.ndarray[Any, Any]) -> pa.Array:
    """Spread a column over the places where `present` is true."""
    if present.all():
        return column
    valid, is_number = kinds.numbers(present).buffers()[1], isinstance(column, _NUMBERS) and not column.null_count
    values = kinds.as_numpy(column) if is_number else np.arange(len(column))
    spread = np.zeros(len(present), values.dtype)
    spread[present] = values
    array = pa.Array.from_buffers(pa.from_numpy_dtype(spread.dtype), len(present), [valid, pa.py_buffer(spread)])
    return array if is_number else column.take(array)
