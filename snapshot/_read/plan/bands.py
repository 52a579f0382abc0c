"""The shuffle of many chunks. Its lanes lie in bands with chunks of their own, so a rank plans only its own band.

The manifest alone decides which rows a band has and where windows end. See docs/reference/shuffle.md.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snapshot._read.plan.layout import Layout, clipped, cut, share, weigh
from snapshot._read.plan.randomness import Numbers, hashes, key_of, running_total, runs
from snapshot._read.plan.sorting import distinct, grouped
from snapshot._read.plan.whole import WholeShuffle, dealt, group_count, parts_of
from snapshot._read.plan.window import BlockWindow, ShuffledWindow, Window

_CHUNKS_IN_A_BAND = 128  # of one group; a rank reads their indexes before its first row
_LEAST_BAND_BYTES = 32 << 20  # of a window: a block of each of those chunks
_BLOCKS_WORTH_HALVING = 32  # of a chunk; the one in its middle is read twice
_MANY_ROWS = 8  # times the mean; such a block is cut up, or it would crowd the others out of its window


def block_shuffle(
    layout: Layout, key: int, shuffle_bytes: int, lanes: int, banded: bool, split: bool = True, coarse: bool = False
) -> WholeShuffle:
    if banded and (bands := bands_for(layout, shuffle_bytes, lanes)) > 1:
        return BandedShuffle(layout, key, shuffle_bytes, lanes, bands, coarse)
    return WholeShuffle(layout, key, shuffle_bytes, lanes, split, coarse)


def bands_for(layout: Layout, shuffle_bytes: int, lanes: int) -> int:
    """A divisor of the lanes, so that most ranks lie in one band. Unlike chunks would make unlike bands: they get 1."""
    in_a_group = len(layout.sizes) // group_count(layout, shuffle_bytes)
    if in_a_group <= 2 * _CHUNKS_IN_A_BAND or not all(map(_are_alike, (np.diff(layout.starts), layout.sizes))):
        return 1
    enough = -(-in_a_group // _CHUNKS_IN_A_BAND)
    counts = [n for n in range(2, min(2 * enough, shuffle_bytes // _LEAST_BAND_BYTES + 1)) if not lanes % n]
    return next((count for count in counts if count >= enough), max(counts, default=1))


def _are_alike(sizes: Numbers) -> bool:
    """Whether their standard deviation is at most their mean. Whole numbers sum alike everywhere."""
    sizes = sizes >> max(int(sizes.max()).bit_length() - 16, 0)
    return len(sizes) * int((sizes * sizes).sum()) <= 2 * int(sizes.sum()) ** 2


def _halved(layout: Layout, count: int) -> Layout:
    """With the halves of up to so many of the longest chunks as chunks of their own, which other bands may get."""
    rows = np.diff(layout.starts)
    longest = np.argsort(-rows, kind="stable")
    longest = longest[layout.block_counts[longest] >= _BLOCKS_WORTH_HALVING][: max(count, 0)]
    starts, _ = distinct(np.append(layout.starts, layout.starts[longest] + rows[longest] // 2))
    owners = np.searchsorted(layout.starts, starts[:-1], "right") - 1
    sizes, counts = (share(each[owners], np.diff(starts), rows[owners]) for each in (layout.sizes, layout.block_counts))

    def blocks_of(chunks: Numbers) -> Numbers:
        blocks, lows, highs = layout.blocks_of(np.unique(owners[chunks])), starts[chunks], starts[chunks + 1]
        firsts = np.searchsorted(blocks["first"], lows, "right") - 1
        held = np.searchsorted(blocks["first"], highs) - firsts
        return clipped(blocks[runs(firsts, held)], np.repeat(lows, held), np.repeat(highs, held))

    return Layout(starts, sizes, counts, layout.complete, blocks_of)


@dataclass(frozen=True)
class BandedWindow(BlockWindow):
    """Each step has an equal run of slots from every band."""

    lanes: int
    bands: int
    band: Callable[[int], ShuffledWindow]

    def first_band(self) -> tuple[ShuffledWindow, int]:
        return self.band(0), self.bands

    def rows_at(self, positions: Numbers) -> Numbers:
        (steps, rest), width = divmod(self.stop - self.start, self.lanes), self.lanes // self.bands
        depths, slots = np.divmod(positions - self.start, self.lanes)
        bands, rows = slots // width, np.empty_like(positions)
        if rest:
            short = depths == steps
            bands[short] = slots[short] * self.bands // rest
        for band, mine, _ in grouped(bands):
            window, depth = self.band(band), depths[mine]
            first = np.where(depth == steps, -(-band * rest // self.bands), band * width)
            rows[mine] = window.rows_at(window.start + depth * width + slots[mine] - first)
        return rows


class BandedShuffle(WholeShuffle):
    """Within it, the chunks of all groups and bands lie end to end, and a place counts the rows along them."""

    def __init__(
        self, layout: Layout, epoch_key: int, shuffle_bytes: int, lanes: int, bands: int, coarse: bool = False
    ) -> None:
        self._bands = bands
        if not (coarse or layout.rows_span_blocks or layout.is_in_runs):  # those have too few pieces to gain by it
            groups = group_count(layout, shuffle_bytes, self._chunks_in_a_group(shuffle_bytes, coarse))
            layout = _halved(layout, groups * bands * _CHUNKS_IN_A_BAND - len(layout.sizes))
        super().__init__(layout, epoch_key, shuffle_bytes, lanes, coarse=coarse)
        self._before = running_total(np.diff(layout.starts)[self._chunks])
        self._weights = np.diff(running_total(layout.weights(shuffle_bytes)[self._chunks])[self._chunk_edges])
        self._planned = dict[tuple[int, int], tuple[Numbers, Numbers]]()  # by group and band

    def _chunks_in_a_group(self, shuffle_bytes: int, coarse: bool) -> int:
        return max(super()._chunks_in_a_group(shuffle_bytes, coarse), self._bands * _CHUNKS_IN_A_BAND)

    def _chunk_order(self, groups: int) -> Numbers:
        return dealt(len(self._layout.sizes), groups * self._bands, key_of(self._key, "chunks"))

    def _windows_in(self, group: int) -> tuple[int, int]:
        """And its whole steps."""
        steps = int(self._cut_edges[group + 1] - self._cut_edges[group]) // self._lanes
        return max(min(-(-int(self._weights[group]) // self._bytes), steps), 1), steps

    def window_at(self, position: int, layout: Layout) -> Window:
        group = int(np.searchsorted(self._cut_edges, position, "right")) - 1
        (base, end), (windows, steps) = self._cut_edges[group : group + 2].tolist(), self._windows_in(group)
        number = min((((position - base) // self._lanes + 1) * windows - 1) // max(steps, 1), windows - 1)
        start = base + number * steps // windows * self._lanes
        stop = end if number == windows - 1 else base + (number + 1) * steps // windows * self._lanes
        return BandedWindow(start, stop, self._lanes, self._bands, lambda band: self._window(group, band, start, stop))

    def _rows_before(self, band: int, count: int) -> int:
        """Of a group's first `count` positions, how many the bands before this one have."""
        return -(-band * count // self._bands)

    def _window(self, group: int, band: int, start: int, stop: int) -> ShuffledWindow:
        base, end = self._cut_edges[group : group + 2].tolist()
        first, last = (base + self._rows_before(each, end - base) for each in (band, band + 1))
        low, high = (self._rows_before(band + 1, n - base) - self._rows_before(band, n - base) for n in (start, stop))
        if (group, band) not in self._planned:
            self._planned = {key: each for key, each in self._planned.items() if abs(key[0] - group) <= 1}
            pieces = self._pieces(first, last, self._windows_in(group)[0])
            self._planned[group, band] = pieces, running_total(pieces["count"])
        pieces, before = self._planned[group, band]
        pieces = cut(pieces, low, high, before)
        pieces = pieces[np.argsort(self._points(pieces, key_of(self._key, "pieces", first + low)), kind="stable")]
        width, kind = self._lanes // self._bands, (True, self._is_coarse, self._layout.is_in_runs)
        return ShuffledWindow(first + low, first + high, pieces, width, self._key, *kind, is_laid_out=True)

    def _pieces(self, first: int, last: int, windows: int) -> Numbers:
        """Those of the places [first, last), with each chunk's and each block's spread evenly among them."""
        held = np.arange(np.searchsorted(self._before, first, "right") - 1, np.searchsorted(self._before, last))
        held = held[np.argsort(self._chunks[held])]
        blocks, starts = self._layout.blocks_of(self._chunks[held]), self._layout.starts[self._chunks[held]]
        shifts = (starts - self._before[held])[np.searchsorted(starts, blocks["first"], "right") - 1]
        blocks, key = clipped(blocks, first + shifts, last + shifts), key_of(self._key, "deal", first)
        points = self._points(blocks, key)  # and part i of a block's n lies in the i-th n-th of the whole
        least = self._parts_of_a_block(weigh(blocks["size"], blocks["rows"], 1, self._bytes), windows, self._bands)
        counts = np.clip(-(-blocks["rows"] * len(blocks) // (_MANY_ROWS * (last - first))), least, windows)
        part, parts = runs(np.zeros_like(counts), counts), np.repeat(counts, counts)
        order = np.argsort((part << 31 | np.repeat(points, counts)) // parts, kind="stable")
        pieces = parts_of(np.repeat(blocks, counts), part, parts)[order]
        kept: Numbers = pieces[pieces["count"] > 0]
        return kept

    def _points(self, pieces: Numbers, key: int) -> Numbers:
        """Of a chunk's n, in a random order, piece i lies in the i-th n-th of a line. So any run is an even sample."""
        chunks, turns = np.searchsorted(self._layout.starts, pieces["first"], "right"), np.arange(len(pieces))
        order = np.lexsort((hashes(turns, key_of(key, "turns")), chunks))
        ordered = chunks[order]
        turns[order] = turns - np.searchsorted(ordered, ordered)
        sizes = np.searchsorted(ordered, chunks, "right") - np.searchsorted(ordered, chunks)
        points: Numbers = (turns << 31 | (hashes(chunks, key) >> np.uint64(33)).view(np.int64)) // sizes
        return points
