"""Many short runs of numbers copied in a few long calls, which give up the GIL."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._read.fetch.gathering import INLINE_BYTES
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.packing.documents import Block
from snapshot._read.rows.packing.spec import PackedColumn

_TOKENS_LIKE_A_GAP = 16  # in the time that they take
_RUNS_WORTH_VIEWS = 256


def end_to_end(views: pa.Array, dtype: Any) -> np.ndarray[Any, Any]:
    _, offsets, data = views.cast(pa.large_binary()).buffers()
    size = int(np.frombuffer(offsets, np.int64)[len(views)])
    return np.frombuffer(data or b"", dtype, size // np.dtype(dtype).itemsize)


def position_views(sizes: Numbers, is_padding: Numbers, length: int) -> pa.Array:
    """Each segment's positions as Arrow's view of 0, 1, 2, ... or of zeros. Copying is quicker than counting."""
    values = np.concatenate([np.arange(length, dtype=np.int32), np.zeros(length, np.int32)])
    views = np.zeros((len(sizes), 4), np.int32)  # its bytes, and up to three values or else where they all begin
    views[:, 0] = 4 * sizes
    views[:, 2] = ((sizes == 2) | (sizes == 3)) & ~is_padding
    views[:, 3] = np.where(is_padding, 4 * length * (sizes > 3), 2 * (sizes == 3))
    return pa.Array.from_buffers(pa.binary_view(), len(sizes), [None, pa.py_buffer(views), pa.py_buffer(values)])


def copy_around(gaps: Numbers, stored: np.ndarray[Any, Any], array: np.ndarray[Any, Any]) -> None:
    """Fill all of `array` but the ascending places `gaps`."""
    if not len(gaps):
        array[:] = stored
    elif len(gaps) * _TOKENS_LIKE_A_GAP > len(array):
        is_stored = np.ones(len(array), bool)
        is_stored[gaps] = False
        array[is_stored] = stored
    else:  # as one joins strings, which copies whole runs
        import pyarrow.compute as pc

        edges = np.concatenate([[0], gaps - np.arange(len(gaps)), [len(stored)]]) * stored.itemsize
        data = [None, pa.py_buffer(edges), pa.py_buffer(stored.view(np.uint8))]
        parts = pa.Array.from_buffers(pa.large_binary(), len(gaps) + 1, data)
        as_one = pa.LargeListArray.from_arrays(kinds.numbers(np.array([0, len(parts)])), parts)
        joined = pc.binary_join(as_one, _filler(stored.itemsize))
        array[:] = np.frombuffer(joined.buffers()[2], stored.dtype, len(array))


def _filler(size: int) -> pa.Scalar:
    """`pa.scalar` would import pandas."""
    buffers = [None, pa.py_buffer(np.array([0, size], np.int64)), pa.py_buffer(bytes(size))]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)[0]


class Tokens:
    """One column of some blocks. They stay as narrow as they are stored until the last copy, unless they differ."""

    def __init__(self, blocks: list[Block], number: int, column: PackedColumn) -> None:
        self._arrays, self._dtype = [block[number] for block in blocks], column.dtype
        self._stored = {array.dtype for array in self._arrays}

    def joined(self, blocks: Iterable[int], starts: Iterable[int], stops: Iterable[int]) -> np.ndarray[Any, Any]:
        arrays = self._arrays
        parts: list[Any] = [arrays[block][start:stop] for block, start, stop in zip(blocks, starts, stops, strict=True)]
        if len(self._stored) > 1:
            return np.concatenate(parts, dtype=self._dtype, casting="unsafe")
        return np.frombuffer(b"".join(parts), *self._stored)  # `concatenate` gives up the GIL for each part

    def joiner(self, runs: Numbers) -> Callable[[int, int], np.ndarray[Any, Any]]:
        """`joined` for any range of the columns of `runs`, whose rows are its arguments."""
        blocks, starts, stops = runs
        if len(blocks) < _RUNS_WORTH_VIEWS or len(self._stored) > 1 or stops.max() >= 1 << 27:
            return lambda first, stop: self.joined(*runs[:, first:stop].tolist())
        (dtype,), is_used = self._stored, np.bincount(blocks, minlength=len(self._arrays)) > 0
        views = np.zeros((len(blocks), 4), np.int32)  # its bytes, an unused prefix, its buffer and its offset
        views[:, 0], views[:, 3] = (stops - starts) * dtype.itemsize, starts * dtype.itemsize
        views[:, 2] = (np.cumsum(is_used) - 1)[blocks]
        if len(short := np.flatnonzero(views[:, 0] <= INLINE_BYTES)):
            inline = np.zeros((len(short), INLINE_BYTES), np.uint8)
            inline[np.arange(INLINE_BYTES) < views[short, :1]] = self.joined(*runs[:, short].tolist()).view(np.uint8)
            views[short, 1:] = inline.view(np.int32)
        buffers = [None, *map(pa.py_buffer, [views, *itertools.compress(self._arrays, is_used.tolist())])]
        array = pa.Array.from_buffers(pa.binary_view(), len(views), buffers)
        return lambda first, stop: end_to_end(array[first:stop], dtype)
