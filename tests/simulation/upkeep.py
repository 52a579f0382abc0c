"""Compact, delete, upsert, prune and tag, against appends, readers and each other."""

import contextlib
import json
import math

import numpy as np

from snapshot._table import pushing, retention
from snapshot._table.begin import begin
from snapshot._table.catalog import Catalog
from snapshot._table.config import WorkerConfig
from snapshot._table.heartbeat import Heartbeat, Pulses
from snapshot._table.id_files import read_ids
from snapshot._table.manifest import Manifest
from snapshot._table.member import SaveMember
from snapshot._table.pruning import complete, mark_pruned
from snapshot._table.records import Failure, Origin, Output, Position
from snapshot._table.rewrite import Change, rewrite
from snapshot._table.row_ids import numbers_in, runs_of
from snapshot._table.splits import read_plan
from snapshot._table.staging import END, ChunkGroup
from snapshot._table.swap import NEW
from snapshot._table.version import Version, open_version
from snapshot._write.rewrite.compact import Compaction
from snapshot.errors import NotFinishedError
from tests.simulation import actors
from tests.simulation.actors import Request
from tests.simulation.scenario import EXPECTED, Scenario, clean
from tests.simulation.world import Faults

LEASE = 8
KEYS = 10**6  # a row is its key, plus this for each time that it was changed


def read_chunk(process, version, chunk):
    data = process.store.read(version.chunks["file"][chunk].decode())
    if data is None:
        version.check_not_pruned()
        raise AssertionError("a chunk of a kept version is lost")
    return json.loads(data)


class Deletion(Change):
    """Of the rows, which are numbers, that leave this remainder."""

    looks = 2

    def __init__(self, process, period, remainder):
        self._process, self._rule = process, (period, remainder)
        self._searched = 0

    def kept(self, rows):
        return [row for row in rows if row % self._rule[0] != self._rule[1]]

    def groups(self, catalog, head):
        version, self._searched = Version(catalog, head, False, math.inf), head.rows
        chunks = self._process.store.each(lambda n: read_chunk(self._process, version, n), range(len(version.chunks)))
        self._sources = {
            ChunkGroup(number, number + 1, len(kept), str(kept)): runs_of(start + np.flatnonzero(np.isin(rows, kept)))
            for number, (rows, start) in enumerate(zip(chunks, version.starts, strict=False))
            if (kept := self.kept(rows)) != rows
        }
        return list(self._sources) or None

    def sources(self):
        return self._sources

    def origin(self):
        return Origin("delete", [json.dumps([*self._rule, self._searched])])


class Upsert(Change):
    """Changes every third row, and adds some."""

    looks = 2

    def __init__(self, process, added):
        self._process, self._added = process, added

    def kept(self, rows):
        return [row + KEYS * (row % KEYS % 3 == 0) for row in rows] or self._added  # only the last group has no rows

    def groups(self, catalog, head):
        version, self._searched = Version(catalog, head, False, math.inf), head.rows
        chunks = self._process.store.each(lambda n: read_chunk(self._process, version, n), range(len(version.chunks)))
        self._sources = {
            ChunkGroup(n, n + 1, len(rows), str(new)): runs_of(start + np.arange(len(rows)), 1, np.not_equal(rows, new))
            for n, (rows, start) in enumerate(zip(chunks, version.starts, strict=False))
            if (new := self.kept(rows)) != rows
        }
        self._sources[ChunkGroup(END, END, len(self._added), str(self._added))] = runs_of(NEW, len(self._added))
        return list(self._sources)

    def sources(self):
        return self._sources

    def origin(self):
        return Origin("upsert", [json.dumps([self._added, self._searched])])


def work_on(process, staging, commits):
    """One worker of a staging. `commits(stream, span)` gives a split's outputs, each with its position and `done`."""
    save = staging.head.save
    stream, spans = actors.Stream(process, save), read_plan(process.store, save.id).spans
    member = SaveMember(staging, WorkerConfig(save, stream.name, spans, int, 1, 1, LEASE, 1, 2**40, 0))

    def pause(delay):
        process.sleep(delay)
        member.refresh()

    with actors.beating(process, Heartbeat(Pulses.of_save(process.store, save.id), stream.name, LEASE)):
        while claimed := member.next_split(pause):
            for commit in commits(stream, claimed.record.span):
                if not member.commit(claimed, *commit):
                    break


def copy_groups(process, staging, version, groups, kept):
    """It may cut a group in two, as a real worker does if the rows have widened much."""

    def commits(stream, span):
        for unit in range(span.start.unit, span.stop):
            chunks = range(groups[unit].start, groups[unit].stop)
            rows = kept([row for chunk in chunks for row in read_chunk(process, version, chunk)])
            done = span.start.items if unit == span.start.unit else 0
            if len(rows) > done + 1 and process.random() < 0.2:
                yield stream.store(rows[done : done + 1]), Position(unit, done + 1), False
                done += 1
            yield stream.store(rows[done:]), Position(unit + 1), False
        yield stream.store([]), Position(span.stop), True

    work_on(process, staging, commits)


def check_ids(rows_of, ids):
    """Keys are unique, so each must have one id, and each id one row."""
    pairs = set()
    for number, (numbering, row_ids) in ids.items():
        own = row_ids.ids_of(np.arange(len(rows_of[number]))).tolist()
        assert own == sorted(own), "ids do not rise"
        pairs |= {((numbering, id_), row % KEYS) for id_, row in zip(own, rows_of[number], strict=True)}
    assert len(pairs) == len(dict(pairs)), "an id is given twice"
    assert len(pairs) == len({row for _, row in pairs}), "a row changed its id"


class Upkeep(Scenario):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = iter(range(KEYS))
        self.pushed = {}  # lineage -> the rows that were acknowledged
        self.granted, self.untagged, self.read = {}, set(), []

    def play(self):
        rng = self.rng
        self.world.spawn(self.ignoring(self.producer), "append")
        for count, program, *arguments in [
            (rng.randrange(2, 7), self.producer, "append"),
            (rng.choice([0, 0, 1]), self.producer, "overwrite"),
            (rng.randrange(1, 4), self.finisher),
            (rng.randrange(1, 4), self.compactor),
            (rng.randrange(4), self.deleter),
            (rng.randrange(3), self.upserter),
            (rng.randrange(2, 7), self.pruner),
            (rng.randrange(6), self.tagger),
            (rng.randrange(2), clean),
            (rng.randrange(3), self.reader),
        ]:
            self.during_the_storm(count, self.ignoring(program), *arguments)
        self.calm()
        self.end()

    def crash(self, program, steps):
        """Kill a program after so many steps, beside an append. False if it needs no more."""
        victim = self.victim(program, steps)
        self.world.spawn(self.producer, "append", after=1)
        self.end()
        return victim.steps_to_live < 0

    def victim(self, program, steps):
        self.world.faults = Faults()
        self.begin_with_some_versions()
        victim = self.world.spawn(getattr(self, program), *{"pruner": [0], "producer": ["append"]}.get(program, []))
        victim.steps_to_live = steps
        return victim

    def begin_with_some_versions(self):
        for mode in ("append", "overwrite", "append"):
            self.run_to_the_end(self.producer, mode)

    def end(self):
        self.settle()
        self.run_to_the_end(self.producer, "append")
        self.check()
        self.run_to_the_end(self.take_down)
        self.check(is_tidy=True)

    def ignoring(self, program):
        def run(*arguments):
            with contextlib.suppress(NotFinishedError, *EXPECTED):
                program(*arguments)

        return run

    def producer(self, process, mode):
        manifest, head = begin(process.store, Request(mode, "pushed"))
        stream = actors.Stream(process, head.save)
        for _ in range(self.rng.randrange(1, 4)):
            rows = [next(self.numbers) for _ in range(self.rng.randrange(1, 4))]
            output = stream.store(rows)
            skipped = [Failure("SaveFailedError", "a private row")] * (process.random() < 0.3)
            pushing.push(manifest, head.save, Output(output.chunk, skipped=skipped), max_errors=100)
            self.pushed.setdefault(head.save.lineage, []).extend(rows)
        pushing.finish(manifest, head.save)

    def finisher(self, process):
        """For a producer that died."""
        manifest = Manifest.open(process.store)
        pushing.finish(manifest, manifest.head.save)

    def change(self, process, change, kept):
        catalog = Catalog(Manifest.open(process.store))

        def stage(staging, head, groups):
            copy_groups(process, staging, Version(catalog, head, False, math.inf), groups, kept)

        rewrite(catalog, change, stage)

    def compactor(self, process):
        self.change(process, Compaction(self.rng.choice([3, 3, 100])), list)  # each chunk has a size of 1

    def deleter(self, process):
        deletion = Deletion(process, 4, self.rng.randrange(2))
        self.change(process, deletion, deletion.kept)

    def upserter(self, process):
        upsert = Upsert(process, [next(self.numbers), next(self.numbers)])
        self.change(process, upsert, upsert.kept)

    def pruner(self, process, older_than=None):
        catalog = Catalog(Manifest.open(process.store))
        pruning = mark_pruned(catalog, self.rng.choice([0, 0, 0, 10]) if older_than is None else older_than)
        process.store.each(process.store.delete, pruning.files)
        complete(catalog, pruning)

    def tagger(self, process):
        manifest, name = Manifest.open(process.store), process.token()
        heads = list(Catalog(manifest).finished().values())[-3:]
        if heads:
            head = self.rng.choice(heads)
            retention.add_tag(manifest, name, head)
            self.granted[name] = head.version
            if process.random() < 0.3:
                process.sleep(5 * process.random())
                self.untagged.add(name)
                retention.remove_tag(manifest, name)

    def reader(self, process):
        wanted = self.rng.choice([None, 1, 2, *self.granted])
        version = open_version(process.store, wanted, False, False, math.inf)
        rows = []
        for chunk in range(len(version.chunks)):
            rows += read_chunk(process, version, chunk)
            process.sleep(process.random())
        self.read.append((version.head.version, rows))

    def take_down(self, process):
        self.compactor(process)
        everything = Deletion(process, 1, 0)
        self.change(process, everything, everything.kept)
        self.pruner(process, 0)

    def history(self, process):
        manifest = Manifest.open(process.store)
        catalog = Catalog(manifest)
        origins = {n: manifest.log.require(head.began_at).origin for n, head in catalog.finished().items()}
        ids = {n: (catalog.numbering_of(head), read_ids(manifest, head)) for n, head in catalog.finished().items()}
        return catalog, origins, retention.read(manifest), ids

    def check(self, is_tidy=False):
        catalog, origins, state, ids = self.run_to_the_end(self.history)
        finished, rows_of, before = catalog.finished(), {}, []
        assert list(finished) == list(range(1, len(finished) + 1))
        for number, head in finished.items():
            rows = rows_of[number] = actors.rows_in(self.world.ever_written, catalog.chunks_of(head))
            assert len(set(rows)) == len(rows) == head.rows, "a row is repeated"
            if not head.is_rewrite:
                kept = before if head.prior_rows is not None else []
                assert rows[: len(kept)] == kept, "an append changed the version before it"
                assert set(self.pushed.get(head.save.lineage, ())) <= set(rows), "an appended row is lost"
            elif origins[number].mode == "compact":
                assert rows == before, "a compaction lost or changed a row"
            elif origins[number].mode == "upsert":
                added, searched = json.loads(origins[number].inputs[0])
                expected = Upsert(None, []).kept(before[:searched]) + before[searched:] + added
                assert rows == expected, "an upsert lost or changed the wrong row"
                changed = [place for place, row in enumerate(before) if row != rows[place]]
                assert numbers_in(ids[number][1].changed_since(number - 1)).tolist() == changed
            else:
                period, remainder, searched = json.loads(origins[number].inputs[0])
                expected = Deletion(None, period, remainder).kept(before[:searched]) + before[searched:]
                assert rows == expected, "a delete lost or kept the wrong row"
            before = rows
        check_ids(rows_of, ids)
        assert all(rows == rows_of[number] for number, rows in self.read), "a reader got other rows"
        for name in self.granted.keys() - self.untagged:
            assert state.tags.get(name) == self.granted[name], "a granted tag is lost"
            assert not state.is_pruned(finished[self.granted[name]]), "a tagged version is pruned"
        assert not state.is_pruned(finished[max(finished)])
        needed = {file for head in finished.values() if not state.is_pruned(head) for file in catalog.files_of(head)}
        assert needed <= self.world.files.keys(), "a chunk of a kept version is lost"
        if is_tidy:
            assert {name for name in self.world.files if name.startswith("streams/")} == needed, "a chunk is left"
            assert not any(b"a private row" in data for data in self.world.files.values()), "an error is left"
