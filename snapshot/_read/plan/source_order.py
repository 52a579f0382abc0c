"""One source of a mixture: its own order, epoch after epoch, end to end."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from snapshot._read.plan.bands import block_shuffle
from snapshot._read.plan.exact import ExactShuffle
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.orders import Shaped, rows_at, rows_by_window
from snapshot._read.plan.randomness import Numbers, key_of, running_total
from snapshot._read.plan.state import Regrouping, Shuffle
from snapshot._read.plan.stored import LiveShuffle, StoredOrder
from snapshot._read.plan.weighting import WeightedShuffle, Weights
from snapshot._read.plan.window import Computed, Order, Window

_SMALL_BYTES = 1 << 20  # such a source has many epochs, and gets the order that is quickest to make
_IN_ORDER_BYTES = 16 << 20  # for each rank
_KEPT_ROWS, _KEPT_EPOCHS = 1 << 13, 32  # a window may go over the same epochs of a small source twice
_FEW_STEPS = 4
_EPOCH_BYTES = 32 << 10  # starting an epoch takes as long as reading so much


class SourceSettings(NamedTuple):
    shuffle: Shuffle
    key: int
    shuffle_bytes: int
    lanes: int
    runs: int  # with `contiguous`, how many ranks there are; otherwise 0
    world_size: int
    is_banded: bool  # if it has the chunks for that
    regroupings: Sequence[Regrouping]
    weights: Callable[[], Weights] | None


class SourceOrder:
    """A place counts on through the epochs. Its lane, in the mixture, is `place % lanes`."""

    def __init__(self, rows: Shaped, settings: SourceSettings, taken: Callable[[int], Numbers]) -> None:
        """`taken` says how many rows each lane has taken before a position of the mixture."""
        self.rows, self._settings, self._weights = rows, settings, settings.weights
        self._reach = functools.cache(lambda position: int(taken(position).max()) * settings.lanes)
        self._layout: Layout | None = None
        self._live = LiveShuffle(key_of(settings.key, 0), settings.shuffle_bytes, settings.lanes, coarse=True)
        self._orders: dict[int, Order] = {}
        self._rows_before = self._bytes_before = np.zeros(1)  # each chunk

    def layout(self) -> Layout:
        last = self._layout
        if last is None or (not last.complete and (last.rows, False) != self.rows.extent()):
            self._layout = last = self.rows.layout()
            self._rows_before = last.starts.astype(float)
            self._bytes_before = running_total(last.sizes).astype(float)
        return last

    def bytes_between(self, start: int, stop: int, rank: int) -> float:
        """About how much one rank takes of these places. Rows in stored order may be far from the average."""
        shuffle, runs, ranks = self._settings.shuffle, self._settings.runs, self._settings.world_size
        first, count = 0, self.layout().rows
        if not count:
            return 0
        if runs:
            first, count = rank * count // runs, max((rank + 1) * count // runs - rank * count // runs, 1)
            start, stop, ranks = start // runs, -(-stop // runs), 1
        epochs, rest = divmod(stop, count)
        epochs -= start // count
        if shuffle and not (shuffle == "live" and start < count):
            size = (stop - start) * self._bytes_before[-1] / count
        else:
            edges = [first, first + start % count, first + rest, first + count]
            low, at_start, at_stop, high = np.interp(edges, self._rows_before, self._bytes_before)
            size = epochs * (high - low) + at_stop - at_start
        return float(size / ranks + min(epochs, (stop - start) / ranks) * _EPOCH_BYTES)

    def available(self) -> float:
        """How many places have their rows by now."""
        layout, settings = self.layout(), self._settings
        if layout.complete:
            return math.inf
        if settings.shuffle == "live":
            return self._live.decided(layout, layout.rows)
        return 0 if settings.shuffle or settings.runs else layout.rows

    def window_at(self, place: int) -> tuple[int, Window]:
        """The window of an available place, and the place at which its epoch begins."""
        layout = self.layout()
        epoch, position = divmod(place, layout.rows)
        if epoch not in self._orders:
            near = min(max(_KEPT_ROWS // layout.rows, 1), _KEPT_EPOCHS)
            self._orders = {number: order for number, order in self._orders.items() if abs(number - epoch) <= near}
            self._orders[epoch] = self._order(epoch, layout)
        window = self._orders[epoch].window_at(position, layout)
        assert window is not None
        base, regroupings = place - position, self._settings.regroupings if window.is_of_blocks else ()
        if self._settings.runs:
            return base, Computed(window.start, window.stop, lambda positions: self._in_runs(base + positions))
        last = next(
            (r for r in reversed(regroupings) if self._first_untouched(r.position) <= base + window.start), None
        )
        if last is None or last.width == self._settings.lanes:
            return base, window
        return base, Computed(window.start, window.stop, functools.partial(self._by_column, window, base, last))

    def _first_untouched(self, position: int) -> int:
        """A place from which on none is taken before a position of the mixture. Even passes may take any of a pass."""
        reach, count = self._reach(position), self.layout().rows
        return -(-reach // count) * count if reach > count and self.can_have_even_passes() else reach

    def _by_column(self, window: Window, base: int, regrouping: Regrouping, positions: Numbers) -> Numbers:
        """With the window's lanes in the order in which steps are dealt, so that each rank again has one run."""
        lanes, (position, width, column) = self._settings.lanes, astuple(regrouping)
        steps, rest = divmod(window.stop - window.start, lanes)
        depths, slots = np.divmod(positions - window.start, lanes)
        own = (np.arange(lanes) + (base + window.start - position % width) % lanes) % lanes
        keys = own % width // column * lanes + own
        for step, count in ((depths < steps, lanes), (depths == steps, rest)):
            slots[step] = np.sort(keys[:count]).searchsorted(keys[slots[step]])
        return rows_at(self.rows, window, window.start + depths * lanes + slots)

    def _order(self, epoch: int, layout: Layout) -> Order:
        if self._weights is None:
            return self._shuffle(epoch, layout)
        key = key_of(self._settings.key, epoch, "draws")
        return WeightedShuffle(self._weights(), layout, key, functools.partial(self._shuffle, epoch))

    def _shuffle(self, epoch: int, layout: Layout) -> Order:
        shuffle, key, shuffle_bytes, lanes, _, world_size, is_banded, *_ = self._settings
        if not shuffle:
            return StoredOrder(min(shuffle_bytes, _IN_ORDER_BYTES * world_size))
        if shuffle == "live" and not epoch:
            return self._live
        if shuffle == "exact" or layout.sizes.sum() <= _SMALL_BYTES:
            return ExactShuffle(layout, key_of(key, epoch), shuffle_bytes)
        return block_shuffle(layout, key_of(key, epoch), shuffle_bytes, lanes, is_banded, coarse=True)

    def _in_runs(self, places: Numbers) -> Numbers:
        """Each rank goes round its own run of the rows."""
        lanes, runs, count = self._settings.lanes, self._settings.runs, self.layout().rows
        depth, lane = np.divmod(places, lanes)
        run, slot = np.divmod(lane, max(lanes // runs, 1))
        first, stop = run * count // runs, (run + 1) * count // runs
        rows: Numbers = (first + (depth * (lanes // runs) + slot) % np.maximum(stop - first, 1)) % count
        return rows

    def rows_of(self, places: Numbers) -> Numbers:
        return rows_by_window(self.rows, places, self.window_at)

    def can_have_even_passes(self) -> bool:
        """A block shuffle of several windows keeps each lane in its own blocks throughout, and so does a run."""
        shuffle, _, shuffle_bytes, _, runs, *_ = self._settings
        return not runs and (shuffle in (False, "exact") or self.layout().sizes.sum() <= shuffle_bytes)

    def fits_a_rank(self) -> bool:
        """Whether all of it takes no more room than a rank's part of a window."""
        (shuffle, _, shuffle_bytes, _, runs, ranks, *_), layout = self._settings, self.layout()
        room = shuffle_bytes // ranks if shuffle else min(shuffle_bytes // ranks, _IN_ORDER_BYTES)
        return layout.complete and not runs and bool(layout.weights(shuffle_bytes).sum() <= room)

    def is_small(self) -> bool:
        layout = self.layout()
        return bool(layout.sizes.sum() <= _SMALL_BYTES or layout.rows <= _FEW_STEPS * self._settings.lanes)
