"""Passes over a mixture, and its state."""

import dataclasses
from collections.abc import Generator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from snapshot._notices import notice
from snapshot._read.loading.advice import advice_on_a_mixture
from snapshot._read.loading.options import LoaderOptions
from snapshot._read.loading.orders import is_remote, needs_every_row
from snapshot._read.loading.schedule import Cursor, Restored, Schedule, versions_numbered
from snapshot._read.loading.steps import Steps, read_steps
from snapshot._read.loading.windows import Pass, Waiting
from snapshot._read.mixing.mixed import ENDLESS, Mixed, blend_of, window_bytes
from snapshot._read.mixing.spec import SCALE, MixSpec
from snapshot._read.mixing.steps import MixtureOrder
from snapshot._read.plan.blend import Blend, Stage
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import key_of
from snapshot._read.plan.state import FORMAT, Count, Positive, Shuffle, check_settings, parse_state
from snapshot._read.rows.rows import Rows
from snapshot.errors import InvalidArgumentError, StateMismatchError

_SOURCE = r"[0-9a-f]{8}:[0-9a-f]{6}(\.[1-9][0-9]{0,17})+:[0-9]{0,18}:[0-9a-f]{10}"


class _State(Struct, frozen=True):
    """Its keys never vary, and its values are numbers and text."""

    format: int
    stages: str  # a digest of those that begin before `position`
    # For each: digests of its name and snapshots, their versions, how many rows the last digest is of, and of its view.
    sources: Annotated[str, Meta(pattern=rf"\A{_SOURCE}( {_SOURCE})*\Z")]
    shuffle: Shuffle
    seed: int
    shuffle_bytes: Count
    epoch: Count
    position: Count
    lanes: Positive
    least_step: Positive
    runs: Count  # with `contiguous`, how many ranks there were
    skip: Annotated[str, Meta(pattern=r"\A([1-9][0-9]{0,17}( [1-9][0-9]{0,17}){2})?\Z")]


class MixtureSchedule(Schedule):
    stays_at_the_end = True  # so that a run can be made longer

    def __init__(self, spec: MixSpec, options: LoaderOptions) -> None:
        # Even in stored order, who gets a row depends on whole steps.
        partition = dataclasses.replace(options.partition, shuffled=True)
        sources = len(spec.given_stages[0].weights if spec.given_stages else spec.sources)
        self.spec, self.options = spec, dataclasses.replace(options, sources=sources).with_partition(partition)
        self._were_growing = {n for n, rows in spec.sources.items() if not all(v.complete for v in rows.versions())}
        self._has_advised = False
        self._counting: tuple[object, Blend] | None = None  # with many stages, a new one is slow to count

    def length(self) -> int:
        if self.spec.stop is None:
            raise TypeError("This mixture has no end, so it has no length. Give mix a number of rows to stop at.")
        return self.spec.stop

    def known_length(self) -> int | None:
        return self.spec.stop

    def steps(self, cursor: Cursor, partition: Partition) -> Generator[Steps | Waiting]:
        rows = Mixed(self.spec, self.options, partition, cursor.epoch, cursor.lanes)
        stage = self._stages_before(cursor.position + 1)[-1]
        for name, _ in stage.weights:
            self.spec.check_is_not_empty(name)
        self._advise(stage)
        order = MixtureOrder(partition, cursor.lanes, rows.fullness)
        yield from read_steps(Pass(rows, order, partition))
        rows.check()

    def _advise(self, stage: Stage) -> None:
        """Once, and on one rank."""
        if self._has_advised or self.options.partition.rank:
            return
        self._has_advised = True
        sizes = window_bytes(self.options, self.spec.stages())
        windows = [
            (weight / SCALE, int(rows.layout().sizes.sum()), sizes[name])
            for name, weight in stage.weights
            if is_remote(rows := self.spec.sources[name])
        ]
        if advice := advice_on_a_mixture(self.options, windows):
            notice(advice)

    def counts(self, cursor: Cursor) -> dict[str, int]:
        if not (position := self.position(cursor)):
            return dict.fromkeys(self.spec.sources, 0)
        key = (stages := self.spec.stages()), cursor.epoch, cursor.lanes
        if self._counting is None or self._counting[0] != key:
            self._counting = key, blend_of(self.spec, stages, self.options, cursor.epoch, cursor.lanes)
        return dict(zip(self.spec.sources, self._counting[1].taken(position).sum(1).tolist(), strict=True))

    def position(self, cursor: Cursor) -> int:
        stop = ENDLESS if self.spec.stop is None else self.spec.stop
        return min(_first_free_row(cursor.position, self.skip_of(cursor)), stop)

    def _stages_before(self, position: int, spec: MixSpec | None = None) -> list[Stage]:
        return [stage for stage in (spec or self.spec).stages() if stage.first_row < position] if position else []

    def _ordering_bytes(self) -> int:
        return self.options.shuffle_bytes if self.options.shuffle in (True, "live") else 0

    def _runs(self) -> int:
        return self.options.partition.world_size * self.options.contiguous

    def state(self, cursor: Cursor) -> dict[str, Any]:
        options, stages = self.options, self._stages_before(_first_free_row(cursor.position, self.skip_of(cursor)))
        begun = {name for stage in stages for name, _ in stage.weights}
        sources, counts = [], self.counts(cursor) if self._were_growing else {}
        for name, rows in self.spec.sources.items():
            first = self._rows_to_name(name, counts) if name in begun else 0
            numbers = "".join(f".{version.head.version}" for version in rows.versions())
            named = "" if first is None else first
            sources.append(f"{_digest(8, name)}:{_snapshots(rows)}{numbers}:{named}:{_view(rows, first)}")
        state = _State(
            *(FORMAT, _digest(16, repr(stages)), " ".join(sources), options.shuffle, options.seed),
            *(self._ordering_bytes(), cursor.epoch, cursor.position, cursor.lanes, self.least_step(), self._runs()),
            " ".join(map(str, self.skip_of(cursor))),
        )
        return msgspec.structs.asdict(state)

    def _rows_to_name(self, name: str, counts: dict[str, int]) -> int | None:
        """Of a source that may still be growing, a state speaks only of rows that the mixture has taken."""
        if name not in self._were_growing:
            return None
        taken, (known, is_complete) = counts[name], self.spec.sources[name].extent()
        has_waited = taken and (self.options.contiguous or needs_every_row(self.options.shuffle, 0))
        return None if is_complete and (has_waited or taken > known) else min(taken, known)

    def restore(self, stored: dict[str, Any]) -> Restored:
        state, options = parse_state(stored, _State, "a mixture's"), self.options
        check_settings(state, shuffle=options.shuffle, seed=options.seed)
        if options.is_auto_sized and state.shuffle_bytes:
            options = dataclasses.replace(options, shuffle_bytes=state.shuffle_bytes)
        else:
            check_settings(state, shuffle_bytes=self._ordering_bytes())
        if state.runs != self._runs() and (state.position or not (state.runs and self._runs())):
            was = f"contiguous=True on {state.runs} ranks" if state.runs else "contiguous=False"
            raise StateMismatchError(f"This state was saved with {was}. Resume with that, or start without the state.")
        entries = {entry[:8]: entry.split(":")[1:] for entry in state.sources.split()}
        turned = {
            name: _at_its_version(rows, entries.get(_digest(8, name))) for name, rows in self.spec.sources.items()
        }
        spec = dataclasses.replace(self.spec, sources=turned)
        skip = tuple(map(int, state.skip.split()))
        stages = self._stages_before(row := _first_free_row(state.position, skip), spec)
        way_out = (
            f"Keep the earlier stages and their sources, and add a stage at row {row:,}: "
            f"weights=[..., ({row}, {{...}})]. Or start without the state."
        )
        if _digest(16, repr(stages)) != state.stages:
            raise StateMismatchError(f"This state is from a mixture with other weights before its position. {way_out}")
        for name in sorted({name for stage in stages for name, _ in stage.weights}):
            if not _is_the_same(turned[name], entries.get(_digest(8, name))):
                raise StateMismatchError(
                    f"The source {name!r} is another snapshot or view than in this state. Give new data a new name. "
                    f"{way_out}"
                )
        cursor = self.cursor_at(state.epoch, state.lanes, state.position, skip)
        self.spec, self.options = spec, options
        return Restored(cursor, state.least_step)


def _first_free_row(position: int, skip: tuple[int, ...]) -> int:
    """Where a new stage can begin. Several ranks that skip into a step have passed rows all over it."""
    skipped, batch, world_size = skip or (0, 1, 1)
    return position + (skipped if world_size == 1 else batch * world_size)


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


def _at_its_version(rows: Rows, entry: list[str] | None) -> Rows:
    """As it is, if the state has other snapshots under its name."""
    snapshots, *numbers = entry[0].split(".") if entry else [""]
    if snapshots != _snapshots(rows) or len(numbers) != len(rows.versions()):
        return rows
    try:
        return rows.at(iter(versions_numbered(rows.versions(), list(map(int, numbers)))))
    except (InvalidArgumentError, IndexError) as error:
        raise StateMismatchError(f"A source's view does not fit this state's versions. {error}") from error


def _is_the_same(rows: Rows, entry: list[str] | None) -> bool:
    if entry is None or not entry[0].startswith(_snapshots(rows)):
        return False
    first = int(entry[1]) if entry[1] else None
    return rows.wait_for(first or 0).rows >= (first or 0) and _view(rows, first) == entry[2]
