"""Packed rows in which some documents have become padding. Every other token stays where it is."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._read.rows.packing.buffer import Shape
from snapshot._read.rows.packing.plan import Pieces
from snapshot._read.rows.rows import Rows

IsBlank = Callable[[Rows, Numbers], Numbers]  # a mask of some documents


@dataclasses.dataclass(frozen=True, kw_only=True)
class BlankingContext(ReadContext):
    is_blank: IsBlank


class Blanked(Buffer):
    def __init__(self, buffer: Buffer, shape: Shape, pieces: Pieces, is_blank: Numbers, order: Numbers) -> None:
        """Row `i` of the buffer is row `order[i]` of the pieces."""
        super().__init__(buffer.row_type, buffer.rows, buffer.size)
        self._buffer, self._shape = buffer, shape
        before = running_total(is_blank)[running_total(pieces.counts)]
        self._firsts, self._counts = before[order], np.diff(before)[order]
        self._offsets, self._sizes = pieces.offsets()[is_blank], pieces.sizes[is_blank]

    def seal(self) -> None:
        self._buffer.seal()

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return self._blanked(self._buffer.draw(places), places)

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._blanked(self._buffer.draw_run(start, stop), slice(start, stop))

    def _blanked(self, batch: pa.RecordBatch, places: Numbers | slice) -> pa.RecordBatch:
        counts = self._counts[places]
        if not counts.any():
            return batch
        pieces, rows = runs(self._firsts[places], counts), np.repeat(np.arange(len(counts)), counts)
        tokens, columns = runs(rows * self._shape.length + self._offsets[pieces], self._sizes[pieces]), []
        for column, pad in zip(batch.columns, [*(each.pad for each in self._shape.columns), 0, 0], strict=True):
            values = np.require(kinds.as_numpy(column.flatten()), requirements="W")
            values[tokens] = pad
            columns.append(pa.FixedSizeListArray.from_arrays(kinds.numbers(values), type=column.type))
        return pa.RecordBatch.from_arrays(columns, schema=batch.schema)
