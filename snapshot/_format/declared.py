"""Hold rows to a schema that the caller declared."""

import json

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.capture import capture_each
from snapshot._format.conflict import Conflict, describe
from snapshot._format.conform import conform
from snapshot._format.decode import decode_column
from snapshot._format.encode import Encoder
from snapshot._format.facts import facts_of
from snapshot._format.kinds import FieldPath
from snapshot._format.rules import Rules
from snapshot._format.tensors import TensorType
from snapshot._format.widen import Seen, Widener, join

_ADVICE = "Change the value or the schema."


def fit_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`schema` is as `stored_schema` gives it."""
    kind = kinds.kind_of(batch.schema)
    if kind and not kinds.kind_of(schema):  # tuples and bare values take the declared types by position
        if batch.num_columns != len(schema) or (kind == kinds.VALUE and pa.types.is_struct(batch.schema[0].type)):
            raise Conflict((), f"is {describe(kinds.root_field(batch.schema))}, unlike the declared columns", _ADVICE)
        fields = [declared.with_name(name) for declared, name in zip(schema, batch.schema.names, strict=True)]
        fields = kinds.with_tuple_names(fields, kinds.tuple_names(batch.schema))
        marks = {kinds.KIND: kind} | ({kinds.AS_LIST: b"1"} if kinds.has(batch.schema, kinds.AS_LIST) else {})
        schema = pa.schema(fields, metadata=marks)
    root = _fit(kinds.root_array(batch), kinds.root_field(batch.schema), kinds.root_field(schema), ())
    return kinds.batch_of(root, schema)


def checked_json(column: pa.Array, path: FieldPath) -> pa.Array:
    """Text that another library calls JSON, as a column that can be marked so."""
    texts = (column.storage if isinstance(column, pa.ExtensionArray) else column).cast(pa.string())
    for text in texts.drop_null().to_pylist():
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            raise Conflict(path, f"is typed as JSON, but holds {text[:40]!r}", "Mend the value.") from None
    return texts


def _fit(column: pa.Array, field: pa.Field, target: pa.Field, path: FieldPath) -> pa.Array:
    if column.null_count and not target.nullable:
        raise Conflict(path, "is None, but is declared not null", _ADVICE)
    if column.null_count == len(column):
        return pa.nulls(len(column), target.type)
    if isinstance(field.type, pa.JsonType) and kinds.kind_of(target) == kinds.JSON:
        return checked_json(column, path)
    if kinds.is_record(field) and kinds.is_record(target):
        held = {f.name: (child, f) for child, f in zip(column.flatten(), field.type, strict=True)}
        if extra := [name for name in held if target.type.get_field_index(name) < 0]:
            raise Conflict((*path, extra[0]), "is not in the declared schema", _ADVICE)
        absent = pa.nulls(len(column)), pa.field("", pa.null())
        children = [
            _fit(*held.get(f.name, absent), f.with_nullable(f.nullable or column.null_count > 0), (*path, f.name))
            for f in target.type
        ]
        return kinds.structs(children, list(target.type), len(column), kinds.null_mask(column))
    mismatch = Conflict(path, f"is {describe(field)}, which does not fit the declared {describe(target)}", _ADVICE)
    try:
        if kinds.kind_of(target) or (TensorType.of(target) and TensorType.of(field)):
            seen = Seen(field, frozenset(facts_of(column, field, path)))
            widened = join(Seen(target, frozenset()), seen, path, lenient=False).field
            if TensorType.of(widened) != TensorType.of(target) or kinds.kind_of(target) not in (
                None,
                kinds.kind_of(widened),
            ):
                raise mismatch
            column = conform(column, field, widened)
            return column if column.type == target.type else pa.ExtensionArray.from_storage(target.type, column)
        return _cast(column, field, target, path, mismatch)
    except (pa.ArrowException, TypeError) as error:
        raise mismatch from error


def _cast(column: pa.Array, field: pa.Field, target: pa.Field, path: FieldPath, mismatch: Conflict) -> pa.Array:
    if pa.types.is_map(target.type) and not pa.types.is_map(field.type):
        return _as_map(column, field, target.type, path, mismatch)
    if kinds.kind_of(field) in kinds.SERIALIZED:  # unlike values, which would pass as text or bytes
        raise mismatch
    if kinds.has(field, kinds.ESCAPED) != kinds.has(target, kinds.ESCAPED):
        if kinds.has(field, kinds.ESCAPED) or not kinds.is_text(field.type):
            raise mismatch
        return conform(column, field, target)
    if column.type == target.type:
        return column
    if (tensor := TensorType.of(field)) and (len(tensor.shape or ()) > 1 or tensor.dtype.kind not in "biuf"):
        raise mismatch
    if kinds.is_list(field.type) and kinds.is_list(target.type):
        item = target.type.value_field
        items = _fit(kinds.list_items(column), field.type.value_field, item, (*path, kinds.ITEM))
        fitted = kinds.lists(kinds.list_lengths(column), items, pa.large_list(item), kinds.null_mask(column))
        return fitted.cast(target.type)
    plain = target.type.value_type if pa.types.is_dictionary(target.type) else target.type
    # Arrow would also cast text to numbers and numbers to bool; only types of one family may meet here.
    try:
        Widener(set(), lenient=False).widen(target.with_type(plain), field, path)
    except Conflict:
        if not (pa.types.is_decimal(plain) and pa.types.is_integer(field.type)):
            raise mismatch from None
    fitted = column.cast(plain)
    if pa.types.is_floating(plain) and pa.types.is_floating(column.type) and _infinite(fitted) != _infinite(column):
        raise Conflict(path, f"is too large for the declared {describe(target)}", _ADVICE)
    return fitted.cast(target.type)


def _infinite(column: pa.Array) -> int:
    return int(np.isinf(kinds.as_numpy(column.drop_null())).sum())


def _as_map(column: pa.Array, field: pa.Field, type_: pa.MapType, path: FieldPath, mismatch: Conflict) -> pa.Array:
    """From dicts, or from lists of pairs, which is how a map is read."""
    sparse, offsets, pairs = kinds.is_sparse(field), [0], []
    for value in decode_column(column, field):
        if isinstance(value, dict):
            pairs += [(key, item) for key, item in value.items() if item is not None or not sparse]
        elif isinstance(value, list) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
            pairs += value
        elif value is not None:
            raise mismatch
        offsets.append(len(pairs))
    inner = (*path, kinds.ITEM)
    keys, items = (
        _fit(*Encoder(Rules()).column(capture_each(pair[side] for pair in pairs), inner), declared, inner)
        for side, declared in enumerate([type_.key_field, type_.item_field])
    )
    entries = pa.StructArray.from_arrays([keys, items], fields=[type_.key_field, type_.item_field])
    valid = column.is_valid().buffers()[1] if column.null_count else None
    return pa.Array.from_buffers(
        type_, len(column), [valid, pa.py_buffer(np.array(offsets, np.int32))], children=[entries]
    )
