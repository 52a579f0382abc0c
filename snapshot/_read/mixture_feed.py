"""The feed of a mixture."""

import dataclasses
from collections.abc import Iterator
from typing import Self

import numpy as np
from msgspec.structs import replace

from snapshot._notices import notice
from snapshot._read.advice import advice_on_a_mixture
from snapshot._read.exclusion import Sources
from snapshot._read.feed import Feed, Place, is_growing, rows_at_versions, versions_numbered
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.executor import Execution, execute
from snapshot._read.fetch.memory import WORTH_GIVING_BACK
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.readable import is_remote
from snapshot._read.fetch.stocks import StockReader, with_names
from snapshot._read.mixture_spec import MixSpec
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.blend import Blend, Stage
from snapshot._read.plan.mixing import ENDLESS, Mixing, MixtureOrder, window_room
from snapshot._read.plan.orders import EpochOrder
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import key_of
from snapshot._read.plan.spans import RankSpan, Wait
from snapshot._read.plan.stages import SCALE, names_in, window_bytes
from snapshot._read.plan.state import Regrouping, Skip, SourceState, State
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.split import upgrade_step
from snapshot._read.rows.tracing import packs_in
from snapshot.errors import StateMismatchError

_IF_REPACKED = (
    "If it is packed to another length: no stage can change that, so start a new mixture, with another seed and "
    "without the state. Otherwise: "
)


class MixtureFeed(Feed):
    is_mixed = True

    def __init__(self, spec: MixSpec, options: LoaderOptions) -> None:
        # Even in stored order, who gets a row depends on whole steps.
        partition = dataclasses.replace(options.partition, shuffled=True)
        sources = len(spec.given_stages[0].weights if spec.given_stages else spec.sources)
        self.spec, self.options = spec, dataclasses.replace(options, sources=sources).with_partition(partition)
        self._were_growing, self._stop = _growing(spec.sources), ENDLESS if spec.stop is None else spec.stop
        self._blend: tuple[object, Blend] | None = None  # with many stages or lanes, a new one is slow
        self._last_described: tuple[object, tuple[list[SourceState], str]] | None = None
        self._regroupings: tuple[tuple[int, int], list[Regrouping]] | None = (0, 0), []  # by epoch and lanes
        # By epoch and name, what a state said of retired sources whose versions have been pruned since.
        self._pruned: dict[tuple[int, str], SourceState] = {}

    def named_sources(self) -> Sources:
        return dict(self.spec.sources.items())

    def sources(self) -> list[Rows]:
        return list(self.spec.used().values())

    def length(self) -> int:
        return self.spec.length()

    def known_length(self) -> int | None:
        return self.spec.stop

    def execute(self, place: Place, partition: Partition) -> Execution:
        self._check_start(place)
        partition = self._with_lanes(place, partition)
        order = self.by_length(place).inner if self.options.length else self._order(place, partition)
        plan = self._watched(self._plan(order, place, partition), _growing(self.spec.used()))
        yield from self.read(plan, order.extent()[1])

    def _order(self, place: Place, partition: Partition) -> EpochOrder:
        spec, settings = self.spec, self.settings(place)
        banded = {name for name, rows in spec.sources.items() if self._is_banded(rows)}
        how = self.options.contiguous, self.has_newest_order, self._stock_reader().at_once, banded
        drawing = spec.stages(), self._blend_at(place), self._regroupings_at(place) or [], self._stop
        mixing = Mixing(spec.sources, _growing(spec.used()), *drawing, *how, self._weights_of)
        return MixtureOrder(mixing, settings, partition)

    def _blend_at(self, place: Place) -> Blend:
        key = key_of(self.options.seed, place.epoch)
        made_of = self.spec.stages(), list(self.spec.sources), self.settings(place).lanes, key
        if (kept := self._blend) is None or kept[0] != made_of:
            kept = self._blend = made_of, Blend(*made_of)
        return kept[1]

    def _regroupings_at(self, place: Place) -> list[Regrouping] | None:
        if self._regroupings is None:
            return None
        return self._regroupings[1] if self._regroupings[0] == (place.epoch, self.settings(place).lanes) else []

    def state(self, place: Place) -> State:
        state = super().state(place)
        return replace(state, scope=replace(state.scope, regroupings=self._regroupings_at(place)))

    def restored(self, state: State, stride: int = 1) -> tuple[Self, Place]:
        """Where the ranks now deal its steps otherwise, so will the windows that no rank has begun."""
        feed, place = super().restored(state)
        partition = feed._with_lanes(place, self.options.partition)  # noqa: SLF001 (its own class)
        made, row = state.scope.regroupings, _first_free_row(state.position, state.scope.skip)

        def is_stale(made: list[Regrouping]) -> bool:
            return partition.columns() != ((made[-1].width, made[-1].column) if made else (partition.lanes, 1))

        # Workers that take turns are at different positions, and would not agree on those windows.
        may_regroup = stride == 1 and partition.world_size > 1 and self.options.shuffle in (True, "live")
        if made is not None and may_regroup and is_stale(made):
            made = [each for each in made if each.position < row]
            made += [Regrouping(row, *partition.columns())] * is_stale(made)
        feed._regroupings = None if made is None else ((state.epoch, partition.lanes), made)  # noqa: SLF001
        return feed, place

    def _stock_reader(self) -> StockReader:
        is_large = window_room(self.options.shuffle_bytes, self.options.partition.world_size) > WORTH_GIVING_BACK
        return StockReader(self._to_read(), self.spec.row_type, is_large)

    def read(self, plan: Iterator[RankSpan | Wait], is_final: bool = False) -> Execution:
        spec, stocks = self.spec, self._stock_reader()

        def load(span: RankSpan, reading: ReadContext) -> Iterator[Buffer]:
            if spec.source_column is None:
                yield stocks.load(span, reading)
            else:
                yield with_names(stocks.load(span, reading), spec.source_column, list(spec.sources), span.picks.sources)

        yield from execute(plan, list(spec.sources.values()), load, is_final, is_in_order=False)
        for rows in self.sources():
            rows.check()

    def _check_start(self, place: Place) -> None:
        for rows in self.sources():
            rows.check()
        stages = self._stages_from(place.position)
        for name, _ in stages[0].weights:
            self.spec.check_is_not_empty(name)
        if gone := sorted(name for name in names_in(stages) if (place.epoch, name) in self._pruned):
            raise StateMismatchError(
                f"The version of {gone[0]!r} that this epoch read has been pruned. Start after its last stage."
            )
        if self._may_advise():
            self._has_advised, sizes = True, window_bytes(self.options.shuffle_bytes, self.spec.stages())
            windows = [
                (weight / SCALE, int(rows.layout().sizes.sum()), sizes[name])
                for name, weight in stages[0].weights
                if is_remote(rows := self.spec.sources[name])
            ]
            if advice := advice_on_a_mixture(self.options, windows):
                notice(advice)

    def _watched(self, plan: Iterator[RankSpan | Wait], growing: list[str]) -> Iterator[RankSpan | Wait]:
        """Each source is checked as its save ends, since a mixture may have no end to do it at."""
        sources, unchecked, unsaid = self.spec.sources, set(growing), set(growing if self._needs_every_row(0) else ())
        for span in plan:
            for name in [name for name in unchecked if sources[name].extent().is_complete]:
                unchecked.remove(name)
                sources[name].check()
            name = list(sources)[span.source] if isinstance(span, Wait) else ""
            if isinstance(span, Wait) and name in unsaid and not sources[name].poll().is_complete:
                unsaid.remove(name)
                notice(
                    f"the order of {name!r} needs every row, so the mixture waits for its save to finish; "
                    'shuffle="live" (--shuffle-live) starts at once'
                )
            yield span

    def rows_given(self, place: Place) -> int:
        return min(_first_free_row(place.position, self._skip(place)), self._stop)

    def counts(self, place: Place) -> dict[str, int]:
        position = self.rows_given(place)
        if not (self.options.length and position):
            return self._drawn_before(place, position)
        order = self.by_length(place)
        start = self.waited(order.bounds(position - 1))[0]
        given = np.bincount(self.waited(order.between(start, position)).sources, minlength=len(self.spec.sources))
        return {name: count + int(given[n]) for n, (name, count) in enumerate(self._drawn_before(place, start).items())}

    def _window_before(self, place: Place) -> tuple[int, int] | None:
        if not (self.options.length and (position := self.rows_given(place))):
            return None
        start, stop = self.waited(self.by_length(place).bounds(position - 1))
        return start, min(stop, self._stop)

    def _drawn_before(self, place: Place, position: int) -> dict[str, int]:
        if not position:
            return dict.fromkeys(self.spec.sources, 0)
        return dict(zip(self.spec.sources, self._blend_at(place).counts(position).tolist(), strict=True))

    def _stages_before(self, position: int) -> list[Stage]:
        return [stage for stage in self.spec.stages() if stage.first_row < position] if position else []

    def _stages_from(self, position: int) -> list[Stage]:
        return self.spec.stages()[len(self._stages_before(position + 1)) - 1 :]

    def _described(self, place: Place) -> tuple[list[SourceState], str]:
        window = self._window_before(place)
        stages = self._stages_before(window[1] if window else _first_free_row(place.position, self._skip(place)))
        if not self._were_growing and self._last_described and self._last_described[0] == (place.epoch, len(stages)):
            return self._last_described[1]
        drawn = window[1] if window else self.rows_given(place)
        begun, counts, sources = names_in(stages), self._drawn_before(place, drawn) if self._were_growing else {}, []
        for name, rows in self.spec.sources.items():
            first = self._rows_to_name(name, counts) if name in begun else 0
            numbers = [version.head.version for version in rows.versions()]
            sources.append(
                self._pruned.get((place.epoch, name))
                or SourceState(_digest(8, name), _snapshots(rows), numbers, first, _view(rows, first))
            )
        self._last_described = (place.epoch, len(stages)), (sources, _digest(16, repr(stages)))
        return self._last_described[1]

    def _rows_to_name(self, name: str, counts: dict[str, int]) -> int | None:
        """Of a source that may still be growing, a state speaks only of rows that the mixture has taken."""
        if name not in self._were_growing:
            return None
        taken, (known, is_complete) = counts[name], self.spec.sources[name].extent()
        return None if is_complete and ((taken and self._needs_every_row(0)) or taken > known) else min(taken, known)

    def _turn_to(self, state: State) -> None:
        by_digest = {source.name: source for source in state.scope.sources}
        saved = {name: by_digest[digest] for name in self.spec.sources if (digest := _digest(8, name)) in by_digest}
        turned, gone = dict(self.spec.sources), dict[str, StateMismatchError]()
        for name, rows in self.spec.sources.items():
            if name in saved and _has_the_snapshots(rows, saved[name]):
                try:
                    turned[name] = rows_at_versions(rows, versions_numbered(rows, saved[name].versions))
                except StateMismatchError as error:
                    gone[name] = error
        self.spec, self._last_described = dataclasses.replace(self.spec, sources=turned), None
        window = self._kept_window[1]
        stages = self._stages_before(row := window[1] if window else _first_free_row(state.position, state.scope.skip))
        if window and state.position < self._stop < row:
            raise StateMismatchError(
                f"With length, the rows up to {row:,} are mixed already, so stop cannot come before."
            )
        begun = names_in(stages)
        for name in begun.intersection(gone):  # a source's version matters only while it has both given rows and more
            if name in names_in(self._stages_from(window[0] if window else state.position)):
                raise gone[name]
        self._pruned = {(state.epoch, name): saved[name] for name in begun.intersection(gone)}
        way_out = (
            f"Keep the earlier stages and their sources, and add a stage at row {row:,}: "
            f"weights=[..., ({row}, {{...}})]. Or start without the state."
        )
        if _digest(16, repr(stages)) != state.scope.stages:
            raise StateMismatchError(f"This state is from a mixture with other weights before its position. {way_out}")
        for name in sorted(begun.difference(gone)):
            if name not in saved or not _is_the_same(turned[name], saved[name]):
                raise StateMismatchError(
                    f"The source {name!r} is another snapshot or view than in this state. "
                    + _IF_REPACKED * bool(packs_in(turned[name]))
                    + f"Give new data a new name. {way_out}{upgrade_step(turned[name])}"
                )


def _growing(sources: dict[str, Rows]) -> list[str]:
    return [name for name, rows in sources.items() if is_growing(rows)]


def _first_free_row(position: int, skip: Skip | None) -> int:
    """Where a new stage can begin. Several ranks that skip into a step have passed rows all over it."""
    if skip is None:
        return position
    return position + (skip.rows if skip.world_size == 1 else skip.batch * skip.world_size)


def _digest(digits: int, *parts: str) -> str:
    return f"{key_of(*parts):016x}"[:digits]


def _snapshots(rows: Rows) -> str:
    return _digest(6, *(version.id for version in rows.versions()))


def _view(rows: Rows, first: int | None) -> str:
    """A source that has given no row is not described, as that could mean scanning it."""
    saves = [f"{version.id} {version.head.save.lineage}" for version in rows.versions()]
    if first is None:
        return _digest(10, rows.describe(), str(rows.extent().rows), *saves)
    return _digest(10, rows.describe(first) if first else "", *saves)


def _has_the_snapshots(rows: Rows, saved: SourceState) -> bool:
    return saved.snapshots == _snapshots(rows) and len(saved.versions) == len(rows.versions())


def _is_the_same(rows: Rows, saved: SourceState) -> bool:
    least = saved.first or 0
    return (
        _has_the_snapshots(rows, saved)
        and rows.wait_for(least).rows >= least
        and _view(rows, saved.first) == saved.view
    )
