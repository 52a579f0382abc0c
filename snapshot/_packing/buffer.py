"""Packed rows in memory: the documents' tokens as they are stored, and the pieces that make each row."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.rowtype import RowType
from snapshot._order.randomness import Numbers, running_total, runs
from snapshot._packing.documents import Block, Documents
from snapshot._packing.plan import Pieces
from snapshot._packing.spec import PackedColumn
from snapshot._rows.buffer import Buffer

_BLOCK, _OFFSET, _TOKENS, _SIZE = range(4)  # of a piece; its size counts an eos too


class Shape(NamedTuple):
    length: int
    columns: list[PackedColumn]
    row_type: RowType


class PackedBuffer(Buffer):
    """Only a draw widens the tokens and makes positions and segments, which take many times their room."""

    def __init__(self, shape: Shape, blocks: list[Block], pieces: Numbers, firsts: Numbers, counts: Numbers) -> None:
        """Row `i` has `counts[i]` pieces from `firsts[i]`."""
        super().__init__(shape.row_type, len(counts), len(counts) * shape.length * 2 * len(shape.columns))
        self.shape, self.blocks, self.pieces, self.firsts, self.counts = shape, blocks, pieces, firsts, counts

    @classmethod
    def of(cls, shape: Shape, documents: Documents, pieces: Pieces, order: Numbers) -> Self:
        own = pieces.documents
        tokens = np.minimum(pieces.sizes, documents.lengths[own] - pieces.starts)
        table = np.stack([documents.block[own], documents.offset[own] + pieces.starts, tokens, pieces.sizes], 1)
        return cls(shape, documents.blocks, table, running_total(pieces.counts)[order], pieces.counts[order])

    def subset(self, places: Numbers) -> Buffer:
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
        pieces[:, _BLOCK] += np.repeat(blocks_before[:-1], piece_counts)
        rows = running_total(np.array([buffer.rows for buffer in buffers]))[owners] + places
        firsts = np.concatenate([buffer.firsts for buffer in buffers])[rows] + running_total(piece_counts)[owners]
        counts = np.concatenate([buffer.counts for buffer in buffers])[rows]
        return cls(
            shape._replace(row_type=row_type), [b for each in buffers for b in each.blocks], pieces, firsts, counts
        )

    def draw(self, places: Numbers) -> pa.RecordBatch:
        length, counts = self.shape.length, self.counts[places]
        pieces = self.pieces[runs(self.firsts[places], counts)]
        before, firsts = running_total(pieces[:, _SIZE]), running_total(counts)
        starts = before[:-1] - np.repeat(before[firsts[:-1]], counts)  # within its row
        padding = length - np.diff(before[firsts])
        # Padding is one more piece at the end of each row.
        sizes = np.insert(pieces[:, _SIZE], firsts[1:], padding)
        segments = np.insert(runs(np.ones_like(counts), counts), firsts[1:], 0).astype(np.int32).repeat(sizes)
        positions = np.insert(starts, firsts[1:], 0).astype(np.int32).repeat(sizes).reshape(-1, length)
        np.subtract(np.arange(length, dtype=np.int32), positions, out=positions)
        padded = runs(np.arange(1, len(places) + 1) * length - padding, padding)
        positions.ravel()[padded] = 0
        ends = starts + np.repeat(np.arange(len(places)) * length, counts) + pieces[:, _TOKENS]
        arrays = [*self._tokens(pieces, len(segments), ends[pieces[:, _SIZE] > pieces[:, _TOKENS]], padded)]
        fields = zip([*arrays, positions.ravel(), segments], self.row_type.schema, strict=True)
        columns = [pa.FixedSizeListArray.from_arrays(kinds.numbers(a), type=field.type) for a, field in fields]
        return pa.RecordBatch.from_arrays(columns, schema=self.row_type.schema)

    def _tokens(self, pieces: Numbers, count: int, eos: Numbers, padded: Numbers) -> list[np.ndarray[Any, Any]]:
        block, start, stop = pieces[:, _BLOCK], pieces[:, _OFFSET], pieces[:, _OFFSET] + pieces[:, _TOKENS]
        # Pieces that follow each other in a block are copied at once, however short the documents are.
        breaks = np.flatnonzero((block[1:] != block[:-1]) | (start[1:] != stop[:-1]))
        firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
        copies = list(zip(block[firsts].tolist(), start[firsts].tolist(), stop[lasts].tolist(), strict=True))
        is_stored = None
        if len(eos) or len(padded):
            is_stored = np.ones(count, bool)
            is_stored[eos] = is_stored[padded] = False
        arrays, blocks = [], self.blocks
        for number, column in enumerate(self.shape.columns):
            parts = [blocks[at][number][low:high] for at, low, high in copies]
            array = np.empty(count, column.dtype)
            if is_stored is None:
                np.concatenate(parts, out=array, casting="unsafe")
            else:
                is_alike = len({part.dtype for part in parts}) == 1
                array[is_stored] = np.concatenate(parts, dtype=None if is_alike else column.dtype, casting="unsafe")
                array[padded] = column.pad
                if len(eos):
                    array[eos] = column.eos
            arrays.append(array)
        return arrays
