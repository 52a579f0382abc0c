"""The type of a snapshot's rows, and the rules by which it widens."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType

# What was seen in a field. An Arrow type alone cannot say whether old chunks would survive a widening.
Fact = tuple[FieldPath, str]
NULL, NEGATIVE, PAST_INT64, PAST_FLOAT = "null", "negative", "past_int64", "past_float"
PAST_NANOSECONDS = "past_nanoseconds"

_UNITS = ["s", "ms", "us", "ns"]
_EXACT_IN_FLOAT = 2**53


class Conflict(Exception):
    """A field that cannot be stored. Whoever knows the row turns it into a `SchemaError`."""

    def __init__(self, path: FieldPath, problem: str, advice: str = "Convert it to one type in `map`.") -> None:
        super().__init__(path, problem, advice)
        self.path, self.problem, self.advice = path, problem, advice

    def at(self, row: str) -> str:
        return f"In {row}, {kinds.field_name(self.path)} {self.problem}. {self.advice}"


@dataclass(frozen=True, eq=False)
class RowType:
    schema: pa.Schema
    facts: frozenset[Fact] = frozenset()

    @staticmethod
    def of(batch: pa.RecordBatch) -> "RowType":
        return RowType(batch.schema, frozenset(facts_of(kinds.root_array(batch), kinds.root_field(batch.schema), ())))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowType) and self.facts == other.facts and same_schema(self.schema, other.schema)

    def has_nulls(self, path: FieldPath) -> bool:
        """Whether any row holds None at `path`: the keys that lead to the value, where () is the row itself."""
        return (path, NULL) in self.facts

    def widen(self, other: "RowType", lenient: bool = False) -> "RowType":
        """The type that holds the rows of both. If `lenient`, unlike JSON values are kept as JSON text."""
        if same_schema(self.schema, other.schema):
            return self if other.facts <= self.facts else RowType(self.schema, self.facts | other.facts)
        widener = Widener(set(self.facts | other.facts), lenient)
        root = widener.widen(kinds.root_field(self.schema), kinds.root_field(other.schema), ())
        return RowType(kinds.schema_of(root, ((), NULL) in widener.facts), frozenset(widener.facts))

    def to_json(self) -> dict[str, Any]:
        return {"arrow": base64.b64encode(self.schema.serialize()).decode(), "facts": sorted(self.facts)}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "RowType":
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["arrow"])))
        return RowType(schema, frozenset((tuple(path), fact) for path, fact in stored["facts"]))


NO_ROWS = RowType(pa.schema([]))


def same_schema(a: pa.Schema, b: pa.Schema) -> bool:
    return a is b or bool(a.equals(b, check_metadata=True))


def check_names(type_: pa.DataType, path: FieldPath = ()) -> None:
    """Arrow allows two columns of one name, and a row could hold only one of them."""
    names = set()
    for index in range(type_.num_fields):
        field = type_.field(index)
        inner = (*path, kinds.ITEM if kinds.is_list(type_) else field.name)
        if field.name in names and pa.types.is_struct(type_):
            raise Conflict(inner, "is the name of two columns", "Rename one of them.")
        names.add(field.name)
        check_names(field.type, inner)


def facts_of(column: pa.Array, field: pa.Field, path: FieldPath) -> Iterator[Fact]:
    type_ = field.type
    if column.null_count:
        yield path, NULL
    if kinds.is_record(field):
        for child, child_field in zip(column.flatten(), type_, strict=True):
            yield from facts_of(child, child_field, (*path, child_field.name))
    elif kinds.is_list(type_) and kinds.kind_of(field) is None:
        yield from facts_of(column.flatten(), type_.value_field, (*path, kinds.ITEM))
    elif pa.types.is_dictionary(type_):
        yield from facts_of(column.dictionary, field.with_type(type_.value_type), path)
    elif pa.types.is_integer(type_) and column.null_count < len(column):
        values = kinds.as_numpy(column.drop_null() if column.null_count else column)
        low, high = int(values.min()), int(values.max())
        seen = {NEGATIVE: low < 0, PAST_INT64: high >= 2**63, PAST_FLOAT: max(-low, high) > _EXACT_IN_FLOAT}
        yield from ((path, fact) for fact, holds in seen.items() if holds)
    elif (pa.types.is_timestamp(type_) or pa.types.is_duration(type_)) and column.null_count < len(column):
        values = kinds.as_numpy(column.drop_null().view(pa.int64()))
        if max(-int(values.min()), int(values.max())) * 1000 ** _UNITS[::-1].index(type_.unit) >= 2**63:
            yield path, PAST_NANOSECONDS


def describe(field: pa.Field) -> str:
    kind = kinds.kind_of(field)
    if tensor := TensorType.of(field):
        return str(tensor)
    if kind == kinds.TUPLE:
        return f"tuple of {field.type.num_fields}"
    if kind:
        return kind.decode()
    if pa.types.is_struct(field.type):
        return "dict"
    if kinds.is_list(field.type):
        return f"list of {describe(field.type.value_field)}"
    return {"string": "string (str)", "double": "float64", "float": "float32", "binary": "bytes"}.get(
        str(field.type), str(field.type)
    )


def _holds_json(field: pa.Field) -> bool:
    type_, kind = field.type, kinds.kind_of(field)
    if kind:
        return kind == kinds.JSON
    if pa.types.is_struct(type_):
        return all(map(_holds_json, type_))
    if kinds.is_list(type_):
        return _holds_json(type_.value_field)
    plain = (pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating, kinds.is_text)
    return any(is_plain(type_) for is_plain in plain)


def _is_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view()) or isinstance(type_, pa.FixedSizeBinaryType)


@dataclass
class Widener:
    """Joins two fields, given the facts about both. It adds the facts that joining brings about."""

    facts: set[Fact]
    lenient: bool

    def widen(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field:
        if old.equals(new, check_metadata=True):
            return old
        if pa.types.is_null(old.type) or pa.types.is_null(new.type):
            return (old if pa.types.is_null(new.type) else new).with_name(old.name).with_nullable(True)
        joined = self._join(old, new, path)
        if joined is None:
            already = kinds.JSON in (kinds.kind_of(old), kinds.kind_of(new))
            if not ((self.lenient or already) and _holds_json(old) and _holds_json(new)):
                raise Conflict(path, f"is {describe(new)}, but was {describe(old)} before{self._why(path)}")
            joined = kinds.marked(old.name, pa.string(), kinds.JSON)
        return joined.with_nullable(old.nullable or new.nullable)

    def _why(self, path: FieldPath) -> str:
        return ", and no number type holds all its values exactly" if (path, PAST_FLOAT) in self.facts else ""

    def _join(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        old_tensor, new_tensor = TensorType.of(old), TensorType.of(new)
        if old_tensor or new_tensor:
            tensor = old_tensor and new_tensor and old_tensor.widen(new_tensor)
            return tensor.field(old.name) if tensor else None
        if kinds.kind_of(old) != kinds.kind_of(new):
            return None
        if kinds.is_record(old) and kinds.is_record(new):
            return self._join_records(old, new, path)
        if kinds.is_list(old.type) and kinds.is_list(new.type):
            item = self.widen(old.type.value_field, new.type.value_field, (*path, kinds.ITEM))
            if old.type == new.type and item.equals(old.type.value_field, check_metadata=True):
                return old
            large = pa.types.is_large_list(old.type) or pa.types.is_large_list(new.type)
            return old.with_type(pa.large_list(item) if large else pa.list_(item))
        type_ = self._join_types(old.type, new.type, path)
        return None if type_ is None else old.with_type(type_)

    def _join_records(self, old: pa.Field, new: pa.Field, path: FieldPath) -> pa.Field | None:
        if [f.name for f in old.type] == [f.name for f in new.type]:
            fields = [self.widen(a, b, (*path, a.name)) for a, b in zip(old.type, new.type, strict=True)]
            lacking: set[str] = set()
        elif kinds.kind_of(old) == kinds.TUPLE:
            return None
        else:
            olds, news = {f.name: f for f in old.type}, {f.name: f for f in new.type}
            if len(olds) < old.type.num_fields or len(news) < new.type.num_fields:
                raise Conflict(path, "has two columns of one name", "Rename one of them.")
            lacking = olds.keys() ^ news.keys()
            fields = [
                field.with_nullable(True) if name in lacking else self.widen(olds[name], field, (*path, name))
                for name, field in (olds | news).items()
            ]
        joined = old.with_type(pa.struct(fields))
        if lacking or kinds.is_sparse(old) or kinds.is_sparse(new):
            if kinds.is_used_as_map(len(fields), path) and _holds_json(joined):
                return kinds.marked(old.name, pa.string(), kinds.JSON)
            if len(fields) > kinds.MAX_KEYS:
                raise Conflict(path, f"has more than {kinds.MAX_KEYS} keys", "Store them as a list of pairs.")
            self.facts.update(((*path, name), NULL) for name in lacking)
            joined = joined.with_metadata({**(old.metadata or {}), kinds.SPARSE: b"1"})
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
        if (path, PAST_NANOSECONDS) in self.facts and "ns" in (getattr(t, "unit", None) for t in (a, b)):
            return None
        if types.is_timestamp(a) and types.is_timestamp(b) and (a.tz is None) == (b.tz is None):
            return pa.timestamp(max(a.unit, b.unit, key=_UNITS.index), a.tz if a.tz == b.tz else "UTC")
        if any(is_same(a) and is_same(b) for is_same in (types.is_duration, types.is_time)):
            return max(a, b, key=lambda t: _UNITS.index(t.unit))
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
