"""Packed rows in memory: the documents' tokens as they are stored, and the pieces that make each row."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.buffer import LEAST_DRAWS, Buffer
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._read.rows.packing.copying import Tokens, Values, end_to_end, position_views
from snapshot._read.rows.packing.documents import Block, Documents
from snapshot._read.rows.packing.plan import Pieces
from snapshot._read.rows.packing.spec import PackedColumn

_SPARE_TOKENS = 1 << 18  # that a buffer may hold for nothing, besides as many as it needs
_TOKENS_LIKE_A_GAP = 16  # in the time that they take
_INT32 = np.dtype(np.int32)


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
            blocks, table = _in_one_block(shape, blocks, table)
        return cls(shape, blocks, table, running_total(pieces.counts)[order], pieces.counts[order])

    def subset(self, places: Numbers) -> "PackedBuffer":
        counts = self.counts[places]
        pieces = self.pieces.take(runs(self.firsts[places], counts), 0)
        return PackedBuffer(self.shape, self.blocks, pieces, running_total(counts)[:-1], counts)

    def last(self, count: int) -> Buffer:
        some = self.subset(np.arange(self.rows - count, self.rows))
        return PackedBuffer(self.shape, *_in_one_block(self.shape, some.blocks, some.pieces), some.firsts, some.counts)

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

    def rows_in_a_draw(self) -> int:
        """Its draws take more calls than others, and the loop takes their rows as they are."""
        usual = super().rows_in_a_draw()
        return min(max(self.rows // LEAST_DRAWS, usual), 2 * usual)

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
        self._sizes = sizes = np.empty(len(size) + count, np.int64)
        numbers, places = np.zeros(len(sizes), np.min_scalar_type(counts.max())), np.arange(len(size)) + row
        sizes[places], numbers[places] = size, np.arange(1, len(size) + 1) - firsts[row]
        sizes[firsts[1:] + np.arange(count)] = self._padding
        self._segments_before, self._numbers = firsts + np.arange(count + 1), numbers
        self._positions = position_views(sizes, numbers == 0, length)

        ended = np.flatnonzero(size > tokens)
        self._eos = _Ragged.of(row[ended], (row * length + start + tokens)[ended], count)
        lone = ended[tokens[ended] == 0]  # the tokens that these follow are in other rows
        self._lone_eos = _Ragged.of(row[lone], np.stack([row * length + start, block, offset])[:, lone], count)

        # A copy leaves gaps for eos and padding. Where documents are very short, it is quicker to make them afterwards.
        self._has_gaps = len(ended) * _TOKENS_LIKE_A_GAP <= count * length
        gap = size - tokens
        gap[firsts[1:] - 1] += self._padding
        copies, first = _copies(block, offset, tokens, gap * self._has_gaps, row)
        self._copies_before = np.searchsorted(row[first], np.arange(count + 1))
        self._joiners = [each.joiner(copies) for each in self._tokens]

    def rows(self, start: int, stop: int) -> pa.RecordBatch:
        length, schema = self._shape.length, self._shape.row_type.schema
        first, last = self._segments_before.item(start), self._segments_before.item(stop)
        positions = end_to_end(self._positions.slice(first, last - first), _INT32)
        segments = kinds.pooled(len(positions), _INT32)
        segments[:] = self._numbers[first:last].repeat(self._sizes[first:last])
        padding = self._padding[start:stop]
        padded = runs(np.arange(1, stop - start + 1) * length - padding, padding) if padding.any() else padding[:0]
        fields = zip([*self._columns(start, stop, padded), positions, segments], self._types, strict=True)
        columns = [pa.FixedSizeListArray.from_arrays(kinds.numbers(array), type=type_) for array, type_ in fields]
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def _columns(self, start: int, stop: int, padded: Numbers) -> Iterator[Values]:
        count = (stop - start) * self._shape.length
        eos = self._eos.between(start, stop) - start * self._shape.length
        places: Any = slice(None)
        if not self._has_gaps:
            places = np.ones(count, bool)
            places[eos] = places[padded] = False
        for column, tokens, joined in zip(self._shape.columns, self._tokens, self._joiners, strict=True):
            array = stored = joined(self._copies_before.item(start), self._copies_before.item(stop))
            if stored.dtype != column.dtype or not self._has_gaps:
                array = kinds.pooled(count, column.dtype)
                array[places] = stored
            if len(padded):
                array[padded] = column.pad
            if len(eos):
                array[eos] = self._eos_values(array, eos, column, tokens, start, stop)
            yield array

    def _eos_values(
        self, array: Values, eos: Numbers, column: PackedColumn, tokens: Tokens, start: int, stop: int
    ) -> Any:
        if not column.eos_follows:
            return column.eos
        last, (lone, blocks, offsets) = array[eos - 1], self._lone_eos.between(start, stop)
        if len(lone):
            places = np.searchsorted(eos, lone - start * self._shape.length)
            last[places] = tokens.joined(blocks.tolist(), (offsets - 1).tolist(), offsets.tolist())
        return column.eos_after(last)


def _copies(block: Numbers, offset: Numbers, tokens: Numbers, gap: Numbers, row: Numbers) -> tuple[Numbers, Numbers]:
    """For `Tokens.joiner`, and each one's first piece. A row's pieces that follow each other are copied at once."""
    stop = offset + tokens
    goes_on = (block[1:] == block[:-1]) & (offset[1:] == stop[:-1]) & (row[1:] == row[:-1]) & (gap[:-1] == 0)
    first, last = np.flatnonzero(np.append(True, ~goes_on)), np.flatnonzero(np.append(~goes_on, True))
    return np.stack([block[first], offset[first], stop[last], gap[last]]), first


def _in_one_block(shape: Shape, blocks: list[Block], pieces: Numbers) -> tuple[list[Block], Numbers]:
    """A copy of just these pieces' tokens, and where they then lie."""
    block, offset, tokens, size = np.ascontiguousarray(pieces.T)
    before, none = tokens == 0, np.zeros_like(block)  # a piece that is only an eos keeps the token that it follows
    copies, _ = _copies(block, offset - before, tokens + before, none, none)
    joined = [Tokens(blocks, *each).joiner(copies)(0, copies.shape[1]) for each in enumerate(shape.columns)]
    return [joined], np.stack([none, running_total(tokens + before)[:-1] + before, tokens, size], 1)
