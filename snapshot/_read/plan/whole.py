"""The shuffle of a whole dataset. docs/reference/shuffle.md describes the same steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.layout import Layout, cut, in_runs, joined, row_at_weight, share, weigh
from snapshot._read.plan.randomness import Numbers, hashes, key_of, permutation, running_total
from snapshot._read.plan.window import FEW_LANES, ShuffledWindow, Window

_CHUNKS_IN_A_GROUP = 1024  # their indexes are read before the group's first row
_LEAST_WINDOWS_IN_A_GROUP = 4
_FEWEST_PIECES, _MOST_PIECES = 64, 256  # that a window asks for
_SMALL_BUFFER, _MOST_PIECES_IN_A_SMALL_BUFFER = 160 << 20, 768  # a larger one holds enough whole blocks
_MOST_READS_OF_A_BLOCK = 8
_CHEAP_BYTES = 64 << 20  # a small dataset may be read more often than that, up to this much
_RUN_BYTES, _RUN_ROWS = 1 << 20, 16


class _PieceGroup(NamedTuple):
    pieces: Numbers
    before: Numbers  # the running total of their rows
    cuts: Numbers  # the positions where its windows start, and where the last stops


class WholeShuffle:
    def __init__(
        self, layout: Layout, epoch_key: int, shuffle_bytes: int, lanes: int, split: bool = True, coarse: bool = False
    ) -> None:
        """Without `split`, no block is spread over windows to mix small ones better.

        A `coarse` one reads each block once on one rank however small its buffer, and starts after few indexes.
        """
        self._layout, self._key, self._bytes, self._lanes = (
            in_runs(layout, shuffle_bytes),
            epoch_key,
            shuffle_bytes,
            lanes,
        )
        self._is_coarse = coarse or layout.rows_span_blocks
        self._split = split and not self._is_coarse and not layout.is_in_runs
        most_chunks = self._chunks_in_a_group(shuffle_bytes, self._is_coarse)
        chunks, count = len(layout.sizes), group_count(layout, shuffle_bytes, most_chunks)
        self._chunks = self._chunk_order(count)
        self._chunk_edges = np.arange(count + 1) * chunks // count
        self._row_edges = running_total(np.diff(layout.starts)[self._chunks])[self._chunk_edges]
        self._cut_edges = np.append(self._on_steps(self._row_edges[:-1]), layout.rows)
        self._groups: dict[int, _PieceGroup] = {}

    def _chunks_in_a_group(self, shuffle_bytes: int, coarse: bool) -> int:
        return min(max(shuffle_bytes >> 18, 16), _CHUNKS_IN_A_GROUP) if coarse else _CHUNKS_IN_A_GROUP

    def _chunk_order(self, groups: int) -> Numbers:
        return permutation(len(self._layout.sizes), key_of(self._key, "chunks"))

    def window_at(self, position: int, layout: Layout) -> Window:
        cuts = self._group(int(np.searchsorted(self._cut_edges, position, "right")) - 1).cuts
        after = int(np.searchsorted(cuts, position, "right"))
        start, stop = int(cuts[after - 1]), int(cuts[after])
        parts = []
        edges = self._row_edges
        for number in range(int(np.searchsorted(edges, start, "right")) - 1, int(np.searchsorted(edges, stop))):
            group, base = self._group(number), int(edges[number])
            parts.append(cut(group.pieces, start - base, stop - base, group.before))
        kind = stop - start < layout.rows, self._is_coarse, self._layout.is_in_runs
        return ShuffledWindow(start, stop, np.concatenate(parts), self._lanes, self._key, *kind)

    def _on_steps(self, positions: Numbers) -> Numbers:
        """Windows start on a step, and early enough that a short last step is never a window of its own."""
        steps: Numbers = np.minimum(positions, max(self._layout.rows - self._lanes, 0)) // self._lanes
        return steps * self._lanes

    def _group(self, number: int) -> _PieceGroup:
        if number not in self._groups:
            self._groups = {n: group for n, group in self._groups.items() if abs(n - number) == 1}
            self._groups[number] = self._plan(number)
        return self._groups[number]

    def _plan(self, number: int) -> _PieceGroup:
        blocks = self._layout.blocks_of(np.sort(self._chunks[slice(*self._chunk_edges[number : number + 2])]))
        weights = weigh(blocks["size"], blocks["rows"], 1, self._bytes)
        rows, weight = int(blocks["rows"].sum()), int(weights.sum())
        windows = max(min(-(-weight // self._bytes), rows // self._lanes), 1)
        parts = self._parts_of_a_block(weights, windows)

        order = dealt(len(blocks) * parts, windows, key_of(self._key, "deal", number))
        pieces = blocks[order // parts]
        del blocks  # with a thousand ranks, these tables rival a rank's windows
        if parts > 1:
            pieces = parts_of(pieces, order % parts, parts)
            order, pieces = order[pieces["count"] > 0], pieces[pieces["count"] > 0]

        before = running_total(pieces["count"])
        weight_before = running_total(share(weights[order // parts], pieces["count"], pieces["rows"]))
        marks = share(weight_before[-1], np.arange(1, windows), np.asarray(windows))
        inner = self._on_steps(self._row_edges[number] + row_at_weight(before, weight_before, marks))
        return _PieceGroup(pieces, before, np.unique(np.append(inner, self._cut_edges[number : number + 2])))

    def _parts_of_a_block(self, weights: Numbers, windows: int, bands: int = 1) -> int:
        """A batch is only as varied as its window has pieces, but each part of a block is another read of it."""
        if windows == 1 or not self._split:
            return 1
        batch = _MOST_PIECES if self._lanes == 1 else self._lanes  # callers make their own batches of single rows
        limit = _MOST_PIECES_IN_A_SMALL_BUFFER if self._bytes < _SMALL_BUFFER else _MOST_PIECES
        wanted = min(max(batch, _FEWEST_PIECES), limit) * windows
        total = int(weights.sum())
        blocks = bands * total**2 // sum(weight * weight for weight in weights.tolist())  # small ones hardly count
        most = max(_MOST_READS_OF_A_BLOCK, _CHEAP_BYTES // int(self._layout.sizes.sum() + 1))
        return max(min((10 * wanted + 7 * blocks) // (10 * blocks), windows, most), 1)


def with_large_rows_in_runs(layout: Layout, shuffle_bytes: int, lanes: int) -> Layout:
    """A request for a block of two or three rows costs more than its bytes. Each lane still gets a run of its own."""
    size, blocks = int(layout.sizes.sum()), int(layout.block_counts.sum())
    if size <= shuffle_bytes or layout.rows_span_blocks:
        return layout
    group = size // group_count(layout, shuffle_bytes)
    room = group // max(-(-group // shuffle_bytes), 1) // (_MOST_PIECES if lanes <= FEW_LANES else lanes)
    length = min((_RUN_BYTES * blocks + size // 2) // size, _RUN_ROWS * blocks // layout.rows, room * blocks // size)
    return replace(joined(layout, length), is_in_runs=True) if length > 1 else layout


def group_count(layout: Layout, shuffle_bytes: int, most_chunks: int = _CHUNKS_IN_A_GROUP) -> int:
    filled = int(layout.weights(shuffle_bytes).sum()) // (_LEAST_WINDOWS_IN_A_GROUP * shuffle_bytes)
    return max(min(-(-len(layout.sizes) // most_chunks), filled), 1)


def parts_of(blocks: Numbers, part: Numbers, parts: Numbers | int) -> Numbers:
    """Each becomes that one of so many equal pieces of itself, in place."""
    blocks["start"] = blocks["rows"] * part // parts
    blocks["count"] = blocks["rows"] * (part + 1) // parts - blocks["start"]
    return blocks


def dealt(count: int, hands: int, key: int) -> Numbers:
    """Deal each `hands` neighbours out at random, one to a hand, and lay the hands end to end.

    Every hand is then an even sample of the stored order, which chance alone would not make it.
    """
    hands = min(hands, count)
    numbers = np.arange(-(-count // hands) * hands).reshape(-1, hands)
    order: Numbers = (np.argsort(hashes(numbers, key), axis=1) + numbers[:, :1]).T.ravel()
    return order[order < count]
