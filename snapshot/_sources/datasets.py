"""Another snapshot as a source."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from snapshot._read.dataset import Dataset
from snapshot._sources.digest import digest
from snapshot._sources.python import Indexed
from snapshot._sources.source import Piece


class DatasetSource(Indexed):
    """One that is still being saved is followed to its end, as a single unit."""

    data: Dataset

    def __init__(self, dataset: Dataset) -> None:
        self.units_are_items = dataset._view.complete or dataset._selection is not None
        super().__init__(dataset, len(dataset) if self.units_are_items else 1)

    def stamp(self) -> str:
        dataset, head = self.data, self.data._view.head
        return digest([dataset._view.id, head.save.lineage, dataset._columns, dataset._selection])

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        batches = self.data._batches(start, stop) if self.units_are_items else self.data._batches()
        return (batch for batch in batches if batch is not None)

    def metadata(self) -> dict[str, Any]:
        return self.data.metadata

    def empty_schema(self) -> pa.Schema | None:
        return self.data.schema
