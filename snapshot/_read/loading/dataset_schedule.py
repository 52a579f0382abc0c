"""Epochs of one dataset."""

import dataclasses
from collections.abc import Generator, Iterable
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from snapshot._notices import notice
from snapshot._read.loading import orders
from snapshot._read.loading.advice import advice_on
from snapshot._read.loading.options import LoaderOptions
from snapshot._read.loading.schedule import Cursor, Restored, Schedule, versions_numbered
from snapshot._read.loading.steps import Steps, read_steps
from snapshot._read.loading.windows import Pass, Waiting
from snapshot._read.plan.contiguous import Contiguous
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.state import FORMAT, Scope, State, check_settings, parse_state
from snapshot._read.plan.stored import LiveShuffle
from snapshot._read.plan.window import Order
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import ALL_ROWS
from snapshot._table.version import Version
from snapshot.errors import InvalidArgumentError, StateMismatchError

_LONGEST_VIEW = 120


class DatasetSchedule(Schedule):
    def __init__(self, rows: Rows, options: LoaderOptions) -> None:
        self.rows, self.options = rows, options
        self._was_growing = not all(version.complete for version in rows.versions())
        self._has_advised = False

    def length(self) -> int:
        return self.rows.length()

    def known_length(self) -> int | None:
        count, is_complete = self.rows.poll()
        return count if is_complete else None

    def steps(self, cursor: Cursor, partition: Partition) -> Generator[Steps | Waiting]:
        rows, options = self.rows, self.options
        if self._needs_every_row(cursor.epoch) and self.known_length() is None:
            yield Waiting(rows.extent().rows + 1)
            orders.wait_for_every_row(rows, options.shuffle)
        order = self._order(cursor, partition)
        self._advise(order, cursor.position)
        yield from read_steps(Pass(rows, order, partition))
        rows.check()

    def _needs_every_row(self, epoch: int) -> bool:
        return self.options.contiguous or orders.needs_every_row(self.options.shuffle, epoch)

    def _order(self, cursor: Cursor, partition: Partition) -> Order:
        rows, options = self.rows, self.options
        if options.shuffle:
            settings = options.shuffle, options.seed, cursor.epoch, options.shuffle_bytes, cursor.lanes
            return orders.shuffled_order(rows, *settings)
        order = orders.stored_order(rows, partition.world_size)
        return Contiguous(order, partition) if options.contiguous else order

    def _advise(self, order: Order, position: int) -> None:
        """Once, and on one rank. A live shuffle's first windows are small by design, so they say nothing."""
        if self._has_advised or self.options.partition.rank or isinstance(order, LiveShuffle):
            return
        layout = self.rows.layout()
        if position < layout.rows and (window := order.window_at(position, layout)):
            self._has_advised = True
            if advice := advice_on(self.options, layout, window, orders.is_remote(self.rows)):
                notice(advice)

    def state(self, cursor: Cursor) -> dict[str, Any]:
        options, versions = self.options, self.rows.versions()
        first = None
        if self._was_growing and not cursor.epoch and not (cursor.position and self._needs_every_row(0)):
            first = min(cursor.position, self.rows.extent().rows)
        view = self._describe(self.rows, first)
        scope = Scope(
            view,
            tuple(version.head.version for version in versions[1:]),
            () if first is None or view == ALL_ROWS else (first,),
            (options.partition.world_size,) if options.contiguous else (),
            self.skip_of(cursor),
        )
        state = State(
            *(FORMAT, _snapshots(versions), versions[0].head.version, _lineages(versions), str(scope)),
            *(options.shuffle, options.seed, self._ordering_bytes()),
            *(cursor.epoch, cursor.position, cursor.lanes, self.least_step()),
        )
        return msgspec.structs.asdict(state)

    def _ordering_bytes(self) -> int:
        return self.options.shuffle_bytes if self.options.shuffle in (True, "live") else 0

    def _describe(self, rows: Rows, first: int | None) -> str:
        view = rows.describe(first)
        if view == ALL_ROWS and (self.options.shuffle or self.options.contiguous):
            (version,) = rows.versions()
            if not version.follows and version.head.state != "finished":
                return f"0:{version.rows}"  # more rows would be another order
        return view if len(view) <= _LONGEST_VIEW else f"{view[:_LONGEST_VIEW]}... {xxh3_64_hexdigest(view.encode())}"

    def restore(self, stored: dict[str, Any]) -> Restored:
        state, options = parse_state(stored, State, "a loader's"), self.options
        scope, own, name = Scope.parse(state.rows), self.rows.versions(), self.rows.name()
        if state.snapshot != _snapshots(own) or len(scope.versions) != len(own) - 1:
            raise StateMismatchError(
                f"This state is from another snapshot than the one at {name} (a snapshot that is saved again is "
                "another one). Load the snapshot that it came from, or start without the state."
            )
        check_settings(state, shuffle=options.shuffle, seed=options.seed)
        if options.is_auto_sized and state.shuffle_bytes:
            options = dataclasses.replace(options, shuffle_bytes=state.shuffle_bytes)
        else:
            check_settings(state, shuffle_bytes=self._ordering_bytes())
        self._check_runs(scope, state.position)
        versions = versions_numbered(own, [state.version, *scope.versions])
        if state.lineage != _lineages(versions):
            raise StateMismatchError(
                f"This state is from a save to {name} that was overwritten. Start without the state."
            )
        rows = self._rows_at(versions, scope)
        cursor = self.cursor_at(state.epoch, state.lanes, state.position, scope.skip)
        self.rows, self.options = rows, options
        return Restored(cursor, state.least_step)

    def _check_runs(self, scope: Scope, position: int) -> None:
        if bool(scope.runs) != self.options.contiguous:
            raise StateMismatchError(
                f"This state was saved with contiguous={bool(scope.runs)}. Pass that, or start without the state."
            )
        if scope.runs and (position or scope.skip) and scope.runs[0] != self.options.partition.world_size:
            raise StateMismatchError(
                f"This state is from contiguous=True on {scope.runs[0]} ranks, each of which has read a part of its "
                f"own run. Resume on {scope.runs[0]} ranks, or start the epoch again."
            )

    def _rows_at(self, versions: list[Version], scope: Scope) -> Rows:
        first = scope.first[0] if scope.first else None
        try:
            rows = self.rows.at(iter(versions))
        except (InvalidArgumentError, IndexError) as error:
            raise StateMismatchError(f"The loader's view does not fit this state's versions. {error}") from error
        known = rows.wait_for(first or 0).rows
        view = self._describe(rows, None if first is None else min(first, known))
        if view != scope.view or known < (first or 0):
            raise StateMismatchError(
                f"This state is for the rows [{scope.view}] of {rows.name()}, but the loader has the rows [{view}]. "
                "Make a view of the same rows, or start without the state."
            )
        return rows


def _snapshots(versions: list[Version]) -> str:
    return _one_text(version.id for version in versions)


def _lineages(versions: list[Version]) -> str:
    return _one_text(version.head.save.lineage for version in versions)


def _one_text(texts: Iterable[str]) -> str:
    first, *others = texts
    return xxh3_64_hexdigest(" ".join([first, *others]).encode()) if others else first
