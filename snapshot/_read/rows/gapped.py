"""Rows of which a loader leaves some out."""

import dataclasses
from collections.abc import Sequence

from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows


class Gapped(Rows):
    """The same rows. It only tells their reads; see `Reading.has_gaps`."""

    def __init__(self, parent: Rows) -> None:
        self.parents = [parent]

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Gapped(parents[0])

    def describe(self, first: int | None = None) -> str:
        return self.parents[0].describe(first)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        return self.parents[0].load(numbers, columns, dataclasses.replace(reading, has_gaps=True))
