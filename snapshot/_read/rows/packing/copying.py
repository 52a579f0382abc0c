"""Many short runs of numbers copied in a few long calls, which give up the GIL."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._read.fetch.gathering import INLINE_BYTES
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.packing.documents import Block
from snapshot._read.rows.packing.spec import PackedColumn

_RUNS_WORTH_VIEWS = 256

Values = np.ndarray[Any, Any]


def end_to_end(views: pa.Array, dtype: np.dtype[Any]) -> Values:
    _, offsets, data = views.cast(pa.large_binary()).buffers()
    return np.frombuffer(data or bytearray(), dtype, memoryview(offsets).cast("q")[len(views)] // dtype.itemsize)


def position_views(sizes: Numbers, is_padding: Numbers, length: int) -> pa.Array:
    """Each segment's positions as Arrow's view of 0, 1, 2, ... or of zeros. Copying is quicker than counting."""
    values = np.concatenate([np.arange(length, dtype=np.int32), np.zeros(length, np.int32)])
    views = np.zeros((len(sizes), 4), np.int32)  # its bytes, and up to three values or else where they all begin
    views[:, 0] = 4 * sizes
    views[:, 2] = ((sizes == 2) | (sizes == 3)) & ~is_padding
    views[:, 3] = np.where(is_padding, 4 * length * (sizes > 3), 2 * (sizes == 3))
    return pa.Array.from_buffers(pa.binary_view(), len(sizes), [None, pa.py_buffer(views), pa.py_buffer(values)])


class Tokens:
    """One column of some blocks. They stay as narrow as they are stored until the last copy, unless they differ."""

    def __init__(self, blocks: list[Block], number: int, column: PackedColumn) -> None:
        self._arrays = [block[number] for block in blocks]
        stored = {array.dtype for array in self._arrays}
        self._are_alike = len(stored) == 1
        self._dtype = stored.pop() if self._are_alike else column.dtype

    def joined(self, blocks: Iterable[int], starts: Iterable[int], stops: Iterable[int]) -> Values:
        return self._joined(self._parts(blocks, starts, stops))

    def _parts(self, blocks: Iterable[int], starts: Iterable[int], stops: Iterable[int]) -> list[Any]:
        arrays = self._arrays
        return [arrays[block][start:stop] for block, start, stop in zip(blocks, starts, stops, strict=True)]

    def _joined(self, parts: list[Any]) -> Values:
        if self._are_alike:
            return np.frombuffer(bytearray().join(parts), self._dtype)  # `concatenate` gives up the GIL for each part
        return np.concatenate(parts, dtype=self._dtype, casting="unsafe")

    def joiner(self, runs: Numbers) -> Callable[[int, int], Values]:
        """Joins any range of the columns of `runs`: each a block, a start, a stop, and a gap to leave after that."""
        blocks, starts, stops, gaps = runs
        filler, size = np.zeros(gaps.max(), self._dtype), self._dtype.itemsize

        def one_by_one(first: int, stop: int) -> Values:
            parts = self._parts(*runs[:3, first:stop].tolist())
            if len(filler):
                pairs = zip(parts, gaps[first:stop].tolist(), strict=True)
                parts = [each for part, gap in pairs for each in (part, filler[:gap])]
            return self._joined(parts)

        if len(blocks) < _RUNS_WORTH_VIEWS or not self._are_alike or max(stops.max(), len(filler)) >= 1 << 27:
            return one_by_one
        is_used, step = np.bincount(blocks, minlength=len(self._arrays)) > 0, 2 if len(filler) else 1
        table = np.zeros((len(blocks), step, 4), np.int32)  # its bytes, an unused prefix, its buffer and its offset
        table[:, -1, 0], views = gaps * size, table[:, 0]
        views[:, 0], views[:, 2], views[:, 3] = (stops - starts) * size, np.cumsum(is_used)[blocks], starts * size
        if len(short := np.flatnonzero(views[:, 0] <= INLINE_BYTES)):
            inline = np.zeros((len(short), INLINE_BYTES), np.uint8)
            inline[np.arange(INLINE_BYTES) < views[short, :1]] = self.joined(*runs[:3, short].tolist()).view(np.uint8)
            views[short, 1:] = inline.view(np.int32)
        buffers = map(pa.py_buffer, [table, filler, *itertools.compress(self._arrays, is_used.tolist())])
        array = pa.Array.from_buffers(pa.binary_view(), len(blocks) * step, [None, *buffers])
        return lambda first, stop: end_to_end(array.slice(first * step, (stop - first) * step), self._dtype)
