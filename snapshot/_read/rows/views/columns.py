"""Views of some columns: picked, renamed, or one as bare values."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._format.classes import classes_in, keys_of, with_classes
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import NULL, RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.combined import Combined, with_only
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import column_names, column_of, project
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot.errors import InvalidArgumentError


def checked_names(columns: Any, argument: str = "columns") -> list[str]:
    names = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InvalidArgumentError(f"{argument} must name one column or more, each once, not {names!r}.")
    return names


def selected_columns(rows: Rows, names: Sequence[str] | None) -> Rows:
    return rows if names is None else Projected(rows, names)


def check_columns(rows: Rows, names: Iterable[str]) -> None:
    """A name is wrong only once the saves have ended without it."""
    versions = rows.versions()
    has_ended = all(version.complete for version in versions)  # asked first, as another thread may poll
    row_type = rows.row_type()
    root, known = kinds.root_field(row_type.schema), column_names(row_type)
    is_record = kinds.is_record(root)
    unknown = [name for name in names if name not in known]
    may_come = not has_ended and (is_record or pa.types.is_null(root.type))
    if unknown and any(version.rows for version in versions) and not may_come:
        listed = ", ".join(known) if is_record and known else "none"
        raise InvalidArgumentError(f"{rows.name()} has no column {unknown[0]!r}. Its columns are: {listed}.")


class OfColumns(Rows):
    """It has the rows of its parent, so a state does not name it."""

    def __init__(self, parent: Rows, names: Iterable[str], settings: Iterable[Any] | None = None) -> None:
        self.parents, self.names = [parent], tuple(names)
        self.settings = self.names if settings is None else list(settings)
        self._check_own()

    def _check_own(self) -> None:
        check_columns(self.parents[0], self.names)

    def check(self) -> None:
        super().check()
        self._check_own()

    def from_stored_order(self, numbers: Numbers) -> Numbers:
        return self.parents[0].from_stored_order(numbers)

    def stored_name(self, column: str) -> str | None:
        """What its parent calls one of its columns."""
        return column


class Projected(OfColumns):
    def over(self, parents: Sequence[Rows]) -> Rows:
        return Projected(parents[0], self.names)

    def stored_name(self, column: str) -> str | None:
        return column if column in self.names else None

    def row_type(self, as_of: int | None = None) -> RowType:
        return project(self.parents[0].row_type(as_of), self.names)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        if columns is not None and set(columns) <= set(self.names):
            return self.parents[0].load(numbers, columns, reading)
        return with_only(self.parents[0].load(numbers, self.names, reading), columns)


class Values(OfColumns):
    def over(self, parents: Sequence[Rows]) -> Rows:
        return Values(parents[0], self.names)

    def stored_name(self, column: str) -> str | None:
        return None if kinds.is_record(kinds.root_field(self.row_type().schema)) else self.names[0]

    def row_type(self, as_of: int | None = None) -> RowType:
        return self._of(project(self.parents[0].row_type(as_of), self.names))

    def _of(self, projected: RowType) -> RowType:
        root = kinds.root_field(projected.schema)
        if not kinds.is_record(root):
            return projected
        facts = {(path[1:], fact) for path, fact in projected.facts if path[:1] in (self.names, ())}
        field = root.type.field(0).with_nullable(True)
        return RowType(kinds.schema_of(field, ((), NULL) in facts), frozenset(facts))

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        buffer = self.parents[0].load(numbers, self.names, reading)
        row_type = self._of(buffer.row_type)

        def values(batch: pa.RecordBatch) -> pa.RecordBatch:
            column, _ = column_of(conform_batch(batch, buffer.row_type.schema), self.names[0])
            return kinds.batch_of(column, row_type.schema)

        return with_only(Combined([buffer], row_type, values), columns)


class Renamed(OfColumns):
    def __init__(self, parent: Rows, mapping: Mapping[str, str]) -> None:
        if not isinstance(mapping, Mapping) or not all(isinstance(n, str) for pair in mapping.items() for n in pair):
            raise InvalidArgumentError(f"rename_columns takes a dict of old names and new ones, not {mapping!r}.")
        self._mapping = dict(mapping)
        super().__init__(parent, mapping, mapping.items())

    def _check_own(self) -> None:
        super()._check_own()
        self.row_type()

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Renamed(parents[0], self._mapping)

    def stored_name(self, column: str) -> str | None:
        olds = {new: old for old, new in self._mapping.items()}
        return olds.get(column, None if column in self._mapping else column)

    def metadata(self) -> dict[str, Any]:
        """Classes follow their column to its new name."""
        metadata, renamed = self.parents[0].metadata(), {}
        for column, names in classes_in(metadata).items():
            own, *inner = keys_of(column, self._mapping)
            renamed[".".join([self._mapping.get(own, own), *inner])] = names
        return metadata if renamed == classes_in(metadata) else with_classes(metadata, renamed)

    def row_type(self, as_of: int | None = None) -> RowType:
        return self._of(self.parents[0].row_type(as_of))

    def _of(self, row_type: RowType) -> RowType:
        root, rename = kinds.root_field(row_type.schema), self._mapping.get
        if pa.types.is_null(root.type):
            return row_type
        if not kinds.is_record(root) or kinds.kind_of(root):
            raise InvalidArgumentError(f"The rows of {self.name()} are not dicts, so they have no columns to rename.")
        fields = [field.with_name(rename(field.name, field.name)) for field in root.type]
        names = [field.name for field in fields]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InvalidArgumentError(
                f"Two columns would be named {twice!r}. Rename the other one too, or leave it out."
            )
        facts = {((rename(path[0], path[0]), *path[1:]) if path else (), fact) for path, fact in row_type.facts}
        return RowType(kinds.schema_of(root.with_type(pa.struct(fields)), row_type.has_nulls(())), frozenset(facts))

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        olds = None
        if columns is not None:
            known = column_names(self.parents[0].row_type())
            olds = tuple(name for name in known if self._mapping.get(name, name) in columns)
        buffer = self.parents[0].load(numbers, olds, reading)
        row_type = self._of(buffer.row_type)

        def renamed(batch: pa.RecordBatch) -> pa.RecordBatch:
            if kinds.kind_of(row_type.schema) == kinds.VALUE:  # some rows are None
                return kinds.batch_of(batch.column(0).view(row_type.schema.field(0).type), row_type.schema)
            return from_columns(batch.columns, row_type.schema, batch.num_rows)

        return with_only(Combined([buffer], row_type, renamed), columns)
