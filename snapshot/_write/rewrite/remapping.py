"""The first step of a refresh: the rows that are new or changed go through `map`, in a staged save."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot._read.dataset import Dataset
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.picked import Picked
from snapshot._table.catalog import Catalog, outcome
from snapshot._table.derivation import Derivation, Table, cut, edges_of, in_common, table_of
from snapshot._table.manifest import Manifest
from snapshot._table.records import Failure, InputPart, Position
from snapshot._table.replan import everything
from snapshot._table.splits import read_plan
from snapshot._table.staging import open_staged_save
from snapshot._table.traces import read_derivation
from snapshot._table.version import Version
from snapshot._table.waiting import wait_while_open
from snapshot._write.engines.runner import SaveRunner
from snapshot._write.save.launch import Refresh
from snapshot._write.save.progress import progress_bar
from snapshot._write.save.warnings import WarningPrinter
from snapshot._write.sources.datasets import DatasetSource
from snapshot._write.workers.worker import Assignment


class Remapped(NamedTuple):
    name: str  # of its staging
    rows: Stored | None  # if it made any
    items: Table  # as in the plan's tables, but each `row` is a number in `rows`
    is_even: bool
    skipped: list[Failure]
    warnings: dict[str, str]


class _SomeRows(DatasetSource):
    """Messages and skipped items go by their places in the whole input."""

    def __init__(self, rows: Rows, places: Numbers, batches_may_span_gaps: bool) -> None:
        super().__init__(Dataset(Picked(rows, places)))
        self._places = places
        gaps = places[:0] if batches_may_span_gaps else np.flatnonzero(np.diff(places) > 1) + 1
        self._stretches = np.concatenate([[0], gaps, [len(places)]])

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        at = min(int(np.searchsorted(self._stretches, unit, "right")), len(self._stretches) - 1)
        start, stop = self._stretches[at - 1 : at + 1].tolist()
        return int(min(start + -(-(unit - start) // batch_size) * batch_size, stop))

    def in_input(self, position: Position) -> Position:
        return Position(int(self._places.take(position.unit + position.items, mode="clip")), 0, position.rows)

    def locate(self, start: int, item: int) -> str:
        return super().locate(self.in_input(Position(start, item)).unit, 0)


def _work_on(refresh: Refresh, staging: Manifest, places: Numbers) -> None:
    work, save = refresh.work, staging.head.save
    # A batch whose rows cannot be told apart, or that may fail halfway, must be one stretch of the input.
    source = _SomeRows(refresh.rows, places, refresh.plan.is_even and not (work.transform and work.transform.generates))
    runner = SaveRunner(dataclasses.replace(work, source=source), refresh.engine, detached=False)
    printer = WarningPrinter(staging, staging.head, {})
    with progress_bar(work.store, staging.id, work.options.progress), printer.watching():
        runner.run(Assignment(staging.id, save, read_plan(work.store, save.id).spans, 1))
        wait_while_open(staging, save, math.inf)
    printer.show(staging, staging.head)


def remap(refresh: Refresh, work_on: Callable[[Refresh, Manifest, Numbers], None] = _work_on) -> Remapped:
    """The same call goes on from where it was killed, and calls that run at once share the work."""
    plan, head = refresh.plan, refresh.plan.stored.version.head
    if not len(plan.wanted):
        return Remapped("", None, table_of(0), True, [], {})
    places = runs(plan.wanted["place"], plan.wanted["count"])
    fingerprint, parts = refresh.request.fingerprint, [InputPart("", len(places), "")]
    name = xxh3_64_hexdigest(repr([head.save.lineage, sorted(fingerprint.items())]).encode() + places.tobytes())
    staging = open_staged_save(
        refresh.manifest, head.first_chunk, name, everything(parts), fingerprint, head.save.observations
    )
    save = staging.head.save
    if staging.head.state == "open":
        work_on(refresh, staging, places)
        staging.refresh()
    done, catalog = outcome(staging, save), Catalog(staging)
    derivation = read_derivation(staging, done)
    items = in_common([Derivation(plan.sources, plan.input), derivation])[1][1]
    items = cut(items, edges_of(plan.input, items))
    items["place"] = places[items["place"]]
    items["batch"] += (items["batch"] > 0) * plan.kept["batch"].max(initial=0)
    rows = Stored(BlockReader(Version(catalog, done, False, math.inf))) if done.rows else None
    return Remapped(name, rows, items, derivation.is_even, catalog.skipped(done, done.skipped), staging.warnings(done))
