"""Another snapshot, or a view, as a source."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._read.dataset import Dataset, rows_of
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import Projected
from snapshot._read.rows.views.picked import Picked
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

    def stamp(self) -> str:
        rows = rows_of(self.data)
        return digest(_of_one_snapshot(rows) or [rows.recipe(), self.units_are_items and rows.describe()])

    def held(self) -> Any:
        return [self.data, self.units_are_items and rows_of(self.data).describe()]

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        rows = rows_of(self.data)
        return read_in_order(rows, start, stop) if self.units_are_items else read_in_order(rows)

    def metadata(self) -> dict[str, Any]:
        return self.data.metadata

    def empty_schema(self) -> pa.Schema | None:
        return self.data.schema


def wait_until_saved(dataset: Dataset) -> None:
    """While it is being saved it has another stamp, which would pass for a change later."""
    rows = rows_of(dataset)
    for version in () if rows.has_an_end() else rows.versions():
        version.wait_for(math.inf)


def _of_one_snapshot(rows: Rows) -> list[Any] | None:
    """The stamp that format 1 gives some rows and columns of one snapshot. None for other views."""
    selection = columns = None
    base: Rows = rows
    if isinstance(rows, Picked) and rows.extent().is_complete:
        numbers = rows.selection()[0].numbers
        base, selection = rows.base, numbers if rows.is_run else np.asarray(numbers, np.int64)
    if isinstance(base, Projected):
        columns = list(base.names)
        base = base.parents[0]
    return [*base.settings(), columns, selection] if isinstance(base, Stored) else None
