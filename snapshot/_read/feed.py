"""What a loader reads: its sources at their versions, the plan of an epoch, and the state that names both."""

import copy
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple, Self, TypeVar

import numpy as np

from snapshot._read.exclusion import Deletions, Sources, check_exclude, leaving_out
from snapshot._read.fetch.executor import Execution
from snapshot._read.locating import located_row, row_in_words
from snapshot._read.measures import lengths_of, weights_digest, weights_of
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.bucketing import BatchLimit
from snapshot._read.plan.by_length import INNER_WINDOWS, LengthOrder, LengthSettings, Planned, deal_batches
from snapshot._read.plan.dealing import deal
from snapshot._read.plan.leaving_out import Gaps, leave_out
from snapshot._read.plan.orders import EpochOrder, OrderSettings, decided, needs_every_row
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers, key_of
from snapshot._read.plan.spans import Picks, RankSpan, Wait
from snapshot._read.plan.state import ByLength, Scope, Skip, SourceState, State
from snapshot._read.plan.weighting import Weights
from snapshot._read.rows.gapped import Gapped
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import at_versions
from snapshot._read.rows.tracing import LeavesOut, is_left_out
from snapshot._table.version import Version, open_version
from snapshot.errors import InvalidArgumentError, NotFinishedError, NotFoundError, StateMismatchError

T = TypeVar("T")


class Place(NamedTuple):
    epoch: int
    position: int = 0
    skipped: int = 0  # of this rank's rows of the step at `position`
    lanes: int | None = None  # the global batch that the epoch began with, if it has begun


class Feed(ABC):
    """Picklable. It has no position, and a restored one is a copy."""

    options: LoaderOptions
    is_mixed = False
    has_newest_order = True  # see `Scope`
    deletions = Deletions()
    _has_advised = False
    _kept_window: tuple[int, tuple[int, int] | None] = 0, None  # by epoch; see `ByLength`
    _planned: tuple[object, Planned] | None = None
    _weights: dict[str | None, Weights] | None = None

    @abstractmethod
    def named_sources(self) -> Sources:
        """All of them, as picks number them."""

    def sources(self) -> list[Rows]:
        """Those that give rows."""
        return list(self.named_sources().values())

    @abstractmethod
    def length(self) -> int:
        """The rows in an epoch. Raises `TypeError` while there is no telling."""

    @abstractmethod
    def known_length(self) -> int | None:
        """The same, without waiting or raising."""

    @abstractmethod
    def execute(self, place: Place, partition: Partition) -> Execution:
        """The rest of an epoch: the stages of its plan put together, and handed to the executor."""

    @abstractmethod
    def read(self, plan: Iterator[RankSpan | Wait]) -> Execution:
        """Any plan's rows."""

    @abstractmethod
    def _order(self, place: Place, partition: Partition) -> EpochOrder:
        """It waits for a save if the order needs every row."""

    @abstractmethod
    def _described(self, place: Place) -> tuple[list[SourceState], str]:
        """Its sources and its stages, for a state."""

    @abstractmethod
    def _turn_to(self, state: State) -> None:
        """Check that a state is of these sources, and take its versions."""

    def _plan(self, order: EpochOrder, place: Place, partition: Partition) -> Iterator[RankSpan | Wait]:
        gaps = self.gaps()
        if self.options.length is None:
            plan = deal(order, partition, place.skipped)
        else:
            refuse = functools.partial(self._refuse_long_rows, gaps)
            plan = deal_batches(self.by_length(place, order), partition, place.skipped, refuse)
        refills = partition.remainder != "keep"
        return leave_out(plan, gaps, refills, self.options.has_a_budget) if any(gaps.tests) else plan

    def by_length(self, place: Place, inner: EpochOrder | None = None) -> LengthOrder:
        options, sources, (epoch, kept) = self.options, self.named_sources(), self._kept_window
        assert options.length is not None
        key = key_of(options.seed, place.epoch, "lengths") if options.shuffle else None
        may_grow = not needs_every_row(options.shuffle, place.epoch)
        how = may_grow, not (may_grow or self.is_mixed), kept if epoch == place.epoch else None
        settings = LengthSettings(BatchLimit(options.partition.batch, options.budget), key, options.shuffle_bytes, *how)
        if (planned := self._planned) is None or planned[0] != (place.epoch, settings):
            planned = self._planned = (place.epoch, settings), Planned()
        alone = Partition(1, 0, 1, "keep", shuffled=True, lanes=1)
        lengths = functools.partial(lengths_of, sources, options.length)
        return LengthOrder(
            lambda: inner or self._order(place, alone), [*sources.values()], lengths, settings, planned[1]
        )

    def _refuse_long_rows(self, gaps: Gaps, picks: Picks) -> None:
        if len(picks.rows) and len(left := np.flatnonzero(~gaps.in_picks(picks))):
            sources, first, column = self.named_sources(), picks.take(left[:1]), str(self.options.length)
            raise InvalidArgumentError(
                f"The length of {row_in_words(located_row(sources, first.sources[0], first.rows[0]))} is "
                f"{lengths_of(sources, column, first)[0]:,.15g}, over batch_budget={self.options.budget:,.15g}. "
                "Raise the budget, filter such rows out, or exclude them."
            )

    def _given_weights(self, name: str | None) -> str | Numbers | None:
        return self.options.weights.get(name, self.options.weights.get(None))

    def _weights_of(self, name: str | None) -> Callable[[], Weights] | None:
        """They are read when they are first needed."""
        if (given := self._given_weights(name)) is None:
            return None
        kept = self._weights = {} if self._weights is None else self._weights
        rows = self.named_sources()[name]
        return lambda: kept.get(name) or kept.setdefault(name, weights_of(name, rows, given))

    def waited(self, planning: Generator[Wait, None, T]) -> T:
        """For a plan that no executor runs."""
        try:
            while True:
                source, rows, _ = next(planning)
                list(self.named_sources().values())[source].wait_for(rows)
        except StopIteration as end:
            result: T = end.value
            return result

    def _leaving_out(self) -> list[tuple[Rows, LeavesOut | None]]:
        sources, exclude = self.named_sources(), self.options.exclude
        return [(rows, leaving_out(name, rows, exclude, self.deletions)) for name, rows in sources.items()]

    def gaps(self) -> Gaps:
        pairs = self._leaving_out()
        tests = [out and functools.partial(is_left_out, rows, leaves_out=out) for rows, out in pairs]
        names, used = list(self.named_sources()), self.sources()

        def count(source: int) -> int:
            return rows.extent().rows if (rows := pairs[source][0]) in used else 0

        def is_drawn(source: int) -> Numbers | None:
            return weights().is_drawn if (weights := self._weights_of(names[source])) else None

        return Gaps(tests, count, is_drawn)

    def _to_read(self) -> list[Rows]:
        pairs = self._leaving_out()
        return [Gapped(rows, functools.partial(is_left_out, leaves_out=out)) if out else rows for rows, out in pairs]

    def picks_between(self, place: Place, partition: Partition, start: int, stop: int) -> Picks:
        """Fewer if the epoch ends. It waits for a running save."""
        if self.options.length is not None:
            return self.waited(self.by_length(place).between(start, stop))
        partition = self._with_lanes(place, partition)
        order = self._order(place, dataclasses.replace(partition, start=0))
        stop = self.waited(decided(order, stop))
        positions = partition.by_lane(np.arange(min(start, stop), stop), order.extent()[0])
        return self._pick(order, place, partition, positions) if len(positions) else Picks.of(positions)

    def _pick(self, order: EpochOrder, place: Place, partition: Partition, positions: Numbers) -> Picks:
        """Whichever ranks get them."""
        return order.pick(positions)

    def _with_lanes(self, place: Place, partition: Partition) -> Partition:
        has_lanes = self.is_mixed or (self.has_newest_order and self._ordering_bytes())
        lanes = self.settings(place).lanes if has_lanes else 0
        return dataclasses.replace(partition, lanes=lanes, regroups=self.has_newest_order)

    def _needs_every_row(self, epoch: int) -> bool:
        return self.options.contiguous or needs_every_row(self.options.shuffle, epoch)

    def _may_advise(self) -> bool:
        """Once, and on one rank."""
        return not (self._has_advised or self.options.partition.rank or self.options.length)

    def _is_banded(self, rows: Rows) -> bool:
        return self.has_newest_order and all(version.head.banded for version in rows.versions())

    def with_options(self, options: LoaderOptions) -> Self:
        changed = copy.copy(self)
        changed.options = options
        return changed

    def settings(self, place: Place) -> OrderSettings:
        options = self.options
        if options.length is not None:
            return OrderSettings(
                options.shuffle, options.seed, place.epoch, -(-options.shuffle_bytes // INNER_WINDOWS), 1
            )
        lanes = place.lanes or options.partition.step
        return OrderSettings(options.shuffle, options.seed, place.epoch, options.shuffle_bytes, lanes)

    def rows_given(self, place: Place) -> int:
        """To all ranks."""
        given, length = place.position + place.skipped * self.options.partition.world_size, self.known_length()
        return given if length is None else min(given, length)

    def state(self, place: Place) -> State:
        options, partition = self.options, self.options.partition
        lanes = place.lanes or (partition.step if place.position or place.skipped else None)
        least_step = partition.step if partition.remainder == "drop" else 1
        arranged = self._by_length(self._window_before(place)), self._weights_by_name()
        scope = Scope(*self._described(place), self._runs(), self._skip(place), self.has_newest_order, *arranged)
        order = options.shuffle, options.seed, self._ordering_bytes()
        return State(2, *order, place.epoch, place.position, lanes, least_step, scope)

    def _window_before(self, place: Place) -> tuple[int, int] | None:
        """See `ByLength`."""
        return None

    def _by_length(self, window: tuple[int, int] | None) -> ByLength | None:
        options = self.options
        return (
            None
            if options.length is None
            else ByLength(options.length, options.partition.batch, options.budget, window)
        )

    def _weights_by_name(self) -> list[tuple[str, str]]:
        names = self.named_sources() if self.options.weights else ()
        return [(name or "", weights_digest(self._given_weights(name))) for name in names]

    def _check_arrangement(self, scope: Scope) -> None:
        """In mid-epoch."""
        if scope.by_length != (own := self._by_length(scope.by_length.window if scope.by_length else None)):
            raise StateMismatchError(
                f"This state was saved with {scope.by_length or 'length=None'}, but the loader has "
                f"{own or 'length=None'}. These make the epoch's batches, so keep them until it ends."
            )
        saved, weights = dict(scope.weights), dict(self._weights_by_name())
        if any(saved.get(name, "") != weights.get(name, "") for name in (saved if saved else weights)):
            raise StateMismatchError(
                "This state was saved with other weights, which drew the rows of its epoch. Keep them until it ends."
            )

    def _runs(self) -> int:
        return self.options.partition.world_size * self.options.contiguous

    def _skip(self, place: Place) -> Skip | None:
        partition = self.options.partition
        return Skip(place.skipped, partition.batch, partition.world_size) if place.skipped else None

    def _ordering_bytes(self) -> int:
        return self.options.shuffle_bytes if self.options.shuffle in (True, "live") or self.options.length else 0

    def restored(self, state: State, stride: int = 1) -> tuple[Self, Place]:
        """With a `stride`, the state is that of one of so many workers, which take turns."""
        feed = copy.copy(self)
        return feed, feed._restore(state)  # noqa: SLF001 (its own class)

    def _restore(self, state: State) -> Place:
        if self.options.is_auto_sized and state.shuffle_bytes:
            self.options = dataclasses.replace(self.options, shuffle_bytes=state.shuffle_bytes)
        self.has_newest_order = state.scope.has_newest_order
        self._kept_window = state.epoch, state.scope.by_length.window if state.scope.by_length else None
        self._planned = self._weights = None
        self._check_settings(state)
        if self.is_mixed and (state.position or state.scope.skip):
            self._check_arrangement(state.scope)
        place = self._place_in(state)
        before = self._versions()
        self._turn_to(state)
        if (state.position or state.scope.skip) and (self.known_length() or 2**62) - state.position >= state.least_step:
            self._check_arrangement(state.scope)
        self.deletions = self.deletions.after(zip(before, self._versions(), strict=True))
        check_exclude(self.options.exclude, self.named_sources())
        return place

    def _versions(self) -> list[Version]:
        return [version for rows in self.named_sources().values() for version in rows.versions()]

    def _check_settings(self, state: State) -> None:
        options, runs = self.options, state.scope.runs
        for name, saved, own in [
            ("shuffle", state.shuffle, options.shuffle),
            ("seed", state.seed, options.seed),
            ("shuffle_bytes", state.shuffle_bytes, self._ordering_bytes()),
            ("contiguous", bool(runs), options.contiguous),
        ]:
            if saved != own and (name != "shuffle_bytes" or bool(saved) == bool(own)):  # else `length` differs
                raise StateMismatchError(
                    f"This state was saved with {name}={saved!r}, but the loader has {name}={own!r}. "
                    f"Pass {name}={saved!r}, or start without the state."
                )
        if runs != self._runs() and (state.position or state.scope.skip):
            raise StateMismatchError(
                f"This state is from contiguous=True on {runs} ranks, each of which has read a part of its "
                f"own run. Resume on {runs} ranks, or start the epoch again."
            )

    def _place_in(self, state: State) -> Place:
        partition, skip = self.options.partition, state.scope.skip
        place = Place(state.epoch, state.position, 0, state.lanes)
        if runs := state.scope.runs:  # a mixture's lanes are then divided among the ranks
            place = place._replace(lanes=state.lanes if runs == partition.world_size else None)
        if skip is None:
            return place
        if (skip.batch, skip.world_size) == (partition.batch, partition.world_size):
            return place._replace(skipped=min(skip.rows, skip.batch - 1))
        was = self._with_lanes(place, dataclasses.replace(partition, batch=skip.batch, world_size=skip.world_size))
        if skip.world_size == 1 and not was.is_regrouped:  # it skipped a run of positions
            return place._replace(position=state.position + skip.rows)
        raise StateMismatchError(
            f"This state was taken after skip() had stopped inside a batch, on {skip.world_size} ranks with "
            f"batch_size={skip.batch}. Resume with those, or use a state from after the next batch."
        )


def is_growing(rows: Rows) -> bool:
    return not all(version.complete for version in rows.versions())


def versions_numbered(rows: Rows, numbers: list[int]) -> list[Version]:
    """The versions that a state names, of the snapshots that a view has."""
    own = rows.versions()
    opened: dict[tuple[Version, int], Version] = {(version, version.head.version): version for version in own}
    for version, number in zip(own, numbers, strict=True):
        if (version, number) not in opened:
            try:
                opened[version, number] = open_version(version.store, number, version.follows, False, version.timeout)
            except (NotFoundError, NotFinishedError) as error:
                raise StateMismatchError(f"This state is for version {number}. {error}") from error
    return [opened[pair] for pair in zip(own, numbers, strict=True)]


def rows_at_versions(rows: Rows, versions: list[Version]) -> Rows:
    try:
        return at_versions(rows, iter(versions))
    except (InvalidArgumentError, IndexError) as error:
        raise StateMismatchError(f"The view of {rows.name()} does not fit this state's versions. {error}") from error
