"""Which row is at which position of an epoch, whoever gets it."""

from collections.abc import Callable, Generator
from typing import NamedTuple, Protocol

import numpy as np

from snapshot._read.plan.bands import block_shuffle
from snapshot._read.plan.exact import ExactShuffle
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.randomness import Numbers, key_of
from snapshot._read.plan.spans import Picks, Stocked, Wait
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import LiveShuffle
from snapshot._read.plan.whole import with_large_rows_in_runs
from snapshot._read.plan.window import BlockWindow, Order, Window


class Shaped(Protocol):
    """All that a plan knows of a source. See `Rows`."""

    def extent(self) -> tuple[int, bool]: ...

    def layout(self) -> Layout: ...

    def from_stored_order(self, numbers: Numbers) -> Numbers: ...


class OrderSettings(NamedTuple):
    shuffle: Shuffle
    seed: int
    epoch: int
    shuffle_bytes: int
    lanes: int


class EpochOrder(Protocol):
    """Of a dataset or a mixture. One thread at a time may use it."""

    def extent(self) -> tuple[int, bool]:
        """How many positions have their rows by now, and whether that is all. The others go by its last answer."""

    def wait(self) -> Wait:
        """For the rows that the next positions lack."""

    def end_of_window(self, position: int) -> int | None:
        """Up to where rows are best read with this position's. None if that depends on rows yet to come."""

    def pick(self, positions: Numbers) -> Picks:
        """What is at any known positions."""

    def pick_to_read(self, positions: Numbers) -> tuple[Picks, Stocked | None]:
        """The same for a rank's positions, window after window, with how to read them."""


def decided(order: EpochOrder, stop: int) -> Generator[Wait, None, int]:
    """Waits until the positions before `stop` have their rows, and says how many of them the epoch has."""
    while True:
        known, is_complete = order.extent()
        if is_complete or not stop or (stop <= known and order.end_of_window(stop - 1) is not None):
            return min(stop, known)
        yield order.wait()


class DatasetOrder:
    def __init__(self, source: Shaped, order: Order, has_repeats: bool = False) -> None:
        """With `has_repeats`, each copy of a row gets an `rng` of its own."""
        self._has_repeats = has_repeats
        self._source, self._order, self._layout = source, order, source.layout()
        self.window: Window | None = None  # the last that `end_of_window` found

    def extent(self) -> tuple[int, bool]:
        if (self._layout.rows, self._layout.complete) != self._source.extent():
            self._layout = self._source.layout()
        return self._layout.rows, self._layout.complete

    def wait(self) -> Wait:
        return Wait(0, self._layout.rows + 1)

    def end_of_window(self, position: int) -> int | None:
        self.window = self._order.window_at(position, self._layout)
        return self.window.stop if self.window else None

    def pick(self, positions: Numbers) -> Picks:
        rows = rows_by_window(self._source, positions, self._window_at)
        return Picks.of(rows, numbers=positions if self._has_repeats else None)

    def pick_to_read(self, positions: Numbers) -> tuple[Picks, None]:
        return self.pick(positions), None

    def _window_at(self, position: int) -> tuple[int, Window]:
        window = self.window
        if window is None or not window.start <= position < window.stop:
            window = self._order.window_at(position, self._layout)
        assert window is not None
        return 0, window


def rows_by_window(source: Shaped, positions: Numbers, window_at: Callable[[int], tuple[int, Window]]) -> Numbers:
    """`window_at` gives a position's window, after the position from which that counts."""
    base, window = window_at(int(positions.min()))
    if positions.max() < base + window.stop:
        return rows_at(source, window, positions - base if base else positions)
    order, rows, done = np.argsort(positions, kind="stable"), np.empty_like(positions), 0
    ordered = positions[order]
    while done < len(ordered):
        base, window = window_at(int(ordered[done])) if done else (base, window)
        after = int(np.searchsorted(ordered, base + window.stop))
        rows[order[done:after]], done = rows_at(source, window, ordered[done:after] - base), after
    return rows


def rows_at(source: Shaped, window: Window, positions: Numbers) -> Numbers:
    numbers = window.rows_at(positions)
    return source.from_stored_order(numbers) if isinstance(window, BlockWindow) else numbers


def shuffled_order(source: Shaped, settings: OrderSettings, split: bool = True, banded: bool = False) -> Order:
    """Unless it is a live one, all the rows must be known."""
    shuffle, seed, epoch, shuffle_bytes, lanes = settings
    if not needs_every_row(shuffle, epoch):
        return LiveShuffle(key_of(seed, epoch), shuffle_bytes, lanes)
    return full_shuffle(source.layout(), settings, split, banded)


def full_shuffle(layout: Layout, settings: OrderSettings, split: bool, banded: bool) -> Order:
    shuffle, seed, epoch, shuffle_bytes, lanes = settings
    key = key_of(seed, epoch)
    if shuffle == "exact":
        return ExactShuffle(layout, key, shuffle_bytes)
    if banded and split:
        layout = with_large_rows_in_runs(layout, shuffle_bytes, lanes)
    return block_shuffle(layout, key, shuffle_bytes, lanes, banded, split)


def needs_every_row(shuffle: Shuffle, epoch: int) -> bool:
    return bool(shuffle) and not (shuffle == "live" and epoch == 0)
