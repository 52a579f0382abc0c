"""Captured rows to Arrow, a column at a time.

Arrow's own inference drops late keys and coerces unlike values, so each column's type is settled here first.
"""

import array
import contextlib
import datetime
import decimal
import functools
import itertools
import operator
import pathlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import given, kinds, packed, serialized, surrogates, tensors
from snapshot._format.capture import Unstorable
from snapshot._format.conflict import Conflict
from snapshot._format.conform import conform, with_nulls
from snapshot._format.decode import decode_column
from snapshot._format.facts import EXACT, GIVEN_INT, GIVEN_NONE, NESTED, facts_of, is_nested
from snapshot._format.images import EncodedImage
from snapshot._format.kinds import FieldPath
from snapshot._format.packed import PACKED, PackedList, unpacked
from snapshot._format.rules import AS_THEY_ARE, Rules
from snapshot._format.tuples import ListRecord, field_names
from snapshot._format.widen import Seen, join

Column = tuple[pa.Array, pa.Field]

_NONE = type(None)
_MANY_KEYS = 64
_ARROW_TIME_UNITS = [(unit, 1) for unit in ("s", "ms", "us", "ns")]
_CONVERT = "Convert it to numbers, text, bytes, lists, dicts or arrays first."
_PATH = type(pathlib.Path())


def encode_rows(rows: list[Any], rules: Rules = AS_THEY_ARE) -> pa.RecordBatch:
    """Raises `Conflict` for rows that fit no one type."""
    encoder = Encoder(rules)
    return encoder.batch(*encoder.column(rows, ()))


class Encoder:
    """Encodes the columns of one batch, and notes what they do not show of the values as given."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._notes: given.Notes = {}

    def batch(self, root: pa.Array, field: pa.Field) -> pa.RecordBatch:
        batch = kinds.batch_of(root, kinds.schema_of(field, root.null_count > 0))
        return given.attach(batch, self._notes) if self._rules.keeps_notes else batch

    def _as_given(self, nested: bool) -> bool:
        """Whether keys, ints and unlike values are kept. A declared schema says for itself what becomes of them."""
        return self._rules.exact or (nested and self._rules.schema is None)

    def check(self, types: set[type], path: FieldPath) -> None:
        """For values that were not captured."""

    def lengths(self, values: list[Any]) -> np.ndarray[Any, Any]:
        """Of texts, bytes or lists, before they are joined."""
        return kinds.lengths_of(values)

    def column(self, values: list[Any], path: FieldPath) -> Column:
        rules = self._rules
        serialize = path in rules.serialized
        if not serialize and (packed_values := packed.pack(values)):
            return number_column(packed.values_of(packed_values), path)
        types = types_of(values)
        self.check(types, path)
        if Unstorable in types and rules.stores:
            values = [serialized.substitute(value, rules.exact) for value in values]
            types = types_of(values)
        if types <= {_NONE}:
            return _plain(pa.nulls(len(values)), path)
        if _NONE in types:
            present = _mask(map(operator.is_not, values, itertools.repeat(None)))
            column, field = self.column(list(itertools.compress(values, present.tolist())), path)
            return with_nulls(column, present), field
        if serialize and (whole := self._serialized(values, path, mixed=rules.serialized[path] == kinds.MIXED)):
            return whole
        if types <= {list, *PACKED} or (not rules.stores and types <= {list, ListRecord, *PACKED}):
            types = {list if PACKED.isdisjoint(types) else PackedList}
        elif not rules.exact and all(issubclass(kind, tuple) for kind in types):
            types = {tuple}
        try:
            return self._alike(values, types.pop(), path) if len(types) == 1 else self._groups(values, type, path)
        except Conflict as conflict:
            keeps = self._as_given(is_nested(path))
            if (rules.lenient or keeps) and conflict.path == path and (whole := self._serialized(values, path, keeps)):
                return whole
            raise

    def _serialized(self, values: list[Any], path: FieldPath, mixed: bool = False) -> Column | None:
        """Each value whole, as JSON if that holds them. Otherwise None, unless they may be mixed."""
        rules = self._rules
        plain = [serialized.simplified(value, rules.stores, rules.exact) for value in values]
        is_json = all(serialized.is_json(value, rules.exact) for value in plain)
        if not (is_json or mixed or rules.exact):
            return None
        kind = kinds.JSON if is_json else kinds.MIXED
        try:
            return _plain(serialized.column(plain, kind), path, kind)
        except (TypeError, OverflowError) as error:
            raise Conflict(path, f"holds a value that cannot be stored ({error})", _CONVERT) from error

    def _alike(self, values: list[Any], kind: type, path: FieldPath) -> Column:
        try:
            if kind is str:
                return self._texts(values, path)
            if kind is bytes or kind is EncodedImage:
                column = kinds.strings(values, pa.binary(), self.lengths(values))
                return _plain(column, path, None if kind is bytes else kinds.IMAGE)
            if kind is float or kind is bool:
                return number_column(np.fromiter(values, kind, len(values)), path)
            if kind is int:
                return _plain(_integers(values, path), path)
            if kind is dict:
                return self._dicts(values, path)
            if kind is list or kind is PackedList:
                return self._lists(values, kind is PackedList, path)
            if issubclass(kind, tuple | ListRecord):
                return self._tuples(values, path)
            if kind is Unstorable:
                raise Conflict(path, f"holds {values[0].what}, which cannot be stored", _CONVERT)
            if issubclass(kind, np.ndarray | np.generic):
                return self._numpy(values, path)
            if issubclass(kind, uuid.UUID):
                storage = pa.array([value.bytes for value in values], pa.binary(16))
                return _plain(pa.ExtensionArray.from_storage(pa.uuid(), storage), path)
            if issubclass(kind, pathlib.PurePath):
                if kind is not _PATH:
                    raise TypeError("it is not a Path")
                return _plain(kinds.strings(list(map(str, values)), pa.string()), path, kinds.PATH)
            column, field = _plain(pa.array(values), path) if kind is decimal.Decimal else self._times(values, path)
            if self._rules.exact and decode_column(column, field) != values:  # such as an hour that the clocks skipped
                raise TypeError("Arrow would change it")
            return column, field
        except (pa.ArrowException, UnicodeError, OverflowError, TypeError) as error:
            raise Conflict(path, f"holds a {kind.__name__} that cannot be stored ({error})", _CONVERT) from error

    def _texts(self, values: list[str], path: FieldPath) -> Column:
        try:
            return _plain(kinds.strings(values, pa.string(), self.lengths(values)), path)
        except UnicodeEncodeError:
            if not self._rules.escapes_surrogates:
                raise
        column, field = _plain(kinds.strings(list(map(surrogates.escape, values)), pa.string()), path)
        return column, kinds.with_mark(field, kinds.ESCAPED)

    def _dicts(self, values: list[dict[str, Any]], path: FieldPath) -> Column:
        keys, columns, as_given = list(values[0]), None, self._as_given(nested=bool(path))
        if sum(map(len, values)) == len(keys) * len(values):  # then any with another key lacks one of these
            with contextlib.suppress(KeyError):
                columns = _transposed(values, keys)
        if columns is None:
            keys = list(dict.fromkeys(itertools.chain.from_iterable(values)))
            if kinds.is_used_as_map(len(keys), path) and (whole := self._serialized(values, path, as_given)):
                return whole
        looks_like_a_list = path and as_given and not self._rules.exact and kinds.ITEM in keys  # to a field's path
        if looks_like_a_list and (whole := self._serialized(values, path, mixed=True)):
            return whole
        for key in keys:
            if not isinstance(key, str):
                if self._rules.stores and (whole := self._serialized(values, path, mixed=True)):
                    return whole
                raise Conflict(path, f"has the key {key!r}, which is not text", "Convert the keys with str().")
        if len(keys) > kinds.MAX_KEYS:
            raise Conflict(path, f"has more than {kinds.MAX_KEYS} keys", "Store them as a list of pairs.")
        if columns is not None:
            encoded = [self.column(column, (*path, key)) for key, column in zip(keys, columns, strict=True)]
            return record_column(keys, encoded, len(values), path)
        encoded = [
            self._key(*members, (*path, key), as_given)
            for key, members in zip(keys, _members(values, keys), strict=True)
        ]
        column, field = record_column(keys, encoded, len(values), path)
        return column, field if as_given else kinds.with_mark(field, kinds.SPARSE)

    def _key(self, values: list[Any], present: np.ndarray[Any, Any], path: FieldPath, as_given: bool) -> Column:
        """One key of dicts that differ in their keys: its values, and which of the dicts have it."""
        column, field = self.column(values, path)
        has_none = column.null_count > 0
        if as_given and len(values) < len(present):
            if has_none:  # null is for the dicts that lack it
                whole = self._serialized(values, path, mixed=True)
                assert whole
                column, field = whole
            return with_nulls(column, present), kinds.with_mark(field, kinds.ABSENT)
        column = with_nulls(column, present)
        if has_none and self._rules.keeps_notes and not as_given:
            self._notes[path, GIVEN_NONE] = present & kinds.as_numpy(column.is_null())
        return column, field

    def _tuples(self, values: list[Any], path: FieldPath) -> Column:
        if len(set(map(len, values))) > 1:
            return self._groups(values, len, path)
        keys = list(map(str, range(len(values[0]))))
        columns = zip(keys, zip(*values, strict=True), strict=True)
        encoded = [self.column(list(members), (*path, key)) for key, members in columns]
        names = field_names(values[0]) if len(types_of(values)) == 1 else None
        column, field = record_column(keys, encoded, len(values), path, names)
        field = kinds.with_mark(field, kinds.KIND, kinds.TUPLE)
        return column, kinds.with_mark(field, kinds.AS_LIST) if type(values[0]) is ListRecord else field

    def _lists(self, values: list[Any], are_packed: bool, path: FieldPath) -> Column:
        inner = (*path, kinds.ITEM)
        if are_packed:
            if inner not in self._rules.serialized and (found := packed.joined(values)):
                return list_column(found[1], number_column(found[0], inner), path)
            values = [unpacked(value) if type(value) in PACKED else value for value in values]
        lengths = self.lengths(values)
        if inner not in self._rules.serialized and (ints := _ints_in(values)):
            return list_column(lengths, number_column(packed.joined_ints([ints])[0], inner), path)
        return list_column(lengths, self.column(functools.reduce(operator.iadd, values, []), inner), path)

    def _numpy(self, values: list[Any], path: FieldPath) -> Column:
        dtype_of = operator.attrgetter("dtype")
        if len(set(map(dtype_of, values))) > 1:
            return self._groups(values, dtype_of, path)
        if not isinstance(values[0], np.generic):
            column, type_ = tensors.encode_arrays(values)
        elif self._rules.exact and values[0].dtype.kind in "mM":
            column, type_ = tensors.encode_stacked(np.array(values))
        else:
            column, field = encode_stacked(np.array(values), path)
            is_plain = kinds.kind_of(field) is None
            return column, kinds.with_mark(field, kinds.NUMPY) if self._rules.exact and is_plain else field
        return column, type_.field(_plain(column, path)[1].name)

    def _times(self, values: list[Any], path: FieldPath) -> Column:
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
            return self._groups(values, lambda value: str(value.tzinfo), path)
        return _plain(pa.array(values, pa.timestamp(unit, pa.array([first]).type.tz)), path)

    def _groups(self, values: list[Any], group_of: Callable[[Any], Any], path: FieldPath) -> Column:
        """Encode each group of like values alone, and join them under the rules by which chunks are joined."""
        exact = self._rules.exact
        groups: dict[Any, list[int]] = {}
        for index, value in enumerate(values):
            group = group_of(value)
            groups.setdefault(list if group in PACKED else group, []).append(index)
        parts = [self.column([values[i] for i in indices], path) for indices in groups.values()]
        rule = [EXACT] if exact else [NESTED] * self._as_given(nested=True)
        seen = [Seen(f, frozenset([*facts_of(c, f, path, exact), *rule])) for c, f in parts]
        joined, facts = functools.reduce(lambda a, b: join(a, b, path, self._rules.lenient), seen)
        if kinds.kind_of(joined) in kinds.SERIALIZED:
            if whole := self._serialized(values, path, mixed=kinds.kind_of(joined) == kinds.MIXED):
                return whole
            raise Conflict(path, "holds values that fit no one type")
        if (path, GIVEN_INT) in facts:
            self._notes[path, GIVEN_INT] = _mask(isinstance(value, int | np.integer) for value in values)
        column = pa.concat_arrays([conform(column, field, joined) for column, field in parts])
        return column.take(kinds.numbers(np.argsort(np.concatenate(list(groups.values()))))), joined


def _ints_in(lists: list[list[Any]]) -> bytes | None:
    first = next(filter(None, lists), None)
    return packed.pack_ints(tuple(lists)) if first and type(first[0]) is int and packed.pack(first) else None


def _transposed(dicts: list[dict[str, Any]], keys: list[str]) -> list[list[Any]]:
    if len(keys) > _MANY_KEYS and all(map(keys.__eq__, map(list, dicts))):  # a lookup in a large dict misses the cache
        values = functools.reduce(operator.iadd, map(dict.values, dicts), list[Any]())
        return [values[number :: len(keys)] for number in range(len(keys))]
    return [[each[key] for each in dicts] for key in keys]


def _members(dicts: list[dict[str, Any]], keys: list[str]) -> Iterator[tuple[list[Any], np.ndarray[Any, Any]]]:
    """Each key's values, and which dicts have it. A key that a dict lacks costs no step in Python."""
    found: dict[str, tuple[list[Any], list[int]]] = {key: ([], []) for key in keys}
    for number, each in enumerate(dicts):
        for key, value in each.items():
            values, numbers = found[key]
            values.append(value)
            numbers.append(number)
    for values, numbers in found.values():
        present = np.zeros(len(dicts), bool)
        present[numbers] = True
        yield values, present


def _mask(flags: Iterable[bool]) -> np.ndarray[Any, Any]:
    return np.fromiter(flags, bool)


def types_of(values: list[Any]) -> set[type]:
    """Counting is quicker than hashing, and most columns have one type."""
    if values and operator.countOf(map(type, values), type(values[0])) == len(values):
        return {type(values[0])}
    return set(map(type, values))


def _plain(column: pa.Array, path: FieldPath, kind: bytes | None = None) -> Column:
    name = "item" if not path or path[-1] == kinds.ITEM else path[-1]
    return column, kinds.marked(name, column.type, kind) if kind else pa.field(name, column.type)


def number_column(values: np.ndarray[Any, Any], path: FieldPath) -> Column:
    return _plain(kinds.numbers(values), path)


def list_column(lengths: np.ndarray[Any, Any], items: Column, path: FieldPath) -> Column:
    return _plain(kinds.lists(lengths, items[0], pa.list_(items[1])), path)


def _integers(values: list[int], path: FieldPath) -> pa.Array:
    for code in "qQ":
        try:
            return kinds.numbers(np.frombuffer(array.array(code, values), np.int64 if code == "q" else np.uint64))
        except OverflowError:
            continue
    low, high = (f"{decimal.Decimal(value):.21g}" for value in (min(values), max(values)))  # `str` refuses huge ones
    raise Conflict(path, f"holds integers from {low} to {high}, which fit neither int64 nor uint64")


def record_column(
    keys: list[str], encoded: list[Column], count: int, path: FieldPath, names: tuple[str, ...] | None = None
) -> Column:
    fields = [field.with_name(key) for key, (_, field) in zip(keys, encoded, strict=True)]
    children = [child for child, _ in encoded]
    return _plain(kinds.structs(children, kinds.with_tuple_names(fields, names), count, None), path)


def encode_stacked(stacked: tensors.Array, path: FieldPath) -> Column:
    """The column whose rows lie along an array's first axis. It may share the array's memory."""
    dtype = stacked.dtype
    if stacked.ndim == 1 and dtype.kind in "biuf" and not dtype.name.startswith("float8"):
        return number_column(np.ascontiguousarray(stacked), path)
    if stacked.ndim == 1 and dtype.kind in "mM" and np.datetime_data(dtype) in _ARROW_TIME_UNITS:
        return _plain(pa.array(stacked), path)
    column, type_ = tensors.encode_stacked(stacked)
    return column, type_.field(_plain(column, path)[1].name)
