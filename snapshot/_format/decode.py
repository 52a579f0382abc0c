"""Arrow to Python values, a column at a time."""

import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.images import decode_image
from snapshot._format.tensors import TensorType

_MOST_KEYS_IN_A_LITERAL = 64


def decode_rows(batch: pa.RecordBatch) -> list[Any]:
    schema = batch.schema
    columns = [decode_column(column, field) for column, field in zip(batch.columns, schema, strict=True)]
    kind = kinds.kind_of(schema)
    return columns[0] if kind == kinds.VALUE else _records(schema.names, columns, batch.num_rows, kind)


def decode_column(column: pa.Array, field: pa.Field) -> list[Any]:
    type_, kind = field.type, kinds.kind_of(field)
    if column.null_count == len(column):
        return [None] * len(column)
    tensor = TensorType.of(field)
    is_number = pa.types.is_integer(type_) or pa.types.is_floating(type_)
    values: list[Any]
    if column.null_count and (tensor or is_number or kind in (kinds.JSON, kinds.IMAGE)):
        present = iter(decode_column(column.drop_null(), field))
        return [next(present) if valid else None for valid in kinds.as_numpy(column.is_valid()).tolist()]
    if tensor:
        return tensor.arrays(column)
    if is_number or kind == kinds.JSON:
        plain: list[Any] = (
            kinds.as_numpy(column).tolist() if is_number else json.loads(f"[{','.join(column.to_pylist())}]")
        )
        return plain
    if kind == kinds.IMAGE:
        return list(map(decode_image, column.to_pylist()))
    if kinds.is_record(field):
        children = [decode_column(child, f) for child, f in zip(column.flatten(), type_, strict=True)]
        values = _records([f.name for f in type_], children, len(column), kind)
    elif kinds.is_list(type_):
        items = decode_column(column.flatten(), type_.value_field)
        ends = np.cumsum(kinds.list_lengths(column)).tolist()
        values = [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    else:
        return _by_arrow(column)
    if column.null_count:
        for index in np.flatnonzero(kinds.as_numpy(column.is_null())).tolist():
            values[index] = None
    return values


def _by_arrow(column: pa.Array) -> list[Any]:
    try:
        if column.type != pa.time64("ns"):  # Arrow would cut its nanoseconds
            values: list[Any] = column.to_pylist()
            return values
    except (ValueError, OverflowError):
        pass
    return list(map(_from_scalar, column))


def _from_scalar(scalar: pa.Scalar) -> Any:
    """Python's types lack nanoseconds and years past 9999; NumPy's have both."""
    type_ = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_time64(type_) and type_.unit == "ns" and scalar.value % 1000:
        return np.timedelta64(scalar.value, "ns")
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        if pa.types.is_temporal(type_):
            return pa.repeat(scalar, 1).to_numpy(zero_copy_only=False)[0]
        if pa.types.is_map(type_):
            return list(zip(*map(_by_arrow, scalar.values.flatten()), strict=True))
        if pa.types.is_struct(type_):
            return {name: _from_scalar(value) for name, value in scalar.items()}
        if isinstance(scalar, pa.ListScalar):
            return _by_arrow(scalar.values)
        if not isinstance(getattr(scalar, "value", None), pa.Scalar):
            raise
        return _from_scalar(scalar.value)  # of a dictionary, a run, a union or an extension


def _records(keys: list[str], columns: list[list[Any]], count: int, kind: bytes | None) -> list[Any]:
    if kind == kinds.TUPLE:
        return list(zip(*columns, strict=True)) if keys else [()] * count
    if not keys:
        return [{} for _ in range(count)]
    if len(keys) > _MOST_KEYS_IN_A_LITERAL:
        return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]
    return _dict_maker(len(keys))(columns, *keys)


@functools.cache
def _dict_maker(width: int) -> Callable[..., list[Any]]:
    """A dict literal is three times as fast as `dict(zip(...))`. Only the width shapes this code, never the data."""
    keys, values = [f"k{i}" for i in range(width)], [f"v{i}" for i in range(width)]
    literal = ", ".join(f"{key}: {value}" for key, value in zip(keys, values, strict=True))
    maker: Callable[..., list[Any]] = eval(
        f"lambda columns, {', '.join(keys)}: [{{{literal}}} for {', '.join(values)}, in zip(*columns)]"
    )
    return maker
