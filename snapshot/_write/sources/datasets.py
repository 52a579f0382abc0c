"""Another snapshot, or a view, as a source."""

import math
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.rows.views.lineage import ItemFinder
from snapshot._read.rows.views.row_ids import has_ids
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.sources.python import Indexed
from snapshot._write.sources.source import Piece


class DatasetSource(Indexed):
    """One that is still being saved is followed to its end, as a single unit."""

    data: Dataset

    def __init__(self, dataset: Dataset) -> None:
        rows = rows_of(dataset)
        self.units_are_items = rows.has_an_end() or rows.extent().is_complete
        super().__init__(dataset, len(dataset) if self.units_are_items else 1)
        self._finder = ItemFinder(rows) if has_ids(rows) else None

    def item_finder(self) -> ItemFinder | None:
        return self._finder

    def interpretation(self) -> dict[str, Any]:
        """A wider type changes how every row is read. It is known once the saves have ended."""
        rows = rows_of(self.data)
        if (rows.has_an_end() and any(version.follows for version in rows.versions())) or not self.units_are_items:
            return {}
        return {"schema": _as_read(rows.row_type().schema).to_string(truncate_metadata=False)}

    def stamp(self) -> str:
        return digest(self.held())

    def held(self) -> Any:
        return [self.data, self.units_are_items and rows_of(self.data).describe()]

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        rows = rows_of(self.data)
        return read_in_order(rows, start, stop) if self.units_are_items else read_in_order(rows)

    def metadata(self) -> dict[str, Any]:
        return self.data.metadata

    def empty_schema(self) -> pa.Schema | None:
        return self.data.schema


def _as_read(schema: pa.Schema) -> pa.Schema:
    """Without what an append or an upsert may widen while every other row reads as it did."""
    fields = [(f.with_type(pa.string()) if kinds.is_text(f.type) else f).with_nullable(True) for f in schema]
    marks = {mark: value for mark, value in (schema.metadata or {}).items() if mark != kinds.SPARSE}
    return pa.schema(fields, metadata=marks or None)


def wait_until_saved(dataset: Dataset) -> None:
    """While it is being saved it has another stamp, which would pass for a change later."""
    rows = rows_of(dataset)
    for version in () if rows.has_an_end() else rows.versions():
        version.wait_for(math.inf)
