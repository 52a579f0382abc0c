"""The queue's protocol in the simulated world, where any request may fail and any process crash or freeze."""

import collections
import contextlib

from snapshot._share.queue.passes import EarlyStream, EndCall, Passes, declare_early_stream
from snapshot._table import ranges
from snapshot._table.begin import Request, begin
from snapshot._table.catalog import Catalog
from snapshot._table.group import NOTHING, GroupMember, GroupState
from snapshot._table.manifest import Manifest
from snapshot._table.pushing import push
from snapshot._table.records import Chunk, Output
from snapshot.errors import StorageError
from tests.simulation.actors import beating
from tests.simulation.world import Faults, World

PASSES = 3
STORM = Faults(crash=0.004, pause=0.004, lost_reply=0.03, late_write=0.03, throttle=0.03, jitter=0.2, longest_pause=30)


class Schedule:
    """Each chunk has one row. A process that dies is started again, and a producer then goes on in its pass."""

    def __init__(self, seed):
        self.world = world = World(seed, Faults())
        self.producers = world.rng.randint(2, 3)
        self.meant_for = {}  # the pass of each chunk
        self.taken = collections.defaultdict(list)  # the passes in which each row was given out
        self.finished = set()
        world.spawn(lambda process: begin(process.store, Request("create", "pushed")))
        world.run(until=100)
        world.faults = STORM
        programs = [(self.produce, f"p{n}") for n in range(self.producers)] + [(self.consume, c) for c in "cd"]
        processes = {}
        while len(self.finished) < len(programs):
            assert world.now < 20_000, f"seed {seed} hangs"
            for program, name in programs:
                if name not in self.finished and not (name in processes and processes[name].alive):
                    processes[name] = world.spawn(self.run, program, name, after=world.rng.choice([0, 0, 20]))
            until = world.now + 10
            world.schedule(10, lambda: None)
            world.run(until)
        world.faults = Faults()
        world.spawn(self.look)
        world.run(until=world.now + 1000)
        world.end()

    def run(self, process, program, name):
        with contextlib.suppress(StorageError):
            manifest = Manifest.open(process.store)
            program(process, name, manifest, Passes(Catalog(manifest), manifest.head.save, self.producers))
            self.finished.add(name)

    def produce(self, process, name, manifest, passes):
        rng, save = self.world.rng, manifest.head.save
        process.sleep(6)  # for the last write of the one before it
        passes.catalog.poll()
        ends = [manifest.log.require(event.number).end for event in passes.catalog.events if event.type == "end"]
        slowness = rng.choice([0, 3])
        for number in range(sum(end.producer == name for end in ends), PASSES):
            stream = f"{name}-{process.token()}"
            passes.catalog.poll()
            passes.update()
            if number > passes.open:
                declare_early_stream(process.store, stream, EarlyStream(name, number))
            for index in range(rng.randint(0, 3)):
                process.sleep(slowness * rng.random())
                file = f"streams/{stream}/{index}.arrows"
                self.meant_for[file] = number
                push(manifest, save, Output(Chunk(file, 1, 1, 1, 1, 0, 0, "0" * 16)))
            call = EndCall(manifest, save, passes)
            for _ in range(rng.randint(1, 2)):  # as after an error
                assert call.record(name, number).earliest == number

    def consume(self, process, name, manifest, passes):
        member, done, number = GroupMember(process.store, "groups/queue/0-0", GroupState(1, 0, {})), NOTHING, 0
        with beating(process, member.heartbeat):
            while number < PASSES:
                passes.catalog.poll()
                passes.update()
                ended = number < passes.open
                limit = passes.limits[number] if ended else manifest.head.rows
                member.withheld = passes.early_rows(number)
                done = start, stop = member.exchange(done, None, lambda free, _: free[0], limit)
                for row in range(start, stop):
                    self.taken[row].append(number)
                if start == stop and ended and not ranges.gaps([*member.state.done, *member.withheld], limit):
                    number += 1
                elif start == stop:
                    member.look_for_the_gone()
                    process.sleep(2)
            member.exchange(done, None)

    def look(self, process):
        self.files = [file.decode() for file in Catalog(Manifest.open(process.store)).chunks["file"].tolist()]

    def misplaced(self):
        return [file for row, file in enumerate(self.files) if set(self.taken[row]) != {self.meant_for[file]}]


def test_every_row_is_given_out_in_its_own_pass_and_no_other():
    for seed in range(150):
        assert Schedule(seed).misplaced() == [], f"seed {seed}"


def test_it_catches_rows_that_are_not_withheld(monkeypatch):
    monkeypatch.setattr(Passes, "early_rows", lambda *_: [])
    assert any(Schedule(seed).misplaced() for seed in range(20))
