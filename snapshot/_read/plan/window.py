"""A window: a run of positions whose rows are read together, and mixed among themselves."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from snapshot._read.plan.layout import Layout, cut
from snapshot._read.plan.randomness import (
    GOLDEN,
    Numbers,
    hashes,
    key_of,
    permutation,
    running_total,
    runs,
    shuffled_runs,
)

# So little that every rank may as well read all of it.
_FEW_BLOCKS, _FEW_BYTES = 32, 1 << 20
FEW_LANES = 16  # callers are likely to join such steps into larger batches
_FEW_ROWS = 1 << 15  # lanes that lie between wanted ones then cost less than a call for each run


@dataclass(frozen=True)
class Window:
    """This one leaves its rows in stored order."""

    start: int
    stop: int

    def rows_at(self, positions: Numbers) -> Numbers:
        return positions

    @property
    def is_of_blocks(self) -> bool:
        """If not, it only paces the reading, and begins wherever it was asked for."""
        return isinstance(self, BlockWindow)


@dataclass(frozen=True)
class Computed(Window):
    """One whose rows a function gives."""

    rows_of: Callable[[Numbers], Numbers]
    is_of_blocks: bool = False

    def rows_at(self, positions: Numbers) -> Numbers:
        return self.rows_of(positions)


class Order(Protocol):
    def window_at(self, position: int, layout: Layout) -> Window | None:
        """The window of a position below `layout.rows`, or None if that depends on rows yet to come."""


class BlockWindow(Window, ABC):
    """One that is made of blocks. It numbers rows as their layout does."""

    @abstractmethod
    def first_band(self) -> tuple["ShuffledWindow", int]:
        """And how many like it the window has."""


@dataclass(frozen=True)
class ShuffledWindow(BlockWindow):
    """Its pieces, shuffled, are cut into lanes, and a step takes the next row of every lane.

    So neighbouring slots of a step hold rows of neighbouring pieces, and a rank reads only its own run of them.
    """

    pieces: Numbers
    lanes: int
    epoch_key: int
    is_a_sample: bool  # of a larger dataset; lanes then keep a step from drawing twice on one piece
    is_coarse: bool = False  # it has few pieces, so they are cut into lanes as they lie, however few they are
    is_in_step: bool = False  # so too, and lanes are permuted alike, so no step draws twice on a piece that fits one
    is_laid_out: bool = False  # its pieces are shuffled already

    def first_band(self) -> tuple["ShuffledWindow", int]:
        return self, 1

    @property
    def has_lanes(self) -> bool:
        """If not, all its rows are permuted together."""
        has_enough = self.is_coarse or self.is_in_step or len(self.pieces) > _FEW_BLOCKS
        return has_enough and (self.is_a_sample or self.pieces["size"].sum() > _FEW_BYTES)

    def rows_at(self, positions: Numbers) -> Numbers:
        """It costs in proportion to the lanes that the positions are in."""
        key, count = key_of(self.epoch_key, "window", self.start), self.stop - self.start
        if not self.has_lanes:
            rows: Numbers = np.sort(self._rows_of(self.pieces))[permutation(count, key)]
            return rows.take(positions - self.start)
        lanes = min(self.lanes, count)
        steps, rest = divmod(count, lanes)
        depth, lane = np.divmod(positions - self.start, lanes)
        if rest:  # an epoch's short last step draws on lanes that are evenly spread
            short = depth == steps
            lane[short] = lane[short] * lanes // rest
        if self.is_in_step:
            depth = np.append(_spread(steps, key), steps)[depth]
        numbers, is_wanted = np.arange(lanes + 1), np.zeros(lanes, bool)
        edges, is_wanted[lane] = numbers * steps - (-numbers * rest // lanes), True
        if edges[(last := lane.max()) + 1] - edges[first := lane.min()] <= _FEW_ROWS:
            is_wanted[first:last] = True
        depth += running_total(np.diff(edges) * is_wanted)[lane]
        del lane  # with tiny rows, these arrays outweigh the rows
        pieces = self.pieces if self.is_laid_out else self.pieces[permutation(len(self.pieces), key_of(key, "pieces"))]
        before, wanted = running_total(pieces["count"]), np.flatnonzero(np.diff(is_wanted, prepend=False, append=False))
        found = [self._in_lanes(pieces, before, edges[low : high + 1], key) for low, high in wanted.reshape(-1, 2)]
        return (found[0] if len(found) == 1 else np.concatenate(found)).take(depth)

    def _in_lanes(self, pieces: Numbers, before: Numbers, edges: Numbers, key: int) -> Numbers:
        """The rows of a run of lanes, lane after lane."""
        pieces = cut(pieces, int(edges[0]), int(edges[-1]), before)
        if self.is_in_step:
            return runs(pieces["first"] + pieces["start"], pieces["count"])
        if self.is_a_sample and self.lanes <= FEW_LANES:
            places = _in_rounds(pieces["count"], edges, key)
        else:
            places = shuffled_runs(edges[:-1], np.diff(edges), key)
            places -= edges[0]
        rows: Numbers = self._rows_of(pieces)[places]
        return rows

    def _rows_of(self, pieces: Numbers) -> Numbers:
        if self.is_coarse:
            return runs(pieces["first"] + pieces["start"], pieces["count"])
        key = key_of(self.epoch_key, "blocks")
        return shuffled_runs(pieces["first"], pieces["rows"], key, (pieces["start"], pieces["count"]))


def _spread(count: int, key: int) -> Numbers:
    """A permutation whose neighbours lie far apart: each is about 0.618 of the way round from the last."""
    return np.argsort(np.argsort(np.arange(count, dtype=np.uint64) * np.uint64(GOLDEN) + np.uint64(key)))


def _in_rounds(counts: Numbers, edges: Numbers, key: int) -> Numbers:
    """Permute each lane so that every piece is spread evenly along it. The places count from the first edge."""
    cuts = np.union1d(edges, edges[0] + running_total(counts))
    lanes = []
    for start, stop in itertools.pairwise(edges.tolist()):
        sizes = np.diff(cuts[(cuts >= start) & (cuts <= stop)])
        # Row i of a piece's n goes to a random point of the lane's i-th n-th. Whole numbers sort alike everywhere.
        points = runs(np.zeros_like(sizes), sizes) << 31
        points |= (hashes(np.arange(start, stop), key) >> np.uint64(33)).view(np.int64)
        points //= np.repeat(sizes, sizes)
        points <<= 32
        points |= np.arange(stop - start)
        points.sort()
        points &= (1 << 32) - 1
        points += start - edges[0]
        lanes.append(points)
    return np.concatenate(lanes)
