"""A dataset's rows as an order sees them."""

import functools

import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot._order.layout import Layout, share, whole_blocks
from snapshot._order.randomness import Numbers
from snapshot._table.blocks import BlockReader

# Which rows of the view a dataset has: all, a run of them, or any by number.
Selection = range | Numbers | None


class Rows:
    """Numbers a selection from 0. A shuffle numbers it in stored order, so that neighbours share blocks."""

    def __init__(self, reader: BlockReader, selection: Selection, shuffled: bool) -> None:
        self._reader, self._selection, self._shuffled = reader, selection, shuffled

    @functools.cached_property
    def _sorted(self) -> Selection:
        return np.sort(self._selection) if isinstance(self._selection, np.ndarray) else self._selection

    def in_view(self, numbers: Numbers) -> Numbers:
        """The view's numbers for these rows."""
        picked = self._sorted if self._shuffled else self._selection
        if picked is None:
            return numbers
        return numbers + picked.start if isinstance(picked, range) else picked[numbers]

    def layout(self) -> Layout:
        """As of now."""
        view = self._reader.view
        complete = self._selection is not None or view.complete  # asked first, as another thread may poll
        table = view.chunks
        stored_starts = view.starts[: len(table) + 1]
        starts = self._count_before(stored_starts)
        rows = np.diff(starts)
        chunks = np.flatnonzero(rows)
        sizes = share(table["raw_size"][chunks].astype(np.int64), rows[chunks], np.diff(stored_starts)[chunks])
        blocks = np.minimum(table["blocks"][chunks].astype(np.int64), rows[chunks])
        starts = np.append(starts[chunks], starts[-1])
        return Layout(starts, sizes, blocks, complete, lambda some: self._blocks_of(chunks[some]))

    def _count_before(self, view_rows: Numbers) -> Numbers:
        picked = self._sorted
        if picked is None:
            return view_rows
        if isinstance(picked, range):
            return (view_rows - picked.start).clip(0, len(picked))
        return np.searchsorted(picked, view_rows)

    def _blocks_of(self, chunks: Numbers) -> Numbers:
        blocks = self._reader.blocks_of(chunks)
        firsts = self._count_before(blocks.firsts)
        rows = self._count_before(blocks.firsts + blocks.rows) - firsts
        return whole_blocks(firsts, rows, share(blocks.sizes, rows, blocks.rows))


def describe(selection: Selection) -> str:
    """A short text that tells selections apart."""
    if selection is None:
        return ":"
    if isinstance(selection, range):
        return f"{selection.start}:{selection.stop}"
    return f"{len(selection)} taken, {xxh3_64_hexdigest(selection.astype('<i8').tobytes())}"
