"""Datasets whose labels are matched by the names of their classes."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.classes import Classes, Renumbering, classes_in, keys_of, merged, with_classes
from snapshot._format.conform import conform_batch
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.combined import Combined
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import column_names
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows, views_in
from snapshot._read.rows.views.columns import OfColumns, Projected
from snapshot.errors import SchemaError


def with_same_classes(parts: Sequence[Rows]) -> list[Rows]:
    """The first part's classes keep their numbers. A part whose labels need no change is given as it is."""
    # Matched anew each time, as a state may have put other versions, with fewer classes, in their place.
    parts = [part.parents[0] if isinstance(part, Relabelled) else part for part in parts]
    classes = all_classes(parts)
    return [Relabelled(part, classes) if Renumbering(classes_in(part.metadata()), classes) else part for part in parts]


def all_classes(parts: Sequence[Rows]) -> Classes:
    return merged(classes_in(part.metadata()) for part in parts)


class Relabelled(OfColumns):
    def __init__(self, parent: Rows, classes: Classes) -> None:
        own = classes_in(parent.metadata())
        self._classes = merged([classes, own])
        self._renumbering = Renumbering(own, self._classes)
        super().__init__(parent, (), self._classes.items())

    def _check_own(self) -> None:
        """Labels that cannot be found would keep their numbers, and so change their meaning."""
        parent = self.parents[0]
        if not all(version.rows for version in parent.versions()):
            return
        selections = [view.parents[0] for view in views_in(parent) if isinstance(view, Projected)]
        for column in self._renumbering.numbers:
            if not any(_has(rows, column) for rows in (parent, *selections)):
                raise SchemaError(
                    f'{parent.name()} differs from the other datasets in metadata["classes"], and has no column '
                    f"{column!r} whose labels could be matched by name. Give its labels that name with rename_columns, "
                    "or save every dataset with the same classes."
                )

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Relabelled(parents[0], self._classes)

    def metadata(self) -> dict[str, Any]:
        return with_classes(self.parents[0].metadata(), self._classes)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        buffer = self.parents[0].load(numbers, columns, reading)

        def relabelled(batch: pa.RecordBatch) -> pa.RecordBatch:
            return self._renumbering.batch(conform_batch(batch, buffer.row_type.schema))

        return Combined([buffer], buffer.row_type, relabelled)


def _has(rows: Rows, column: str) -> bool:
    row_type = rows.row_type()
    names = column_names(row_type)
    return not kinds.is_record(kinds.root_field(row_type.schema)) or keys_of(column, names)[0] in names
