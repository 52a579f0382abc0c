"""Packed rows in memory: the documents' tokens as they are stored, and the pieces that make each row."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._read.rows.packing.copying import Tokens, copy_around, end_to_end, position_views
from snapshot._read.rows.packing.documents import Block, Documents
from snapshot._read.rows.packing.plan import Pieces
from snapshot._read.rows.packing.spec import PackedColumn

_SPARE_TOKENS = 1 << 18  # that a buffer may hold for nothing, besides as many as it needs


class Shape(NamedTuple):
    length: int
    columns: list[PackedColumn]
    row_type: RowType


class PackedBuffer(Buffer):
    """Only a draw widens the tokens and makes positions and segments, which take many times their room."""

    def __init__(self, shape: Shape, blocks: list[Block], pieces: Numbers, firsts: Numbers, counts: Numbers) -> None:
        """Row `i` has `counts[i]` pieces from `firsts[i]`: each a block, an offset, tokens and size with eos."""
        super().__init__(shape.row_type, len(counts), len(counts) * shape.length * 2 * len(shape.columns))
        self.shape, self.blocks, self.pieces, self.firsts, self.counts = shape, blocks, pieces, firsts, counts
        self._sealed: _Drawing | None = None

    @classmethod
    def of(cls, shape: Shape, documents: Documents, pieces: Pieces, order: Numbers) -> Self:
        own = pieces.documents
        tokens = np.minimum(pieces.sizes, documents.lengths[own] - pieces.starts)
        table = np.stack([documents.block[own], documents.offset[own] + pieces.starts, tokens, pieces.sizes], 1)
        blocks, needed = documents.blocks, int(tokens.sum())
        if int(documents.lengths.sum()) > 2 * needed + _SPARE_TOKENS:  # a part of a long document, or of a group
            before = tokens == 0  # a piece that is only an eos keeps the token that it follows
            spans = np.stack([table[:, 0], table[:, 1] - before, table[:, 1] + tokens]).tolist()
            blocks = [[Tokens(blocks, *each).joined(*spans) for each in enumerate(shape.columns)]]
            table[:, 0], table[:, 1] = 0, running_total(tokens + before)[:-1] + before
        return cls(shape, blocks, table, running_total(pieces.counts)[order], pieces.counts[order])

    def subset(self, places: Numbers) -> "PackedBuffer":
        counts = self.counts[places]
        pieces = self.pieces[runs(self.firsts[places], counts)]
        return PackedBuffer(self.shape, self.blocks, pieces, running_total(counts)[:-1], counts)

    @classmethod
    def merge(cls, buffers: Sequence[Self], owners: Numbers, places: Numbers, row_type: RowType) -> Buffer:
        shape = buffers[0].shape
        if any([column[1:] for column in each.shape.columns] != [c[1:] for c in shape.columns] for each in buffers):
            return super().merge(buffers, owners, places, row_type)  # they differ in eos or pad
        piece_counts = np.array([len(buffer.pieces) for buffer in buffers])
        blocks_before = running_total(np.array([len(buffer.blocks) for buffer in buffers]))
        pieces = np.concatenate([buffer.pieces for buffer in buffers])
        pieces[:, 0] += np.repeat(blocks_before[:-1], piece_counts)
        rows = running_total(np.array([buffer.rows for buffer in buffers]))[owners] + places
        firsts = np.concatenate([buffer.firsts for buffer in buffers])[rows] + running_total(piece_counts)[owners]
        counts = np.concatenate([buffer.counts for buffer in buffers])[rows]
        return cls(
            shape._replace(row_type=row_type), [b for each in buffers for b in each.blocks], pieces, firsts, counts
        )

    def seal(self) -> None:
        self._sealed = self._sealed or _Drawing(self)

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return _Drawing(self.subset(places)).rows(0, len(places))

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._sealed.rows(start, stop) if self._sealed else super().draw_run(start, stop)


class _Ragged(NamedTuple):
    """Some values for each row."""

    before: Numbers
    values: Numbers

    @staticmethod
    def of(rows: Numbers, values: Numbers, count: int) -> "_Ragged":
        return _Ragged(np.searchsorted(rows, np.arange(count + 1)), values)

    def between(self, start: int, stop: int) -> Numbers:
        return self.values[..., self.before[start] : self.before[stop]]


class _Drawing:
    """All that can be worked out for a buffer's rows at once, so that a run of them takes few calls."""

    def __init__(self, buffer: PackedBuffer) -> None:
        self._shape, self._types = buffer.shape, buffer.shape.row_type.schema.types
        length, counts, count = buffer.shape.length, buffer.counts, buffer.rows
        block, offset, tokens, size = np.ascontiguousarray(buffer.pieces.take(runs(buffer.firsts, counts), 0).T)
        self._tokens = [Tokens(buffer.blocks, *each) for each in enumerate(buffer.shape.columns)]
        before, firsts, row = running_total(size), running_total(counts), np.repeat(np.arange(count), counts)
        start = before[:-1] - before[firsts[row]]  # within its row
        self._padding = length - np.diff(before[firsts])

        # Padding is one more segment at the end of each row.
        segments = np.zeros((2, len(size) + count), np.int32)
        places = np.arange(len(size)) + row
        segments[0, places], segments[1, places] = size, np.arange(1, len(size) + 1) - firsts[row]
        segments[0, firsts[1:] + np.arange(count)] = self._padding
        self._segments = _Ragged(firsts + np.arange(count + 1), segments)
        self._positions = position_views(segments[0], segments[1] == 0, length)

        ended = np.flatnonzero(size > tokens)
        self._eos = _Ragged.of(row[ended], (row * length + start + tokens)[ended], count)
        lone = ended[tokens[ended] == 0]  # the tokens that these follow are in other rows
        self._lone_eos = _Ragged.of(row[lone], np.stack([row * length + start, block, offset])[:, lone], count)

        # Pieces that follow each other in a block are copied at once, however short the documents are.
        goes_on = (block[1:] == block[:-1]) & (offset[1:] == (offset + tokens)[:-1]) & (row[1:] == row[:-1])
        first, last = np.flatnonzero(np.append(True, ~goes_on)), np.flatnonzero(np.append(~goes_on, True))
        copies = _Ragged.of(row[first], np.stack([block[first], offset[first], (offset + tokens)[last]]), count)
        self._copies_before, self._joiners = copies.before, [each.joiner(copies.values) for each in self._tokens]

    def rows(self, start: int, stop: int) -> pa.RecordBatch:
        length, schema = self._shape.length, self._shape.row_type.schema
        (sizes, numbers), before = self._segments.between(start, stop), self._segments.before
        positions = end_to_end(self._positions[before[start] : before[stop]], np.int32)
        segments = kinds.pooled(len(positions), positions.dtype)
        segments[:] = numbers.astype(np.min_scalar_type(numbers.max())).repeat(sizes)
        padding = self._padding[start:stop]
        padded = runs(np.arange(1, stop - start + 1) * length - padding, padding) if padding.any() else padding[:0]
        fields = zip([*self._columns(start, stop, padded), positions, segments], self._types, strict=True)
        columns = [pa.FixedSizeListArray.from_arrays(kinds.numbers(array), type=type_) for array, type_ in fields]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def _columns(self, start: int, stop: int, padded: Numbers) -> Iterator[np.ndarray[Any, Any]]:
        count = (stop - start) * self._shape.length
        eos = self._eos.between(start, stop) - start * self._shape.length
        copies = self._copies_before[[start, stop]].tolist()
        gaps = np.sort(np.concatenate([eos, padded]), kind="stable") if len(padded) else eos
        for column, tokens, joined in zip(self._shape.columns, self._tokens, self._joiners, strict=True):
            stored, array = joined(*copies), kinds.pooled(count, column.dtype)
            copy_around(gaps, stored, array)
            if len(padded):
                array[padded] = column.pad
            if len(eos):
                array[eos] = self._eos_values(array, eos, column, tokens, start, stop)
            yield array

    def _eos_values(
        self, array: np.ndarray[Any, Any], eos: Numbers, column: PackedColumn, tokens: Tokens, start: int, stop: int
    ) -> Any:
        if not column.eos_follows:
            return column.eos
        last, (lone, blocks, offsets) = array[eos - 1], self._lone_eos.between(start, stop)
        if len(lone):
            places = np.searchsorted(eos, lone - start * self._shape.length)
            last[places] = tokens.joined(blocks.tolist(), (offsets - 1).tolist(), offsets.tolist())
        return column.eos_after(last)
