"""Rows of which a loader leaves some out."""

import dataclasses

from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.packing.blanked import BlankingContext, IsBlank
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.tracing import packs_in


class Gapped(Rows):
    """The same rows. It only tells their reads that there are gaps or, if they are packed, which documents are blank.

    So a filter of packed rows still sees every token, and no row moves.
    """

    def __init__(self, parent: Rows, is_blank: IsBlank) -> None:
        self.parents, self._is_blank = [parent], is_blank if packs_in(parent) else None

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        if self._is_blank:
            return self.parents[0].load(numbers, columns, BlankingContext(**vars(reading), is_blank=self._is_blank))
        return self.parents[0].load(numbers, columns, dataclasses.replace(reading, has_gaps=True))
