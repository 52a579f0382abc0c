"""What the views that leave rows out have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from snapshot._format.rowtype import RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.layout import Layout, share, whole_blocks
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Beneath, Extent, Rows


class Selection(Protocol):
    """Some rows of a base."""

    def __len__(self) -> int: ...

    def pick(self, numbers: Numbers) -> Numbers:
        """The base's numbers for these."""

    def count_before(self, base_rows: Numbers) -> Numbers:
        """How many lie before each of these ascending rows of the base."""


class Selected(Rows):
    base: Rows

    @abstractmethod
    def selection(self) -> tuple[Selection, bool]:
        """Among all the base's rows that are known, and whether it is complete."""

    @abstractmethod
    def describe(self, first: int | None = None) -> str: ...

    def extent(self) -> Extent:
        selection, is_complete = self.selection()
        return Extent(len(selection), is_complete)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        return self.base.load(self.selection()[0].pick(numbers), columns, reading)

    def beneath(self, numbers: Numbers) -> list[Beneath]:
        return [Beneath(self.base, self.selection()[0].pick(numbers))]

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        in_base, selection = self.base.from_stored(source, numbers), self.selection()[0]
        found, places = np.full_like(numbers, -1), np.flatnonzero(in_base >= 0)
        places = places[np.argsort(in_base[places])]
        before, through = (selection.count_before(in_base[places] + end) for end in (0, 1))
        found[places[before < through]] = self.from_stored_order(before[before < through])
        return found

    def row_type(self, as_of: int | None = None) -> RowType:
        if as_of is None or not self.is_in_stored_order():
            return self.base.row_type()
        return self.base.row_type(int(self.selection()[0].pick(np.array([as_of]))[0]))

    def levels(self, selection: Selection) -> Sequence[Selection]:
        """The selections that make it up, each among the rows of the one before. Orders depend on them."""
        return [selection]

    def layout(self) -> Layout:
        """The base's chunks and blocks, holding only these rows."""
        whole = self.base.layout()
        selection, is_complete = self.selection()
        levels = self.levels(selection)
        starts, sizes, block_counts, chunks = whole.starts, whole.sizes, whole.block_counts, np.arange(len(whole.sizes))
        for level in levels:
            before, own = np.diff(starts), level.count_before(starts)
            kept = np.flatnonzero(rows := np.diff(own))
            sizes, block_counts = share(sizes[kept], rows[kept], before[kept]), np.minimum(block_counts, rows)[kept]
            starts, chunks = np.append(own[kept], own[-1]), chunks[kept]

        def blocks_of(some: Numbers) -> Numbers:
            blocks = whole.blocks_of(chunks[some])
            for level in levels:
                edges = level.count_before(np.stack([blocks["first"], blocks["first"] + blocks["rows"]], 1).ravel())
                firsts, counts = edges[::2], edges[1::2] - edges[::2]
                blocks = whole_blocks(firsts, counts, share(blocks["size"], counts, blocks["rows"]))
            return blocks

        if is_complete and not whole.complete and starts[-1] < len(selection):  # the base ended just now
            return self.layout()
        return Layout(starts, sizes, block_counts, is_complete, blocks_of, whole.rows_span_blocks)
