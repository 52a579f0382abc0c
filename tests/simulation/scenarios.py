"""Schedules, and what must hold after each."""

import collections
import contextlib
import io
import math

from snapshot._table import identity, pushing, ranges
from snapshot._table.begin import Request, begin
from snapshot._table.catalog import Catalog
from snapshot._table.group import GroupMember, GroupState, group_log
from snapshot._table.manifest import Manifest
from snapshot._write.upkeep.actions import CANCELLED
from tests.simulation import actors
from tests.simulation.actors import Job
from tests.simulation.scenario import EXPECTED, Scenario, clean, expecting_errors
from tests.simulation.upkeep import Upkeep
from tests.simulation.world import Faults, World


def cancel(process):
    manifest = Manifest.open(process.store)
    manifest.fail(manifest.head.save, CANCELLED)


class Saves(Scenario):
    """Workers come and go, while an operator resumes with more input, appends, overwrites, cancels and cleans."""

    def play(self):
        rng = self.rng
        self.order = rng.choice(["source", "source", "arrival"])
        self.job = self.new_job("a")
        self.jobs = {}  # by fingerprint
        self.during_the_storm(rng.randrange(2, 12), self.worker)
        self.during_the_storm(rng.choice([0, 1]), self.engine)
        self.during_the_storm(rng.choice([0, 0, 1, 2, 3]), self.operator)
        self.during_the_storm(rng.choice([0, 0, 0, 1]), cancel)
        self.during_the_storm(rng.randrange(3), clean)
        self.during_the_storm(rng.randrange(1, 3), actors.tail, self.seen)
        self.calm()
        while not self.run_to_the_end(self.last_worker):
            pass
        self.run_to_the_end(clean)
        self.world.run(self.world.now + 60)  # the frozen wake, and one may begin or reopen a save
        while not self.run_to_the_end(self.last_worker):
            pass
        self.settle()
        self.check()

    def new_job(self, name, earlier=()):
        parts = tuple((f"{name}{index}", self.rng.randrange(25)) for index in range(self.rng.randrange(1, 4)))
        return Job(earlier + parts, self.order, workers=self.rng.choice([1, 1, 3]))

    def remember(self, job):
        self.jobs[job.request("resume").fingerprint["the input"]] = job
        return job

    def worker(self, process):
        actors.save(process, self.remember(self.job), mishaps=0.03)

    def engine(self, process):
        actors.save_as_tasks(process, self.remember(self.job), expecting_errors)

    def operator(self, process):
        mode, name = self.rng.choice(["resume", "resume", "append", "overwrite"]), process.token()[:6]
        job = self.remember(self.new_job(name, self.job.parts if mode == "resume" else ()))
        manifest, head = begin(process.store, job.request(mode, force=mode == "resume"))
        self.job = job
        if head.state == "open":
            actors.work(process, job, manifest, head.save)

    def last_worker(self, process):
        """Resume whatever save is the newest. True once it is finished."""
        manifest = Manifest.find(process.store)
        job = self.jobs[manifest.head.save.fingerprint["the input"]] if manifest else self.remember(self.job)
        with contextlib.suppress(*EXPECTED):
            actors.save(process, job)
        return Manifest.open(process.store).head.state == "finished"

    def check(self):
        catalog = self.catalog()
        self.check_readers(catalog)
        before = []
        assert list(catalog.finished()) == list(range(1, len(catalog.finished()) + 1))
        for head in catalog.finished().values():
            rows = actors.rows_in(self.world.files, catalog.chunks_of(head))
            kept = before if head.prior_rows is not None else []
            assert rows[: len(kept)] == kept, "an append changed the version before it"
            job, added = self.jobs[head.save.fingerprint["the input"]], rows[len(kept) :]
            assert max(collections.Counter(map(tuple, added)).values(), default=1) == 1, "a row is repeated"
            have = set(map(tuple, rows))
            assert all(tuple(row) in have for row in job.rows()), "a row is lost"
            # Rows of parts that a forced resume left out may be there too, but none from a replaced version.
            inputs = self.run_to_the_end(self.inputs_of, catalog, head)
            assert {row[0] for row in added} <= {name for other in inputs for name, _ in other.parts}, "a stray row"
            if self.order == "source" and all(other.parts == job.parts[: len(other.parts)] for other in inputs):
                old = set(map(tuple, kept))
                assert added == [row for row in job.rows() if tuple(row) not in old], "a row is misplaced"
            before = rows

    def inputs_of(self, process, catalog, head):
        log = Manifest.open(process.store).log
        saves = [log.require(event.number).head.save for event in catalog.events if event.type == "begin"]
        return [self.jobs[save.fingerprint["the input"]] for save in saves if save.lineage == head.save.lineage]


class Writers(Scenario):
    """Producers append, while others finish their version, overwrite it and clean."""

    def play(self):
        self.acknowledged = []  # each row with the lineage that it was flushed to
        self.during_the_storm(self.rng.randrange(2, 8), self.producer, "append")
        self.during_the_storm(self.rng.choice([0, 0, 1]), self.producer, "overwrite")
        self.during_the_storm(self.rng.randrange(3), self.finisher)
        self.during_the_storm(self.rng.randrange(3), clean)
        self.during_the_storm(2, actors.tail, self.seen)
        self.calm()
        self.world.run(self.storm + 100)
        self.run_to_the_end(self.producer, "append")
        self.run_to_the_end(self.finisher)
        self.settle()
        catalog = self.catalog()
        self.check_readers(catalog)
        stored = {id_: actors.rows_in(self.world.files, catalog.chunks_of(h)) for id_, h in catalog.heads.items()}
        assert all(row in stored[lineage] for row, lineage in self.acknowledged), "a flushed row is lost"
        owners = {row[0]: lineage for row, lineage in self.acknowledged}
        for lineage, rows in stored.items():
            added = rows[catalog.heads[lineage].prior_rows or 0 :]
            assert all(owners.get(name, lineage) == lineage for name, _ in added), "a stray row"
            for producer in {name for name, _ in rows}:
                numbers = [number for name, number in rows if name == producer]
                assert numbers == list(range(len(numbers))), "a producer's rows are repeated or out of order"

    def producer(self, process, mode):
        manifest, head = begin(process.store, Request(mode, "pushed"))
        stream = actors.Stream(process, head.save)
        for number in range(self.rng.randrange(25)):
            pushing.push(manifest, head.save, stream.store([[stream.name, number]]))
            self.acknowledged.append(([stream.name, number], head.save.lineage))
            process.sleep(process.random() / 2)

    def finisher(self, process):
        manifest = Manifest.open(process.store)
        pushing.finish(manifest, manifest.head.save)


class SharedReaders(Scenario):
    """Readers share one position, and one may rewind it."""

    def play(self):
        self.rows = self.rng.randrange(1, 150)
        self.given = collections.defaultdict(list)  # position -> the readers that it went to
        self.unharmed, self.rewound = set(), self.rng.random() < 0.2
        self.during_the_storm(self.rng.randrange(2, 8), self.reader, 0.05)
        self.during_the_storm(self.rewound, lambda process: self.member(process).rewind([]))
        self.calm()
        self.world.run(self.storm + 100)
        self.run_to_the_end(self.reader, 0)
        self.settle()
        assert self.run_to_the_end(self.done) == [(0, self.rows)]
        assert sorted(self.given) == list(range(self.rows)), "a row was never given out"
        for readers in self.given.values():
            assert self.rewound or sum(reader in self.unharmed for reader in readers) <= 1, "a row was given out twice"

    def member(self, process):
        return GroupMember(process.store, "groups/g/0-0", GroupState(1, 0, {}))

    def done(self, process):
        log = group_log(process.store, "groups/g/0-0")
        log.refresh()
        return log.last.done

    def reader(self, process, chance_to_leave):
        member, done, evicted = self.member(process), (0, 0), False

        def choose(free, readers):
            return free[0][0], min(free[0][1], free[0][0] + self.rng.randrange(1, 12))

        with actors.beating(process, member.heartbeat):
            while process.random() >= chance_to_leave:
                member.look_for_the_gone()
                start, stop = member.exchange(done, None, choose, self.rows)
                done = start, start
                if start == stop and not ranges.gaps(member.state.done, self.rows):
                    break
                process.sleep(1 if start == stop else 0)
                for position in range(start, stop):
                    self.given[position].append(process.name)
                    process.sleep(process.random() / 5)
                    done = start, position + 1
                    if member.exchange(done, (position + 1, stop)) == (0, 0):
                        evicted = True
                        break
            member.exchange(done, None)
        if not evicted:
            self.unharmed.add(process.name)


def play(seed):
    """Run one schedule, and return a digest of all that happened in it."""
    scenario = [Saves, Saves, Saves, Writers, SharedReaders, Upkeep, Upkeep][seed % 7](seed)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            if seed % 3 == 0:  # an older release made the path, and stopped
                scenario.world.files[identity.NAME] = identity.Identity(1, f"{seed:016x}").contents()
            scenario.play()
    except Exception as error:
        error.add_note(f"Seed {seed}. Repeat it with: python -m tests.simulation --first {seed} --count 1")
        raise
    finally:
        scenario.world.end()
    return scenario.world.trace


def crowd(workers, seconds=300, seed=0):
    """A save without faults at 30 ms a request: its share of the ideal throughput, and its requests a chunk."""
    world = World(seed, Faults())
    job = Job((("", workers * seconds * 100),), lease=30, flush_interval=10, seconds_a_unit=0.01, plain=True)
    for _ in range(workers):  # as under Slurm, none is told how many there are
        world.spawn(actors.save, job, after=world.rng.random())
    world.run(math.inf)
    catalogs = []
    requests = world.requests["read"] + world.requests["write"]
    world.spawn(lambda process: catalogs.append(Catalog(Manifest.open(process.store))))
    world.run(math.inf)
    (head,) = catalogs[0].finished().values()
    stored = actors.rows_in(world.files, catalogs[0].chunks)
    assert [start for start, _ in stored] + [job.parts[0][1]] == [0] + [stop for _, stop in stored]
    return seconds / head.date, requests / len(stored), world.requests["throttled"] / requests
