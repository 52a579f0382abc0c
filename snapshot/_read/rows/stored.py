"""The rows of one version of a snapshot."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from snapshot._format.rowtype import RowType
from snapshot._read.fetch.block_buffer import BlockBuffer
from snapshot._read.fetch.blocks import BlockReader, Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.ordered_buffer import OrderedBuffer
from snapshot._read.fetch.picking import INDEXING, ReadContext, opened, pick, with_gaps_closed
from snapshot._read.fetch.projection import without_others
from snapshot._read.fetch.resident import Resident
from snapshot._read.plan.layout import Layout, whole_blocks
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import distinct, is_ascending
from snapshot._read.rows.rows import Awaited, Extent, Rows, loaded_type
from snapshot._table.version import Version

ALL_ROWS = ":"


class Stored(Rows):
    def __init__(self, reader: BlockReader) -> None:
        self.reader, self.version = reader, reader.version
        self._resident = Resident(reader)

    def describe(self, first: int | None = None) -> str:
        return ALL_ROWS

    def recipe(self) -> list[Any]:
        return ["Stored", [self.version.id, self.version.head.save.lineage]]

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        if reading is INDEXING:
            return self._resident.load(numbers, columns, functools.partial(self._blocks, reading=reading))
        if reading.is_in_order and is_ascending(numbers):
            parts = pick(self.reader, numbers, columns, reading)
            return OrderedBuffer(parts, columns, len(numbers), loaded_type(self, numbers[-1:], columns, reading))
        return self._blocks(numbers, columns, reading)

    def _blocks(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> BlockBuffer:
        wanted, order = (numbers, None) if is_ascending(numbers) else distinct(numbers)
        if reading.has_gaps and order is not None:
            closed = with_gaps_closed(self.reader, wanted, columns)
            wanted, order = closed, np.searchsorted(closed, wanted)[order]
        parts = [without_others(part, columns) for part in opened(pick(self.reader, wanted, columns, reading))]
        buffer = BlockBuffer(parts, order, loaded_type(self, wanted[-1:], columns, reading))
        buffer.is_one_of_many = len(wanted) < self.version.rows
        return buffer

    def extent(self) -> Extent:
        is_complete = self.version.complete  # asked first, as another thread may poll
        return Extent(self.version.rows, is_complete)

    def layout(self) -> Layout:
        is_complete, table = self.version.complete, self.version.chunks
        starts = self.version.starts[: len(table) + 1]
        chunks = np.flatnonzero(np.diff(starts))
        sizes, blocks = (table[name][chunks].astype(np.int64) for name in ("raw_size", "blocks"))

        def blocks_of(some: Numbers) -> Numbers:
            found = self.reader.blocks_of(chunks[some])
            return whole_blocks(found.firsts, found.rows, found.sizes)

        return Layout(np.append(starts[chunks], starts[-1]), sizes, blocks, is_complete, blocks_of)

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        return np.full_like(numbers, -1) if source else numbers  # a later one is another side's, in a zip

    def row_type(self, as_of: int | None = None) -> RowType:
        if as_of is None:
            return self.version.row_type
        return self.version.row_type_at(int(np.searchsorted(self.version.starts, as_of, "right")) - 1)

    def metadata(self) -> dict[str, Any]:
        return self.version.catalog.manifest.metadata(self.version.head)

    def versions(self) -> list[Version]:
        return [self.version]

    def waits_for(self) -> Awaited:
        return Awaited(self.version)


def at_versions(rows: Rows, versions: Iterator[Version]) -> Rows:
    """The same view of other versions, one in the place of each of its own."""
    if isinstance(rows, Stored):
        version = next(versions)
        return rows if version is rows.version else Stored(BlockReader(version, rows.reader.cache))
    parents = [at_versions(parent, versions) for parent in rows.parents]
    return rows if all(new is old for new, old in zip(parents, rows.parents, strict=True)) else rows.over(parents)
