"""A window: a run of positions whose rows are read together, and mixed among themselves."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from snapshot._order.layout import Layout, cut
from snapshot._order.randomness import Numbers, key_of, permutation, shuffled_runs

# So little that every rank may as well read all of it.
_FEW_BLOCKS, _FEW_BYTES = 32, 1 << 20


@dataclass(frozen=True)
class Window:
    """This one leaves its rows in stored order."""

    start: int
    stop: int

    def rows_at(self, positions: Numbers) -> Numbers:
        return positions


class Order(Protocol):
    def window_at(self, position: int, layout: Layout) -> Window | None:
        """The window of a position below `layout.rows`, or None if that depends on rows yet to come."""


@dataclass(frozen=True)
class ShuffledWindow(Window):
    """Its pieces, shuffled, are cut into lanes, and a step takes the next row of every lane.

    So neighbouring slots of a step hold rows of neighbouring pieces, and a rank reads only its own run of them.
    """

    pieces: Numbers
    lanes: int
    epoch_key: int
    is_a_sample: bool  # of a larger dataset; lanes then keep a step from drawing twice on one piece

    def rows_at(self, positions: Numbers) -> Numbers:
        """It costs in proportion to the lanes that the positions span."""
        key, count = key_of(self.epoch_key, "window", self.start), self.stop - self.start
        if len(self.pieces) <= _FEW_BLOCKS or (not self.is_a_sample and self.pieces["size"].sum() <= _FEW_BYTES):
            rows: Numbers = np.sort(self._rows_of(self.pieces))[permutation(count, key)]
            return rows.take(positions - self.start)
        lanes = min(self.lanes, count)
        steps, rest = divmod(count, lanes)
        depth, lane = np.divmod(positions - self.start, lanes)
        if rest:  # an epoch's short last step draws on lanes that are evenly spread
            short = depth == steps
            lane[short] = lane[short] * lanes // rest
        low = int(lane.min())
        numbers = np.arange(low, int(lane.max()) + 2)
        edges = numbers * steps - (-numbers * rest // lanes)
        pieces = self.pieces[permutation(len(self.pieces), key_of(key, "pieces"))]
        rows = self._rows_of(cut(pieces, int(edges[0]), int(edges[-1])))
        depth += (edges - edges[0])[lane - low]
        del lane  # with tiny rows, these arrays outweigh the rows
        places = shuffled_runs(edges[:-1], np.diff(edges), key)[depth]
        places -= edges[0]
        found: Numbers = rows[places]
        return found

    def _rows_of(self, pieces: Numbers) -> Numbers:
        key = key_of(self.epoch_key, "blocks")
        return shuffled_runs(pieces["first"], pieces["rows"], key, (pieces["start"], pieces["count"]))
