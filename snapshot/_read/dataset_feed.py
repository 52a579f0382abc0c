"""The feed of one dataset."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot._notices import notice
from snapshot._read.advice import advice_on
from snapshot._read.exclusion import Sources
from snapshot._read.feed import Feed, Place, is_growing, rows_at_versions, versions_numbered
from snapshot._read.fetch.executor import Execution
from snapshot._read.fetch.readable import is_remote
from snapshot._read.fetch.reading import read_dataset, stored_order, wait_for_every_row
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.contiguous import Contiguous
from snapshot._read.plan.orders import DatasetOrder, EpochOrder, full_shuffle, shuffled_order
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers, key_of
from snapshot._read.plan.spans import Picks, RankSpan, Wait
from snapshot._read.plan.state import SourceState, State
from snapshot._read.plan.stored import LiveShuffle
from snapshot._read.plan.weighting import WeightedShuffle
from snapshot._read.plan.window import Order
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.split import upgrade_step
from snapshot._read.rows.stored import ALL_ROWS
from snapshot._table.version import Version
from snapshot.errors import StateMismatchError

_LONGEST_VIEW = 120


class DatasetFeed(Feed):
    def __init__(self, rows: Rows, options: LoaderOptions) -> None:
        self.rows, self.options, self._was_growing = rows, options, is_growing(rows)

    def named_sources(self) -> Sources:
        return {None: self.rows}

    def length(self) -> int:
        return self.rows.length()

    def known_length(self) -> int | None:
        count, is_complete = self.rows.poll()
        return count if is_complete else None

    def execute(self, place: Place, partition: Partition) -> Execution:
        if self._needs_every_row(place.epoch) and self.known_length() is None:
            yield Wait(0, self.rows.extent().rows + 1)
        order, partition = self._windows(place, partition), self._with_lanes(place, partition)
        self._advise(order, place.position)
        yield from self.read(self._plan(DatasetOrder(self.rows, order, bool(self.options.weights)), place, partition))

    def read(self, plan: Iterator[RankSpan | Wait]) -> Execution:
        return read_dataset(self._to_read()[0], plan, is_in_order=not (self.options.shuffle or self.options.length))

    def _order(self, place: Place, partition: Partition) -> EpochOrder:
        return DatasetOrder(self.rows, self._windows(place, partition), bool(self.options.weights))

    def _windows(self, place: Place, partition: Partition) -> Order:
        rows, options = self.rows, self.options
        if self._needs_every_row(place.epoch):
            wait_for_every_row(rows, options.shuffle)
        if (weights := self._weights_of(None)) and rows.extent().rows:
            shuffle = functools.partial(full_shuffle, settings=self.settings(place), split=False, banded=False)
            return WeightedShuffle(weights(), rows.layout(), key_of(options.seed, place.epoch, "draws"), shuffle)
        if options.shuffle:
            return shuffled_order(rows, self.settings(place), not options.length, self._is_banded(rows))
        order = stored_order(rows, partition.world_size)
        return Contiguous(order, partition) if options.contiguous else order

    def _pick(self, order: EpochOrder, place: Place, partition: Partition, positions: Numbers) -> Picks:
        if not self.options.contiguous:
            return order.pick(positions)
        rows, start = np.empty_like(positions), int(positions[0])
        for rank in range(partition.world_size):  # each has an order of its own
            own = dataclasses.replace(partition, rank=rank, remainder="keep")
            if len(mine := own.positions(start, start + len(positions), self.length())):
                rows[mine - start] = self._order(place, own).pick(mine).rows
        return Picks.of(rows)

    def _advise(self, order: Order, position: int) -> None:
        """A live shuffle's first windows are small by design, so they say nothing."""
        if not self._may_advise() or self.options.weights or isinstance(order, LiveShuffle):
            return
        layout = self.rows.layout()
        if position < layout.rows and (window := order.window_at(position, layout)):
            self._has_advised = True
            if advice := advice_on(self.options, layout, window, is_remote(self.rows)):
                notice(advice)

    def _described(self, place: Place) -> tuple[list[SourceState], str]:
        versions, first = self.rows.versions(), None
        if self._was_growing and not place.epoch and not (place.position and self._needs_every_row(0)):
            first = min(place.position, self.rows.extent().rows)
        view, numbers = self._view(self.rows, first), [version.head.version for version in versions]
        first = None if view == ALL_ROWS else first
        return [SourceState("", _snapshots(versions), numbers, first, view, _lineages(versions))], ""

    def _view(self, rows: Rows, first: int | None) -> str:
        view = rows.describe(first)
        if view == ALL_ROWS and (self.options.shuffle or self.options.contiguous or self.options.length):
            (version,) = rows.versions()
            if not version.follows and version.head.state != "finished":
                return f"0:{version.rows}"  # more rows would be another order
        return view if len(view) <= _LONGEST_VIEW else f"{view[:_LONGEST_VIEW]}... {xxh3_64_hexdigest(view.encode())}"

    def _turn_to(self, state: State) -> None:
        saved, own, name = state.scope.sources[0], self.rows.versions(), self.rows.name()
        if saved.snapshots != _snapshots(own) or len(saved.versions) != len(own):
            raise StateMismatchError(
                f"This state is from another snapshot than the one at {name} (a snapshot that is saved again is "
                "another one). Load the snapshot that it came from, or start without the state."
            )
        versions = versions_numbered(self.rows, saved.versions)
        if saved.lineage != _lineages(versions):
            raise StateMismatchError(
                f"This state is from a save to {name} that was overwritten. Start without the state."
            )
        self.rows = rows_at_versions(self.rows, versions)
        known = self.rows.wait_for(saved.first or 0).rows
        view = self._view(self.rows, None if saved.first is None else min(saved.first, known))
        if view != saved.view or known < (saved.first or 0):
            raise StateMismatchError(
                f"This state is for the rows [{saved.view}] of {name}, but the loader has the rows [{view}]. "
                "Make a view of the same rows, or start without the state." + upgrade_step(self.rows)
            )


def _snapshots(versions: list[Version]) -> str:
    return _one_text(version.id for version in versions)


def _lineages(versions: list[Version]) -> str:
    return _one_text(version.head.save.lineage for version in versions)


def _one_text(texts: Iterable[str]) -> str:
    first, *others = texts
    return xxh3_64_hexdigest(" ".join([first, *others]).encode()) if others else first
