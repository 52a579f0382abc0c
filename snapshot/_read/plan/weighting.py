"""An epoch whose rows are drawn by weight. The draws are made in stored order, and then shuffled as rows would be."""

from collections.abc import Callable

import numpy as np

from snapshot._read.plan.layout import Layout, share, whole_blocks
from snapshot._read.plan.randomness import Numbers, hashes, running_total, runs
from snapshot._read.plan.window import Computed, Order, Window

# A block is drawn on in one window, unless a rare class lies in it. That is spread, for an eighth more reads at most.
_MOST_DRAWS_OF_A_ROW = 8


class Weights:
    """As whole numbers, which add up alike on every machine."""

    def __init__(self, by_row: Numbers, from_stored_order: Callable[[Numbers], Numbers]) -> None:
        self.is_drawn, in_stored_order = by_row > 0, by_row[from_stored_order(np.arange(len(by_row)))]
        scale = 1 << 62 - len(in_stored_order).bit_length()
        self.before = running_total((in_stored_order / in_stored_order.max() * scale).astype(np.int64))
        self.count, self.from_stored_order = len(in_stored_order), from_stored_order


class WeightedShuffle:
    """Draw `i` is a random point of the `i`-th even part of the total weight, so a row gets its due to within two."""

    def __init__(self, weights: Weights, layout: Layout, key: int, shuffle: Callable[[Layout], Order]) -> None:
        self._weights, self._key = weights, key
        self._layout = self._of_draws(layout)
        self._order = shuffle(self._layout)

    def window_at(self, position: int, layout: Layout) -> Window:
        window = self._order.window_at(position, self._layout)
        assert window is not None
        return Computed(window.start, window.stop, lambda at: self._rows_of(window.rows_at(at)), window.is_of_blocks)

    def _points(self, draws: Numbers) -> Numbers:
        total, count = self._weights.before[-1], np.asarray(self._weights.count)
        low, high = share(total, draws, count), share(total, draws + 1, count)
        points: Numbers = low + (hashes(draws, self._key) >> np.uint64(1)).view(np.int64) % np.maximum(high - low, 1)
        return points

    def _rows_of(self, draws: Numbers) -> Numbers:
        order, rows = np.argsort(draws), np.empty_like(draws)  # ascending searches are several times as quick
        rows[order] = np.searchsorted(self._weights.before, self._points(draws[order]), "right") - 1
        return self._weights.from_stored_order(rows)

    def _draws_before(self, rows: Numbers) -> Numbers:
        marks, count = self._weights.before[rows], self._weights.count
        found = np.zeros_like(rows)
        for bit in reversed(range(count.bit_length())):
            further = np.minimum(found + (1 << bit), count)
            found = np.where(self._points(further - 1) < marks, further, found)
        return found

    def _of_draws(self, layout: Layout) -> Layout:
        starts = self._draws_before(layout.starts)
        chunks = np.flatnonzero(np.diff(starts))
        sizes = share(layout.sizes, np.diff(starts), np.diff(layout.starts))[chunks]

        def blocks_of(some: Numbers) -> Numbers:
            blocks = layout.blocks_of(chunks[some])
            firsts = self._draws_before(blocks["first"])
            draws = self._draws_before(blocks["first"] + blocks["rows"]) - firsts
            parts = -(-draws // (blocks["rows"] * _MOST_DRAWS_OF_A_ROW))
            own, part = np.repeat(np.arange(len(blocks)), parts), runs(np.zeros_like(parts), parts)
            low, high = (share(draws[own], each, parts[own]) for each in (part, part + 1))
            return whole_blocks(
                firsts[own] + low, high - low, share(blocks["size"][own], high - low, blocks["rows"][own])
            )

        starts = np.append(starts[chunks], starts[-1])
        return Layout(starts, sizes, layout.block_counts[chunks], True, blocks_of, layout.rows_span_blocks)
