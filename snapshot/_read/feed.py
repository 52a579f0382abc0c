"""What a loader reads: its sources at their versions, the plan of an epoch, and the state that names both."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from snapshot._read.fetch.executor import Execution
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.orders import OrderSettings
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.state import Scope, Skip, SourceState, State
from snapshot._read.rows.rows import Rows
from snapshot._table.version import Version, open_version
from snapshot.errors import InvalidArgumentError, NotFinishedError, NotFoundError, StateMismatchError


class Place(NamedTuple):
    epoch: int
    position: int = 0
    skipped: int = 0  # of this rank's rows of the step at `position`
    lanes: int | None = None  # the global batch that the epoch began with, if it has begun


class Feed(ABC):
    """Picklable. It has no position, and a restored one is a copy."""

    options: LoaderOptions
    is_mixed = False
    has_even_passes = True

    @abstractmethod
    def sources(self) -> list[Rows]: ...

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
    def _described(self, place: Place) -> tuple[list[SourceState], str]:
        """Its sources and its stages, for a state."""

    @abstractmethod
    def _turn_to(self, state: State) -> None:
        """Check that a state is of these sources, and take its versions."""

    def with_options(self, options: LoaderOptions) -> Self:
        changed = copy.copy(self)
        changed.options = options
        return changed

    def settings(self, place: Place) -> OrderSettings:
        options = self.options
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
        scope = Scope(*self._described(place), self._runs(), self._skip(place), self.has_even_passes)
        order = options.shuffle, options.seed, self._ordering_bytes()
        return State(2, *order, place.epoch, place.position, lanes, least_step, scope)

    def _runs(self) -> int:
        return self.options.partition.world_size * self.options.contiguous

    def _skip(self, place: Place) -> Skip | None:
        partition = self.options.partition
        return Skip(place.skipped, partition.batch, partition.world_size) if place.skipped else None

    def _ordering_bytes(self) -> int:
        return self.options.shuffle_bytes if self.options.shuffle in (True, "live") else 0

    def restored(self, state: State) -> tuple[Self, Place]:
        feed = copy.copy(self)
        return feed, feed._restore(state)  # noqa: SLF001 (its own class)

    def _restore(self, state: State) -> Place:
        if self.options.is_auto_sized and state.shuffle_bytes:
            self.options = dataclasses.replace(self.options, shuffle_bytes=state.shuffle_bytes)
        self.has_even_passes = state.scope.has_even_passes
        self._check_settings(state)
        place = self._place_in(state)
        self._turn_to(state)
        return place

    def _check_settings(self, state: State) -> None:
        options, runs = self.options, state.scope.runs
        for name, saved, own in [
            ("shuffle", state.shuffle, options.shuffle),
            ("seed", state.seed, options.seed),
            ("shuffle_bytes", state.shuffle_bytes, self._ordering_bytes()),
            ("contiguous", bool(runs), options.contiguous),
        ]:
            if saved != own:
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
        was = dataclasses.replace(partition, batch=skip.batch, world_size=skip.world_size, lanes=state.lanes or 0)
        if skip.world_size == 1 and not (self.is_mixed and was.rows_of_a_lane > 1):  # it skipped a run of positions
            return place._replace(position=state.position + skip.rows)
        raise StateMismatchError(
            f"This state was taken after skip() had stopped inside a batch, on {skip.world_size} ranks with "
            f"batch_size={skip.batch}. Resume with those, or use a state from after the next batch."
        )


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
        return rows.at(iter(versions))
    except (InvalidArgumentError, IndexError) as error:
        raise StateMismatchError(f"The view of {rows.name()} does not fit this state's versions. {error}") from error
