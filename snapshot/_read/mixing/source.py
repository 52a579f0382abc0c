"""One source of a mixture, as one rank reads it: its own order, epoch after epoch, end to end."""

import math
from typing import NamedTuple

import numpy as np

from snapshot._read.fetch.buffer import Buffer, grouped
from snapshot._read.fetch.picking import Reading
from snapshot._read.loading.windows import rows_at
from snapshot._read.plan.exact import ExactShuffle
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.randomness import Numbers, key_of, running_total
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import LiveShuffle, StoredOrder
from snapshot._read.plan.whole import WholeShuffle
from snapshot._read.plan.window import Order, Window
from snapshot._read.rows.rows import Rows

_SMALL_BYTES = 1 << 20  # such a source has many epochs, and gets the order that is quickest to make
_IN_ORDER_BYTES = 16 << 20  # for each rank
_EPOCH_BYTES = 32 << 10  # starting an epoch takes as long as reading so much


class SourceSettings(NamedTuple):
    shuffle: Shuffle
    key: int
    shuffle_bytes: int
    lanes: int
    runs: int  # with `contiguous`, how many ranks there are; otherwise 0
    world_size: int


class SourceOrder:
    """A place counts on through the epochs. Its lane, in the mixture, is `place % lanes`."""

    def __init__(self, rows: Rows, settings: SourceSettings) -> None:
        self.rows, self._settings = rows, settings
        self._layout: Layout | None = None
        self._live = LiveShuffle(key_of(settings.key, 0), settings.shuffle_bytes, settings.lanes, coarse=True)
        self._orders: dict[int, Order] = {}
        self._rows_before = self._bytes_before = np.zeros(1)  # each chunk

    def layout(self) -> Layout:
        if self._layout is None or (self._layout.rows, self._layout.complete) != self.rows.extent():
            self._layout = layout = self.rows.layout()
            self._rows_before = layout.starts.astype(float)
            self._bytes_before = running_total(layout.sizes).astype(float)
        return self._layout

    def bytes_between(self, start: int, stop: int, rank: int) -> float:
        """About how much one rank takes of these places. Rows in stored order may be far from the average."""
        shuffle, _, _, _, runs, ranks = self._settings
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
            self._orders = {number: order for number, order in self._orders.items() if number == epoch - 1}
            self._orders[epoch] = self._order(epoch, layout)
        window = self._orders[epoch].window_at(position, layout)
        assert window is not None
        return place - position, window

    def _order(self, epoch: int, layout: Layout) -> Order:
        shuffle, key, shuffle_bytes, lanes, _, world_size = self._settings
        if not shuffle:
            return StoredOrder(min(shuffle_bytes, _IN_ORDER_BYTES * world_size))
        if shuffle == "live" and not epoch:
            return self._live
        if shuffle == "exact" or layout.sizes.sum() <= _SMALL_BYTES:
            return ExactShuffle(layout, key_of(key, epoch), shuffle_bytes)
        return WholeShuffle(layout, key_of(key, epoch), shuffle_bytes, lanes, coarse=True)

    def rows_in(self, window: Window, base: int, places: Numbers) -> Numbers:
        lanes, runs, count = self._settings.lanes, self._settings.runs, self.layout().rows
        if not runs:
            return rows_at(self.rows, window, places - base)
        # Each rank goes round its own run of the rows.
        depth, lane = np.divmod(places, lanes)
        run, slot = np.divmod(lane, max(lanes // runs, 1))
        first, stop = run * count // runs, (run + 1) * count // runs
        rows: Numbers = (first + (depth * (lanes // runs) + slot) % np.maximum(stop - first, 1)) % count
        return rows

    def rows_of(self, places: Numbers) -> Numbers:
        """For ascending places."""
        found = []
        while len(places):
            base, window = self.window_at(int(places[0]))
            count = np.searchsorted(places, base + window.stop)
            found.append(self.rows_in(window, base, places[:count]))
            places = places[count:]
        return np.concatenate(found)


class _Loaded(NamedTuple):
    places: Numbers  # ascending
    buffer: Buffer


class SourceReader:
    """Holds a rank's lanes of the windows that those lanes are in. Not thread-safe."""

    def __init__(self, order: SourceOrder, own_lanes: Numbers, needed: Numbers) -> None:
        """`needed` has how many rows each lane takes before the mixture stops."""
        self._order, self._own_lanes, self._needed, self._lanes = order, own_lanes, needed, len(needed)
        self._is_own = np.bincount(own_lanes, minlength=self._lanes) > 0
        self._loaded: list[_Loaded] = []
        self._next = 0  # the place after those that were loaded

    def release_before(self, depths: Numbers) -> None:
        """Given how many rows each lane has taken."""
        lowest = int((depths[self._own_lanes] * self._lanes + self._own_lanes).min())
        self._loaded = [loaded for loaded in self._loaded if loaded.places[-1] >= lowest]
        self._next = max(self._next, lowest)

    def release_all(self) -> None:
        self._loaded, self._next = [], 0

    def last_to_load(self, places: Numbers) -> int | None:
        """The last of these places that is in the rank's own lanes, if it is not loaded yet."""
        last = int(places.max(where=self._is_own[places % self._lanes], initial=-1))
        return last if last >= self._next else None

    def find(self, places: Numbers, reading: Reading) -> list[tuple[Buffer, Numbers, Numbers]]:
        """Buffers that hold the rows at these places: each with which of them it has, and where."""
        if len(self._loaded) == 1:  # as it mostly is
            held, buffer = self._loaded[0]
            if np.array_equal(held.take(at := held.searchsorted(places), mode="clip"), places):
                return [(buffer, np.arange(len(places)), at)]
        found, missing = [], np.ones(len(places), bool)
        owners = np.searchsorted([loaded.places[-1] for loaded in self._loaded], places)
        for owner, mine, _ in grouped(owners):
            if owner < len(self._loaded):
                held, buffer = self._loaded[owner]
                at = np.searchsorted(held, places[mine])
                if (is_there := held[at] == places[mine]).any():
                    found.append((buffer, mine[is_there], at[is_there]))
                    missing[mine[is_there]] = False
        if missing.any():  # in a short last step, a rank gets rows of other lanes
            wanted, at = np.unique(places[missing], return_inverse=True)
            buffer = self._order.rows.load(self._order.rows_of(wanted), None, reading)
            found.append((buffer, np.flatnonzero(missing), at))
        return found

    def load_through(self, last: int, reading: Reading) -> None:
        """As one buffer, since a small source may need many epochs at once."""
        places, rows = [], []
        while (first := self._own_from(self._next)) <= last:
            base, window = self._order.window_at(first)
            self._next = base + window.stop
            depths = np.arange(first // self._lanes, -(-self._next // self._lanes))
            own = (depths[:, None] * self._lanes + self._own_lanes)[depths[:, None] < self._needed[self._own_lanes]]
            if len(own := own[np.searchsorted(own, first) : np.searchsorted(own, self._next)]):
                places.append(own)
                rows.append(self._order.rows_in(window, base, own))
        buffer = self._order.rows.load(np.concatenate(rows), None, reading)
        self._loaded.append(_Loaded(np.concatenate(places), buffer))

    def _own_from(self, place: int) -> int:
        depth, lane = divmod(place, self._lanes)
        after, number = divmod(int(np.searchsorted(self._own_lanes, lane)), len(self._own_lanes))
        return (depth + after) * self._lanes + int(self._own_lanes[number])
