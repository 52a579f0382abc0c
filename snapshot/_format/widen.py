"""The rules by which two types join into one that holds the values of both."""

import dataclasses
from collections.abc import Set
from typing import NamedTuple

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conflict import Conflict, describe
from snapshot._format.facts import (
    EMPTY,
    EXACT,
    GIVEN_INT,
    GIVEN_NONE,
    NEGATIVE,
    NESTED,
    NULL,
    PAST_FLOAT,
    PAST_INT64,
    PAST_NANOSECONDS,
    UNITS,
    WHOLE_FLOAT,
    Fact,
    assuming,
    empty_paths,
    is_nested,
    paths_with_values,
)
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType, common_dtype


class Seen(NamedTuple):
    field: pa.Field
    facts: frozenset[Fact]


def join(old: Seen, new: Seen, path: FieldPath, lenient: bool, dtypes: bool = False) -> Seen:
    sides: list[Set[Fact]] = [old.facts, new.facts]
    alike = old.field.equals(new.field, check_metadata=True)
    # Rows copied from an exact snapshot bring its marks, but not its facts.
    if any(EXACT in facts for facts in sides) or (not alike and any(_is_exact(side, path) for side in (old, new))):
        sides = [assuming(EXACT, side.field, path, side.facts) for side in (old, new)]
    elif any(NESTED in facts for facts in sides):
        sides = [assuming(NESTED, side.field, path, side.facts) for side in (old, new)]
    widener = Widener({*sides[0], *sides[1]}, lenient, empty_paths(old.facts), empty_paths(new.facts), dtypes)
    field = widener.widen(old.field, new.field, path)
    if widener.old_empty or widener.new_empty:
        for side in (old, new):
            widener.facts -= {(at, EMPTY) for at in paths_with_values(side.field, path, side.facts)}
    return Seen(field, frozenset(widener.facts))


def _is_exact(side: Seen, path: FieldPath) -> bool:
    """Whether it has a mark that only `exact` can have given it."""
    return any(
        kinds.is_exact(inner)
        and (NESTED not in side.facts or not is_nested(at) or kinds.has(inner, kinds.NUMPY) or _is_path(inner))
        for at, inner in kinds.walk(side.field, path)
    )


def _is_path(field: pa.Field) -> bool:
    return kinds.kind_of(field) == kinds.PATH


def _holds_json(field: pa.Field, exact: bool) -> bool:
    type_, kind = field.type, kinds.kind_of(field)
    if kind:
        return kind == kinds.JSON
    if exact and (kinds.has(field, kinds.NUMPY) or kinds.has(field, kinds.ESCAPED)):
        return False
    if pa.types.is_struct(type_):
        return all(_holds_json(child, exact) for child in type_)
    if kinds.is_list(type_):
        return _holds_json(type_.value_field, exact)
    plain = (pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, kinds.is_text)
    return any(is_plain(type_) for is_plain in plain)


def _has_known_values(type_: pa.DataType) -> bool:
    """Another library's extension type may give any object."""
    if isinstance(type_, pa.BaseExtensionType):
        return isinstance(type_, pa.UuidType | pa.JsonType | pa.FixedShapeTensorType | pa.Bool8Type)
    return all(_has_known_values(type_.field(index).type) for index in range(type_.num_fields))


def _is_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view()) or isinstance(type_, pa.FixedSizeBinaryType)


def _is_1d(tensor: TensorType) -> bool:
    return tensor.flat or len(tensor.shape or ()) == 1


@dataclasses.dataclass
class Widener:
    """Joins two fields, given the facts about both. It adds the facts that joining brings about."""

    facts: set[Fact]
    lenient: bool
    old_empty: Set[FieldPath] = frozenset()
    new_empty: Set[FieldPath] = frozenset()
    dtypes: bool = False  # arrays may change their dtype

    @property
    def _exact(self) -> bool:
        return EXACT in self.facts

    def _as_given(self, nested: bool) -> bool:
        return self._exact or (nested and NESTED in self.facts)

    def widen(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field:
        if old.equals(new, check_metadata=True):
            return old
        if pa.types.is_null(old.type) or pa.types.is_null(new.type):
            return (old if pa.types.is_null(new.type) else new).with_name(old.name).with_nullable(True)
        if path in self.old_empty or path in self.new_empty:  # a column without values has no type to insist on
            alike = pa.types.is_floating(old.type) == pa.types.is_floating(new.type)
            joined = self._join(old, new, path) if alike else None
            joined = joined or (old if path in self.new_empty else new.with_name(old.name))
        else:
            joined = self._join(old, new, path) or self._serialized([old, new], is_nested(path), self.lenient)
        if joined is None:
            raise Conflict(path, f"is {describe(new)}, but was {describe(old)} before{self._why(path)}")
        return joined.with_nullable(old.nullable or new.nullable)

    def _why(self, path: FieldPath) -> str:
        return ", and no number type holds all its values exactly" if (path, PAST_FLOAT) in self.facts else ""

    def _serialized(self, fields: list[pa.Field], nested: bool, lenient: bool = True) -> pa.Field | None:
        """A field that keeps each value whole, if these may become one."""
        held, name, as_given = set(map(kinds.kind_of, fields)), fields[0].name, self._as_given(nested)
        if (lenient or as_given or kinds.JSON in held) and all(_holds_json(f, self._exact) for f in fields):
            return kinds.marked(name, pa.string(), kinds.JSON)
        if (as_given or kinds.MIXED in held) and all(_has_known_values(field.type) for field in fields):
            return kinds.marked(name, pa.binary(), kinds.MIXED)
        return None

    def _join(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        if TensorType.of(old) or TensorType.of(new):
            return self._join_tensors(old, new, path)
        if kinds.kind_of(old) != kinds.kind_of(new):
            return None
        if kinds.is_record(old) and kinds.is_record(new):
            is_tuple = kinds.kind_of(old) == kinds.TUPLE
            return self._join_tuples(old, new, path) if is_tuple else self._join_dicts(old, new, path)
        if kinds.is_list(old.type) and kinds.is_list(new.type):
            item = self.widen(old.type.value_field, new.type.value_field, (*path, kinds.ITEM))
            if old.type == new.type and item.equals(old.type.value_field, check_metadata=True):
                return old
            large = pa.types.is_large_list(old.type) or pa.types.is_large_list(new.type)
            return old.with_type(pa.large_list(item) if large else pa.list_(item))
        return self._join_leaves(old, new, path)

    def _join_tensors(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        a, b = TensorType.of(old), TensorType.of(new)
        if a and b and a.dtype == b.dtype:
            tensor = None if self._exact and a.scalar != b.scalar else a.widen(b)
            return tensor.field(old.name) if tensor else None
        items = (*path, kinds.ITEM)
        for field, other, empty in [(new, old, self.new_empty), (old, new, self.old_empty)]:
            is_bare_list = kinds.is_list(field.type) and pa.types.is_null(field.type.value_type)
            if (items in empty or is_bare_list) and not self._exact and (joined := self._lend_type(other, field)):
                return joined.with_name(old.name)
        if a and b and self.dtypes and not self._exact and (dtype := common_dtype(a.dtype, b.dtype)) is not None:
            return self._join_tensors(a.with_dtype(dtype).field(old.name), b.with_dtype(dtype).field(old.name), path)
        return None

    def _lend_type(self, field: pa.Field, empty: pa.Field) -> pa.Field | None:
        """`empty` has arrays or lists without elements, such as `np.array([])`, whose dtype nobody chose."""
        tensor, untyped = TensorType.of(field), TensorType.of(empty)
        if untyped is None and (kinds.kind_of(empty) or not kinds.is_list(empty.type)):
            return None
        if tensor:
            untyped = (untyped or TensorType(tensor.dtype, (0,))).with_dtype(tensor.dtype)
            widened = tensor.widen(untyped)
            return widened.field(field.name) if widened else None
        if untyped and _is_1d(untyped) and kinds.is_list(field.type) and not kinds.kind_of(field):
            if pa.types.is_null(field.type.value_type):  # both are empty, and the array knows more
                return self._lend_type(empty, field)
            return field if pa.types.is_large_list(field.type) else field.with_type(pa.list_(field.type.value_field))
        return None

    def _join_tuples(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        if old.type.names != new.type.names or kinds.has(old, kinds.AS_LIST) != kinds.has(new, kinds.AS_LIST):
            return None
        names = kinds.tuple_names(old.type)
        if names != kinds.tuple_names(new.type):
            if self._exact:
                return None
            names = None
        fields = [
            self.widen(kinds.without(a, kinds.NAME), kinds.without(b, kinds.NAME), (*path, a.name))
            for a, b in zip(old.type, new.type, strict=True)
        ]
        return old.with_type(pa.struct(kinds.with_tuple_names(fields, names)))

    def _join_dicts(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        olds, news = {f.name: f for f in old.type}, {f.name: f for f in new.type}
        if len(olds) < old.type.num_fields or len(news) < new.type.num_fields:
            raise Conflict(path, "has two columns of one name", "Rename one of them.")
        lacking, as_given = olds.keys() ^ news.keys(), self._as_given(nested=bool(path))
        fields = [
            self._join_key([s[name] for s in (olds, news) if name in s], (*path, name), as_given)
            for name in olds | news
        ]
        joined = old.with_type(pa.struct(fields))
        if lacking or kinds.is_sparse(old) or kinds.is_sparse(new) or any(kinds.has(f, kinds.ABSENT) for f in fields):
            if kinds.is_used_as_map(len(fields), path) and (as_given or _holds_json(joined, exact=False)):
                return self._serialized([joined], nested=bool(path))
            if len(fields) > kinds.MAX_KEYS:
                raise Conflict(path, f"has more than {kinds.MAX_KEYS} keys", "Store them as a list of pairs.")
            self.facts.update(((*path, name), NULL) for name in lacking)
            # The keys of dicts that are kept as given say for themselves what a null means.
            joined = kinds.without(joined, kinds.SPARSE) if as_given else kinds.with_mark(joined, kinds.SPARSE)
        return joined

    def _join_key(self, fields: list[pa.Field], path: FieldPath, as_given: bool) -> pa.Field:
        """`fields` has only one if the other dict lacks the key."""
        if not as_given:
            return self.widen(fields[0], fields[1], path) if len(fields) == 2 else fields[0].with_nullable(True)
        joined = self.widen(kinds.without(fields[0], kinds.ABSENT), kinds.without(fields[-1], kinds.ABSENT), path)
        if len(fields) == 2 and not any(kinds.has(field, kinds.ABSENT) for field in fields):
            return joined
        # Null is about to mean that the key is absent, so None needs a value of its own.
        field = self._serialized([joined], nested=True) if (path, GIVEN_NONE) in self.facts else joined
        if field is None:
            raise Conflict(path, "is None in one row and absent in another", "Give it in every row.")
        return kinds.with_mark(field, kinds.ABSENT).with_nullable(True)

    def _join_leaves(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        type_ = self._join_types(old.type, new.type, path)
        if type_ is None:
            return None
        joined, sides = old.with_type(type_), (old, new)
        if any(kinds.has(side, kinds.NUMPY) for side in sides):
            return joined if old.type == new.type and all(kinds.has(side, kinds.NUMPY) for side in sides) else None
        if kinds.has(new, kinds.ESCAPED):
            return kinds.with_mark(joined, kinds.ESCAPED)
        has_ints = (
            kinds.has(s, kinds.INTS) or pa.types.is_integer(getattr(s.type, "value_type", s.type)) for s in sides
        )
        if pa.types.is_floating(type_) and any(has_ints):
            if self._as_given(is_nested(path)):
                return None if (path, WHOLE_FLOAT) in self.facts else kinds.with_mark(joined, kinds.INTS)
            self.facts.add((path, GIVEN_INT))
        return joined

    def _join_types(self, a: pa.DataType, b: pa.DataType, path: FieldPath) -> pa.DataType | None:
        types = pa.types
        if a == b:
            return a
        if types.is_dictionary(a) or types.is_dictionary(b):
            a, b = (t.value_type if types.is_dictionary(t) else t for t in (a, b))
            return self._join_types(a, b, path)
        if all(types.is_integer(t) or types.is_floating(t) for t in (a, b)):
            return self._join_numbers(a, b, path)
        if kinds.is_text(a) and kinds.is_text(b):
            return pa.large_string()
        if types.is_decimal(a) and types.is_decimal(b):
            scale = max(a.scale, b.scale)
            digits = max(a.precision - a.scale, b.precision - b.scale) + scale
            return None if digits > 76 else (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
        if all(_is_bytes(t) and not types.is_decimal(t) for t in (a, b)):
            return pa.large_binary()
        in_nanoseconds = "ns" in (getattr(t, "unit", None) for t in (a, b))
        if in_nanoseconds and (self._exact or (path, PAST_NANOSECONDS) in self.facts):
            return None
        if self._exact and getattr(a, "tz", None) != getattr(b, "tz", None):
            return None
        if types.is_timestamp(a) and types.is_timestamp(b) and (a.tz is None) == (b.tz is None):
            return pa.timestamp(max(a.unit, b.unit, key=UNITS.index), a.tz if a.tz == b.tz else "UTC")
        if any(is_same(a) and is_same(b) for is_same in (types.is_duration, types.is_time)):
            return max(a, b, key=lambda t: UNITS.index(t.unit))
        return pa.date64() if types.is_date(a) and types.is_date(b) else None

    def _join_numbers(self, a: pa.DataType, b: pa.DataType, path: FieldPath) -> pa.DataType | None:
        floats = sum(pa.types.is_floating(t) for t in (a, b))
        if floats == 1:
            return None if (path, PAST_FLOAT) in self.facts else pa.float64()
        if floats or pa.types.is_signed_integer(a) == pa.types.is_signed_integer(b):
            return max(a, b, key=lambda t: t.bit_width)
        if (path, PAST_INT64) not in self.facts:
            return pa.int64()
        return None if (path, NEGATIVE) in self.facts else pa.uint64()
