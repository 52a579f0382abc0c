"""Refreshes of a derived cache, against each other, compactions and prunes. Planning and splicing are the real ones."""

import math
from types import SimpleNamespace

import numpy as np
from msgspec.structs import replace

from snapshot._table import pushing
from snapshot._table.begin import begin
from snapshot._table.derivation import Derivation, joined, row_by_row, starts_of, table_of
from snapshot._table.manifest import Manifest
from snapshot._table.records import Ancestor, InputPart, Position
from snapshot._table.rewrite import rewrite
from snapshot._table.traces import read_derivation, write_trace
from snapshot._table.version import Version
from snapshot._write.rewrite.refresh import Splicing
from snapshot._write.rewrite.remapping import remap
from snapshot._write.save.launch import Refresh
from snapshot._write.save.refresh_plan import plan_refresh
from snapshot.errors import SnapshotError
from tests.simulation import actors
from tests.simulation.actors import Request
from tests.simulation.scenario import clean
from tests.simulation.upkeep import Upkeep, read_chunk, work_on
from tests.simulation.world import Faults

SOURCE = Ancestor("0" * 16, 0, "sim://source", 1)
FIRST_INPUT = list(range(0, 24, 2))


def mapped(ids):
    return [10 * id_ + nth for id_ in ids for nth in range(id_ % 3)]


def derivation(ids, first_place=0):
    each, places = np.array(ids) % 3, first_place + np.arange(len(ids))
    return Derivation([SOURCE], joined(table_of(len(ids), key=ids, place=places, each=each, row=starts_of(each))))


def traced(manifest, stream, ids, first_place):
    return replace(stream.store(mapped(ids)), trace=write_trace(manifest, derivation(ids, first_place)))


def map_units(process, staging, output_of):
    def commits(stream, span):
        for unit in range(span.start.unit, span.stop):
            yield output_of(stream, unit), Position(unit + 1), unit + 1 == span.stop

    work_on(process, staging, commits)


class Refreshes(Upkeep):
    def __init__(self, seed):
        super().__init__(seed)
        self.inputs = [FIRST_INPUT]
        for _ in range(3):  # rows go, and others come anywhere
            kept = [id_ for id_ in self.inputs[-1] if id_ == 2 or self.rng.random() < 0.8]
            self.inputs.append(sorted({*kept, *self.rng.sample(range(len(self.inputs), 60, 4), 4)}))

    def play(self):
        faults, self.world.faults = self.world.faults, Faults()
        self.begin_with_some_versions()
        self.world.faults = faults
        for number in self.rng.choices([1, 2, 3], k=5):
            self.during_the_storm(1, self.ignoring(self.refresher), number)
        for program in (self.compactor, self.pruner, clean):
            self.during_the_storm(self.rng.randrange(3), self.ignoring(program))
        self.calm()
        self.end()

    def crash(self, program, steps):
        victim = self.victim(program, steps)
        self.end()
        return victim.steps_to_live < 0

    def begin_with_some_versions(self):
        def first_save(process):
            manifest, head = begin(process.store, Request("create", "pushed"))
            stream = actors.Stream(process, head.save)
            for at in range(0, len(FIRST_INPUT), 3):
                pushing.push(manifest, head.save, traced(manifest, stream, FIRST_INPUT[at : at + 3], at))
            pushing.finish(manifest, head.save)

        self.run_to_the_end(first_save)

    def end(self):
        self.settle()
        self.run_to_the_end(self.refresher)
        self.check()
        self.run_to_the_end(self.compactor)
        self.run_to_the_end(self.refresher, 2)
        self.run_to_the_end(self.pruner, 0)
        self.check(is_tidy=True)

    def refresher(self, process, number=1):
        ids, manifest = self.inputs[number], Manifest.open(process.store)
        rows, base = SimpleNamespace(length=lambda: len(ids)), manifest.head.first_chunk
        plan = plan_refresh(manifest, SimpleNamespace(rows=rows, between=lambda *_: derivation(ids)), True)
        request = Request("cache", "source", parts=[InputPart("", len(ids), "")], fingerprint={"input": str(number)})
        refresh = Refresh(
            SimpleNamespace(options=SimpleNamespace(chunk_bytes=1)), rows, None, manifest, request, plan, None
        )

        def map_rows(_, staging, places):
            map_units(process, staging, lambda stream, unit: traced(staging, stream, [ids[places[unit]]], unit))

        try:
            remapped = remap(refresh, map_rows)
        except SnapshotError:
            manifest.refresh()
            if manifest.head.first_chunk == base:
                raise
            return
        change, catalog = Splicing(refresh, remapped), plan.stored.version.catalog

        def stage(staging, head, groups):
            versions = [Version(catalog, head, False, math.inf), *([remapped.rows.version] if remapped.rows else [])]
            both = [row for v in versions for n in range(len(v.chunks)) for row in read_chunk(process, v, n)]

            def output_of(stream, unit):
                pieces = change.pieces[groups[unit]][["key", "count"]].tolist()
                return stream.store([row for first, count in pieces for row in both[first : first + count]])

            map_units(process, staging, output_of)

        rewrite(catalog, change, stage)

    def derivations(self, process):
        catalog, _, state, ids = self.history(process)
        return catalog, state, ids, {n: read_derivation(catalog.manifest, h) for n, h in catalog.finished().items()}

    def check(self, is_tidy=False):
        catalog, state, ids, derivations = self.run_to_the_end(self.derivations)
        owners, before = {}, {}
        for number, head in catalog.finished().items():
            rows = actors.rows_in(self.world.ever_written, catalog.chunks_of(head))
            assert rows == mapped(self.inputs[int(head.save.fingerprint.get("input", 0))]), "it is not a fresh save"
            own = dict(zip(rows, ids[number][1].ids_of(np.arange(len(rows))).tolist(), strict=True))
            assert all(owners.setdefault(id_, row) == row for row, id_ in own.items()), "an id is given twice"
            assert all(before.get(row, id_) == id_ for row, id_ in own.items()), "a row changed its id"
            links, before = row_by_row(derivations[number].items)[["row", "key", "count"]].tolist(), own
            sources = {id_ + n: key + n for id_, key, count in links for n in range(count)}
            assert sources == {id_: row // 10 for row, id_ in own.items()}, "a row is traced to another"
        needed = {
            file for head in catalog.finished().values() if not state.is_pruned(head) for file in catalog.files_of(head)
        }
        assert needed <= self.world.files.keys(), "a chunk of a kept version is lost"
        if is_tidy:
            assert {name for name in self.world.files if name.startswith("streams/")} == needed, "a chunk is left"
