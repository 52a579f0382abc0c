"""Arrow to Python values, a column at a time."""

import functools
import json
import operator
import pathlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import given, kinds, serialized, surrogates
from snapshot._format.images import decode_image
from snapshot._format.rowtype import same_schema
from snapshot._format.tensors import TensorType
from snapshot._format.tuples import tuple_builder
from snapshot.errors import CorruptError, SnapshotError

_MOST_KEYS_IN_A_LITERAL = 64
_PART_BYTES, _LEAST_PART_ROWS = 256 << 10, 64
_LONG_LIST = 32
_NANOSECOND_TIME = pa.time64("ns")


Decoder = Callable[[Any], list[Any]]


def decode_rows(batch: pa.RecordBatch) -> list[Any]:
    return _checked(_rows_decoder(_Key(batch.schema)), batch)


def decode_in_parts(batch: pa.RecordBatch) -> Iterator[list[Any]]:
    """For a loop. The more lists and dicts are alive at once, the more often the garbage collector walks them."""
    has_lists = _has_lists(_Key(batch.schema))
    parts = max(round(batch.get_total_buffer_size() / _PART_BYTES), 1) if has_lists else 1
    step = max(-(-len(batch) // parts), _LEAST_PART_ROWS)
    for start in range(0, len(batch), step):
        yield decode_rows(batch.slice(start, step) if parts > 1 else batch)


def decode_column(column: pa.Array, field: pa.Field) -> list[Any]:
    return _checked(_decoder(field), column)


def _checked(decode: Decoder, values: Any) -> list[Any]:
    """Whatever was encoded decodes. By now the values may be from many chunks, so none can be named."""
    try:
        return decode(values)
    except (SnapshotError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise CorruptError(f"A stored value is damaged: {error!r}. `snapshot verify` names its file.") from error


def _from_json(column: pa.Array) -> list[Any]:
    values: list[Any] = json.loads(f"[{','.join(column.to_pylist())}]")
    if len(values) != len(column):
        raise ValueError("a cell of JSON is not one value")
    return values


class _Key:
    """Arrow's own hash of a schema is slow, and its equality leaves out the marks."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema

    def __hash__(self) -> int:
        return len(self.schema)

    def __eq__(self, other: Any) -> bool:
        return same_schema(self.schema, other.schema)


@functools.lru_cache(16)
def _rows_decoder(key: _Key) -> Decoder:
    """Looking at a schema takes longer than decoding a block of large rows, so it is done once."""
    schema = key.schema
    if given.index_in(schema) is not None:
        return lambda batch: decode_rows(given.detach(batch)[0])
    if kinds.kind_of(schema) == kinds.VALUE:
        decode = _decoder(schema.field(0))
        return lambda batch: decode(batch.column(0))
    records = _records_decoder(kinds.root_field(schema))
    return lambda batch: records(batch.columns, batch.num_rows)


@functools.lru_cache(16)
def _has_lists(key: _Key) -> bool:
    fields = (field for _, field in kinds.walk(kinds.root_field(key.schema)))
    return any(kinds.is_list(field.type) and not kinds.kind_of(field) for field in fields)


def _decoder(field: pa.Field) -> Decoder:
    type_, kind = field.type, kinds.kind_of(field)
    if tensor := TensorType.of(field):
        return _skipping_nulls(tensor.arrays)
    if kind == kinds.JSON:
        return _skipping_nulls(_from_json)
    if kind == kinds.MIXED:
        return _skipping_nulls(lambda column: list(map(serialized.from_mixed, column.to_pylist())))
    if kind == kinds.PATH:
        return _skipping_nulls(lambda column: list(map(pathlib.Path, column.to_pylist())))
    if kinds.has(field, kinds.ESCAPED):
        return _skipping_nulls(lambda column: list(map(surrogates.unescape, column.to_pylist())))
    if kinds.has(field, kinds.NUMPY):
        return _skipping_nulls(lambda column: list(kinds.as_numpy(column)))
    if kinds.has(field, kinds.INTS):
        return _skipping_nulls(
            lambda column: [int(x) if x.is_integer() else x for x in kinds.as_numpy(column).tolist()]
        )
    if kind == kinds.IMAGE:
        return _skipping_nulls(lambda column: list(map(decode_image, column.to_pylist())))
    if pa.types.is_integer(type_) or pa.types.is_floating(type_):
        return _skipping_nulls(lambda column: kinds.as_numpy(column).tolist())
    if kinds.is_record(field):
        records = _records_decoder(field)
        return _blanking_nulls(lambda column: records(column.flatten(), len(column)))
    if kinds.is_list(type_):
        item = type_.value_field
        are_numbers = (pa.types.is_integer(item.type) or pa.types.is_floating(item.type)) and not item.metadata
        return _blanking_nulls(functools.partial(_lists, _decoder(item), are_numbers))
    return _by_arrow


def _skipping_nulls(decode: Decoder) -> Decoder:
    def decode_any(column: pa.Array) -> list[Any]:
        if column.null_count == len(column):
            return [None] * len(column)
        if not column.null_count:
            return decode(column)
        present = iter(decode(column.drop_null()))
        return [next(present) if valid else None for valid in kinds.as_numpy(column.is_valid()).tolist()]

    return decode_any


def _blanking_nulls(decode: Decoder) -> Decoder:
    def decode_any(column: pa.Array) -> list[Any]:
        if column.null_count == len(column):
            return [None] * len(column)
        values = decode(column)
        if column.null_count:
            for index in np.flatnonzero(kinds.as_numpy(column.is_null())).tolist():
                values[index] = None
        return values

    return decode_any


def _lists(decode_items: Decoder, are_numbers: bool, column: pa.Array) -> list[Any]:
    flat, ends = kinds.list_items(column), np.cumsum(kinds.list_lengths(column)).tolist()
    if are_numbers and len(flat) >= _LONG_LIST * len(ends) and not flat.null_count:
        values = kinds.as_numpy(flat)  # with no list of them all, which would touch each value twice more
        return [values[start:end].tolist() for start, end in zip([0, *ends], ends, strict=False)]
    items = decode_items(flat)
    return [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _by_arrow(column: pa.Array) -> list[Any]:
    try:
        if column.type != _NANOSECOND_TIME:  # Arrow would cut its nanoseconds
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


def _records_decoder(field: pa.Field) -> Callable[[list[pa.Array], int], list[Any]]:
    """From a column for each key or member, and the number of rows."""
    keys, decoders = field.type.names, list(map(_decoder, field.type))
    optional = [kinds.has(child, kinds.ABSENT) for child in field.type]
    is_tuple, build = kinds.kind_of(field) == kinds.TUPLE, tuple_builder(field)

    def decode(arrays: list[pa.Array], count: int) -> list[Any]:
        columns = list(map(operator.call, decoders, arrays))
        if is_tuple:
            rows = zip(*columns, strict=True) if keys else [()] * count
            return list(rows if build is tuple else map(build, rows))
        if not any(optional):
            return _dicts(keys, columns, count)
        dicts: list[dict[str, Any]] = [{} for _ in range(count)]
        for key, values, array, may_lack in zip(keys, columns, arrays, optional, strict=True):
            for index in np.flatnonzero(kinds.as_numpy(array.is_valid())).tolist() if may_lack else range(count):
                dicts[index][key] = values[index]
        return dicts

    return decode


def _dicts(keys: list[str], columns: list[list[Any]], count: int) -> list[Any]:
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
