"""The programs that run in the world. The protocol is the real one; only sources and chunks' bytes are stand-ins."""

import contextlib
import itertools
import json
import math
from dataclasses import dataclass

from snapshot._table import streams
from snapshot._table.begin import Request, begin
from snapshot._table.catalog import outcome
from snapshot._table.config import WorkerConfig
from snapshot._table.heartbeat import Heartbeat, Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.member import SaveMember
from snapshot._table.records import Chunk, Failure, InputPart, Output, Position
from snapshot._table.splits import read_plan
from snapshot._table.version import open_version
from snapshot.errors import SaveFailedError, StorageError


@dataclass(frozen=True)
class Job:
    """Its input is named parts of so many units. A unit has up to two items, and an item up to two rows."""

    parts: tuple
    order: str = "source"
    lease: float = 8
    flush_interval: float = 1
    seconds_a_unit: float = 0.2
    plain: bool = False  # each unit is one row, and a run of units is stored as one range
    workers: int = 1

    def request(self, mode, force=False):
        parts = [InputPart(name, units, "") for name, units in self.parts]
        return Request(mode, self.order, force, {}, parts, {"the input": repr(self.parts)})

    def rows_of_unit(self, name, unit):
        return [[[name, unit, item, row] for row in range((unit + item + 1) % 3)] for item in range((unit + 1) % 3)]

    def rows(self):
        units = (self.rows_of_unit(name, unit) for name, count in self.parts for unit in range(count))
        return [row for items in units for rows in items for row in rows]

    def read(self, span):
        """Each row from a position on, with the position after it. None stands for the passing of a unit."""
        offset = 0
        for name, count in self.parts:
            first, stop = max(span.start.unit, offset), min(span.stop, offset + count)
            done = (span.start.items, span.start.rows) if first == span.start.unit else (0, 0)
            item = 0
            for unit in range(first, stop):
                for rows in self.rows_of_unit(name, unit - offset):
                    for number, row in enumerate(rows):
                        if (item, number) >= done:
                            yield row, Position(first, item, number + 1)
                    item += 1
                if item > done[0]:
                    yield None, Position(first, item)
            offset += count


@contextlib.contextmanager
def beating(process, heartbeat):
    running = True

    def beat():
        while running:
            process.sleep(heartbeat.interval)
            with contextlib.suppress(StorageError):
                if running:
                    heartbeat.beat()

    heartbeat.beat()
    process.thread(beat)
    try:
        yield
    finally:
        running = False
        heartbeat.leave()


class Stream:
    def __init__(self, process, save, task=None):
        self._store, self._numbers = process.store, itertools.count()
        self.name = streams.begin_run(Pulses.of_save(process.store, save.id), save, task)

    def store(self, rows):
        if not rows:
            return Output()
        file = f"streams/{self.name}/{next(self._numbers)}.arrows"
        self._store.put(file, [json.dumps(rows).encode()])
        return Output(Chunk(file, len(rows), 1, 1, 1, 0, 0, "0" * 16))


def work(process, job, manifest, save, mishaps=0.0, task=None):
    """One worker, until the save is no longer open. `mishaps` is the chance, at a commit, of SIGTERM or an error."""
    stream, spans = Stream(process, save, task), read_plan(process.store, save.id).spans
    config = WorkerConfig(save, stream.name, spans, int, 1, job.workers, job.lease, job.flush_interval, 2**40, 0)
    member, looked = SaveMember(manifest, config), process.now()
    with beating(process, Heartbeat(Pulses.of_save(process.store, save.id), stream.name, job.lease)):
        while claimed := member.next_split(lambda delay: process.sleep(delay)):
            if process.now() > looked + job.lease:
                looked = process.now()
                member.refresh()
            span, began = claimed.record.span, process.now()
            for rows, position, done in (_plain_commits if job.plain else _commits)(process, job, span):
                seconds = process.now() - began
                if not member.commit(claimed, stream.store(rows), position, done):
                    break
                if not member.is_open or process.random() < mishaps:
                    if member.is_open and process.random() < 0.3:
                        member.fail(claimed, Failure("SaveFailedError", "a passing fault in map"))
                    member.release(claimed)
                    return
            member.assigner.observe(span.stop - span.start.unit, seconds, 1)
    outcome(manifest, save)


def _commits(process, job, span):
    rows, position = [], span.start
    for row, position in job.read(span):
        if row is None:
            process.sleep(job.seconds_a_unit * 2 * process.random())
        else:
            rows.append(row)
        if process.random() < 0.15:
            yield rows, position, False
            rows = []
    yield rows, position, True


def _plain_commits(process, job, span):
    at = span.start.unit
    while at < span.stop:
        # As with the real timer, a split that runs a little past the flush interval has a second, small chunk.
        stop = min(span.stop, at + math.ceil(job.flush_interval / job.seconds_a_unit))
        process.sleep((stop - at) * job.seconds_a_unit)
        yield [[at, stop]], Position(stop), stop == span.stop
        at = stop


def save(process, job, mode="resume", force=False, mishaps=0.0):
    manifest, head = begin(process.store, job.request(mode, force))
    if head.state == "open":
        work(process, job, manifest, head.save, mishaps)


def save_as_tasks(process, job, wrap):
    """An engine that runs one task several times: after it has left or died, or while it is frozen or at work."""
    manifest, head = begin(process.store, job.request("resume"))
    task = streams.new_task(process.store, head.save)

    def run(worker):
        work(worker, job, Manifest.reopen(worker.store, manifest.id), head.save, mishaps=0.2, task=task)

    for _ in range(3 * (head.state == "open")):
        process.world.spawn(wrap(run), after=4 * process.random())


def rows_in(files, chunks):
    names = [file.decode() for file in chunks["file"].tolist()]
    assert all(name in files for name in names), "a published chunk is lost"
    return [row for name in names for row in json.loads(files[name])]


def tail(process, seen):
    """Follow the running save, adding to `seen[lineage]` a list of the rows as they come."""
    view = open_version(process.store, None, True, False, math.inf)
    rows, chunks = [], 0
    seen.setdefault(view.head.save.lineage, []).append(rows)
    while True:
        try:
            if not view.wait_for(len(rows) + 1):
                rows.append("the end")
                return
        except SaveFailedError:
            if view.catalog.manifest.head.save.lineage != view.head.save.lineage:
                return
            process.sleep(1)  # it may be resumed
        for file in view.chunks["file"][chunks:].tolist():
            rows += json.loads(process.store.read(file.decode()))
            chunks += 1
        assert len(rows) == view.rows, "a reader's row is lost or repeated"
