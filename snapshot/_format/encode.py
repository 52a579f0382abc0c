"""Captured rows to Arrow, a column at a time.

Arrow's own inference drops late keys and coerces unlike values, so each column's type is settled here first.
"""

import array
import datetime
import decimal
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds, packed, tensors
from snapshot._format.capture import Unstorable
from snapshot._format.conform import conform, with_nulls
from snapshot._format.images import EncodedImage
from snapshot._format.kinds import FieldPath
from snapshot._format.packed import PACKED, unpacked
from snapshot._format.rowtype import Conflict, Widener, facts_of

Column = tuple[pa.Array, pa.Field]

_NONE = type(None)
_ARROW_TIME_UNITS = [(unit, 1) for unit in ("s", "ms", "us", "ns")]
_JSON_TYPES = frozenset({_NONE, bool, int, float, str, *PACKED})


def encode_rows(rows: list[Any], lenient: bool = False) -> pa.RecordBatch:
    """Raises `Conflict` for rows that fit no one type. If `lenient`, unlike JSON values are kept as JSON text."""
    column, field = encode_column(rows, (), lenient)
    return kinds.batch_of(column, kinds.schema_of(field, column.null_count > 0))


def encode_column(values: list[Any], path: FieldPath, lenient: bool) -> Column:
    if (packed_values := packed.pack(values)) and (found := packed.joined([packed_values])):
        return _plain(kinds.numbers(found[0]), path)
    types = _types_of(values)
    if types <= {_NONE}:
        return _plain(pa.nulls(len(values)), path)
    if _NONE in types:
        present = np.fromiter(map(operator.is_not, values, itertools.repeat(None)), bool, len(values))
        column, field = encode_column(list(itertools.compress(values, present.tolist())), path, lenient)
        return with_nulls(column, present), field
    if types <= {list, *PACKED}:
        types = {list}
    try:
        if len(types) == 1:
            return _encode_alike(values, types.pop(), path, lenient)
        return _encode_groups(values, type, path, lenient)
    except Conflict as conflict:
        if lenient and conflict.path == path and all(map(_is_json, values)):
            return _as_json(values, path)
        raise


def _types_of(values: list[Any]) -> set[type]:
    """Counting is quicker than hashing, and most columns have one type."""
    if values and operator.countOf(map(type, values), type(values[0])) == len(values):
        return {type(values[0])}
    return set(map(type, values))


def _plain(column: pa.Array, path: FieldPath, kind: bytes | None = None) -> Column:
    name = "item" if not path or path[-1] == kinds.ITEM else path[-1]
    return column, kinds.marked(name, column.type, kind) if kind else pa.field(name, column.type)


def _as_json(values: list[Any], path: FieldPath) -> Column:
    return _plain(kinds.json_texts(unpacked(values)), path, kinds.JSON)


def _is_json(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str for key in value) and all(map(_is_json, value.values()))
    return all(map(_is_json, value)) if isinstance(value, list) else type(value) in _JSON_TYPES


def _encode_alike(values: list[Any], kind: type, path: FieldPath, lenient: bool) -> Column:
    try:
        if kind is str or kind is bytes:
            return _plain(_strings(values, path), path)
        if kind is float or kind is bool:
            return _plain(kinds.numbers(np.fromiter(values, kind, len(values))), path)
        if kind is int:
            return _plain(_integers(values, path), path)
        if kind is dict:
            return _dicts(values, path, lenient)
        if kind is list:
            return _lists(values, path, lenient)
        if kind is tuple:
            return _tuples(values, path, lenient)
        if kind is EncodedImage:
            return _plain(_strings(values, path), path, kinds.IMAGE)
        if kind is Unstorable:
            raise Conflict(path, f"holds {values[0].what}, which cannot be stored", _CONVERT)
        if issubclass(kind, np.ndarray | np.generic):
            return _numpy(values, path, lenient)
        if kind is decimal.Decimal:
            return _plain(pa.array(values), path)
        return _times(values, path, lenient)
    except (pa.ArrowException, UnicodeError, OverflowError, TypeError) as error:
        raise Conflict(path, f"holds a {kind.__name__} that cannot be stored ({error})", _CONVERT) from error


_CONVERT = "Convert it to numbers, text, bytes, lists, dicts or arrays first."


def _strings(values: list[Any], path: FieldPath) -> pa.Array:
    """Built from buffers, which is quicker than `pa.array`, and does not import pandas as that does."""
    is_text = type(values[0]) is str
    text = "".join(values) if is_text else None
    if text is not None and text.isascii():
        data = text.encode()
    else:
        values = list(map(str.encode, values)) if is_text else values
        data = b"".join(values)
    if len(data) >= 2**31:
        raise Conflict(path, "holds more than 2 GiB", "Cut it into several rows.")
    offsets = kinds.offsets_of(np.fromiter(map(len, values), np.int32, len(values)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string() if is_text else pa.binary(), len(values), buffers)


def _integers(values: list[int], path: FieldPath) -> pa.Array:
    for code in "qQ":
        try:
            return kinds.numbers(np.frombuffer(array.array(code, values), np.int64 if code == "q" else np.uint64))
        except OverflowError:
            continue
    raise Conflict(path, f"holds integers from {min(values)} to {max(values)}, which fit neither int64 nor uint64")


def _dicts(values: list[dict[str, Any]], path: FieldPath, lenient: bool) -> Column:
    keys, sparse = list(values[0]), False
    try:
        if sum(map(len, values)) != len(keys) * len(values):  # otherwise, any with more means one with fewer
            raise KeyError
        columns = [list(map(operator.itemgetter(key), values)) for key in keys]
    except KeyError:
        keys, sparse = list(dict.fromkeys(itertools.chain.from_iterable(values))), True
        if kinds.is_used_as_map(len(keys), path) and all(map(_is_json, values)):
            return _as_json(values, path)
        columns = [[value.get(key) for value in values] for key in keys] if len(keys) <= kinds.MAX_KEYS else []
    if len(keys) > kinds.MAX_KEYS:
        raise Conflict(path, f"has more than {kinds.MAX_KEYS} keys", "Store them as a list of pairs.")
    for key in keys:
        if not isinstance(key, str):
            raise Conflict(path, f"has the key {key!r}, which is not text", "Convert the keys with str().")
    return _record(keys, columns, len(values), path, lenient, {kinds.SPARSE: b"1"} if sparse else None)


def _tuples(values: list[tuple[Any, ...]], path: FieldPath, lenient: bool) -> Column:
    if len(set(map(len, values))) > 1:
        return _encode_groups(values, len, path, lenient)
    columns = [list(column) for column in zip(*values, strict=True)]
    return _record(list(map(str, range(len(columns)))), columns, len(values), path, lenient, {kinds.KIND: kinds.TUPLE})


def _record(
    keys: list[str], columns: list[list[Any]], count: int, path: FieldPath, lenient: bool, marks: Any
) -> Column:
    encoded = [encode_column(column, (*path, key), lenient) for key, column in zip(keys, columns, strict=True)]
    fields = [field.with_name(key) for key, (_, field) in zip(keys, encoded, strict=True)]
    column, field = _plain(kinds.structs([child for child, _ in encoded], fields, count, None), path)
    return column, field.with_metadata(marks) if marks else field


def _lists(values: list[Any], path: FieldPath, lenient: bool) -> Column:
    inner = (*path, kinds.ITEM)
    if found := packed.joined(values):
        (items, field), lengths = _plain(kinds.numbers(found[0]), inner), found[1]
    else:
        plain = [unpacked(value) if type(value) in PACKED else value for value in values]
        items, field = encode_column(functools.reduce(operator.iadd, plain, []), inner, lenient)
        lengths = np.fromiter(map(len, plain), np.int64, len(plain))
    return _plain(kinds.lists(lengths, items, pa.list_(field)), path)


def _numpy(values: list[Any], path: FieldPath, lenient: bool) -> Column:
    dtype_of = operator.attrgetter("dtype")
    if len(set(map(dtype_of, values))) > 1:
        return _encode_groups(values, dtype_of, path, lenient)
    if isinstance(values[0], np.generic):
        return encode_stacked(np.array(values), path)
    column, type_ = tensors.encode_arrays(values)
    return column, type_.field(_plain(column, path)[1].name)


def encode_stacked(stacked: tensors.Array, path: FieldPath) -> Column:
    """The column whose rows lie along an array's first axis. It may share the array's memory."""
    dtype = stacked.dtype
    if stacked.ndim == 1 and dtype.kind in "biuf" and not dtype.name.startswith("float8"):
        return _plain(kinds.numbers(np.ascontiguousarray(stacked)), path)
    if stacked.ndim == 1 and dtype.kind in "mM" and np.datetime_data(dtype) in _ARROW_TIME_UNITS:
        return _plain(pa.array(stacked), path)
    column, type_ = tensors.encode_stacked(stacked)
    return column, type_.field(_plain(column, path)[1].name)


def _times(values: list[Any], path: FieldPath, lenient: bool) -> Column:
    first = values[0]
    # pandas' subclasses carry nanoseconds.
    unit = "ns" if any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in values) else "us"
    if isinstance(first, datetime.timedelta):
        return _plain(pa.array(values, pa.duration(unit)), path)
    if isinstance(first, datetime.time):
        if any(value.tzinfo is not None for value in values):
            raise Conflict(path, "holds a time of day with a time zone, which cannot be stored", "Use a datetime.")
        return _plain(pa.array(values, pa.time64("us")), path)
    if not isinstance(first, datetime.datetime):
        return _plain(pa.array(values, pa.date32()), path)
    zones = [str(value.tzinfo) for value in values]
    if len(set(zones)) > 1:
        return _encode_groups(values, lambda value: str(value.tzinfo), path, lenient)
    return _plain(pa.array(values, pa.timestamp(unit, pa.array([first]).type.tz)), path)


def _encode_groups(values: list[Any], group_of: Callable[[Any], Any], path: FieldPath, lenient: bool) -> Column:
    """Encode each group of like values alone, and join them under the rules by which chunks are joined."""
    groups: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        groups.setdefault(group_of(value), []).append(index)
    parts = [encode_column([values[i] for i in indices], path, lenient) for indices in groups.values()]
    widener = Widener({fact for column, field in parts for fact in facts_of(column, field, path)}, lenient)
    joined = functools.reduce(lambda a, b: widener.widen(a, b, path), [field for _, field in parts])
    if kinds.kind_of(joined) == kinds.JSON:
        return _as_json(values, path)
    column = pa.concat_arrays([conform(column, field, joined) for column, field in parts])
    return column.take(np.argsort(np.concatenate(list(groups.values())))), joined
