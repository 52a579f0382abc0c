"""A version that fits in memory and is indexed all over, held as one buffer, whose draws cost nothing per block."""

from collections.abc import Callable

import numpy as np

from snapshot._read.fetch.block_buffer import BlockBuffer
from snapshot._read.fetch.blocks import BlockReader, Columns
from snapshot._read.fetch.buffer import Buffer, Interleaved
from snapshot._read.fetch.decoded import FOR_INDEXING, Key
from snapshot._read.plan.randomness import Numbers

_FEWEST_BLOCKS = 16
_BYTES_FOR_A_ROW = 24  # its number, and a view of its value


class Resident:
    """It takes the place of the version's blocks among those kept for indexing, under the same limit."""

    def __init__(self, reader: BlockReader) -> None:
        self._reader = reader
        self._unchecked = 0  # rows asked for since the kept blocks were last counted
        self._blocks = 0  # the version's, as of then

    def load(self, numbers: Numbers, columns: Columns, read: Callable[[Numbers, Columns], BlockBuffer]) -> Buffer:
        whole = FOR_INDEXING.get(self._reader.number, ("whole", columns))
        if whole is None and self._is_due(len(numbers), columns):
            whole = self._read_whole(columns, read)
        if whole is None:
            return read(numbers, columns)
        return Interleaved([whole], np.zeros(len(numbers), np.int64), numbers, whole.row_type)

    def _is_due(self, rows: int, columns: Columns) -> bool:
        """Once half the blocks have been read anyway, so that it at most doubles what is fetched."""
        version = self._reader.version
        self._unchecked += rows
        if 8 * self._unchecked < self._blocks or not version.complete:
            return False
        self._unchecked, self._blocks = 0, int(version.chunks["blocks"].sum())
        fits = int(version.chunks["raw_size"].sum()) + _BYTES_FOR_A_ROW * version.rows <= FOR_INDEXING.limit
        return fits and _FEWEST_BLOCKS <= self._blocks <= 2 * len(self._kept(columns))

    def _kept(self, columns: Columns) -> list[Key]:
        return [key for key in FOR_INDEXING.keys(self._reader.number) if key[-1] == columns]

    def _read_whole(self, columns: Columns, read: Callable[[Numbers, Columns], BlockBuffer]) -> Buffer:
        blocks = read(numbers := np.arange(self._reader.version.rows), columns)
        FOR_INDEXING.forget(self._reader.number, self._kept(columns))
        whole = BlockBuffer(blocks.parts, numbers, blocks.row_type)
        del blocks
        whole.seal()
        FOR_INDEXING.put(self._reader.number, ("whole", columns), whole, whole.size + _BYTES_FOR_A_ROW * whole.rows)
        return whole
