"""The type of a snapshot's rows."""

import base64
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conflict import Conflict, check_names, describe
from snapshot._format.facts import EXACT, NESTED, NULL, Fact, facts_of, is_nested
from snapshot._format.kinds import FieldPath
from snapshot._format.validation import check_schema
from snapshot._format.widen import Seen, join

__all__ = ["NO_ROWS", "NULL", "Conflict", "Fact", "RowType", "check_names", "describe", "same_schema"]


@dataclass(frozen=True, eq=False)
class RowType:
    schema: pa.Schema
    facts: frozenset[Fact] = frozenset()

    @staticmethod
    def of(batch: pa.RecordBatch, exact: bool = False) -> "RowType":
        """An `exact` type, and any that it joins, widens only in ways that change no value."""
        root = kinds.root_field(batch.schema)
        facts = frozenset(facts_of(kinds.root_array(batch), root, (), exact))
        if exact:
            return RowType(batch.schema, facts | {EXACT})
        is_flat = not any(type_.num_fields for type_ in batch.schema.types)
        has_nested = not is_flat and any(is_nested(path) for path, _ in kinds.walk(root))
        return RowType(batch.schema, facts | {NESTED} if has_nested else facts)

    @property
    def exact(self) -> bool:
        return EXACT in self.facts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowType) and self.facts == other.facts and same_schema(self.schema, other.schema)

    def has_nulls(self, path: FieldPath) -> bool:
        """Whether any row holds None at `path`: the keys that lead to the value, where () is the row itself."""
        return (path, NULL) in self.facts

    def widen(self, other: "RowType", lenient: bool = False, *, dtypes: bool = False) -> "RowType":
        """The type that holds the rows of both.

        If `lenient`, unlike JSON values are kept as JSON text. With `dtypes`, arrays may change their dtype.
        """
        if self == other:
            return self
        old, new = (Seen(kinds.root_field(side.schema), side.facts) for side in (self, other))
        root, facts = join(old, new, (), lenient, dtypes)
        if same_schema(self.schema, other.schema):
            return RowType(self.schema, facts)
        return RowType(kinds.schema_of(root, ((), NULL) in facts), facts)

    def to_json(self) -> dict[str, Any]:
        return {"arrow": base64.b64encode(self.schema.serialize()).decode(), "facts": sorted(self.facts)}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "RowType":
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["arrow"])))
        check_schema(schema)
        return RowType(schema, frozenset((tuple(path), fact) for path, fact in stored["facts"]))


NO_ROWS = RowType(pa.schema([]))


def same_schema(a: pa.Schema, b: pa.Schema) -> bool:
    return a is b or bool(a.equals(b, check_metadata=True))
