"""What every kind of schedule has: a storm of faults, and then a calm."""

import contextlib
import random

from snapshot._table.catalog import Catalog
from snapshot._table.leftovers import leftovers
from snapshot._table.manifest import Manifest
from snapshot.errors import AlreadyExistsError, NotFoundError, SaveFailedError, SourceChangedError, StorageError
from tests.simulation import actors
from tests.simulation.world import Faults, World

# What a user may be told in a world like this. Anything else, CorruptError above all, fails the schedule.
EXPECTED = (AlreadyExistsError, NotFoundError, SaveFailedError, SourceChangedError, StorageError)
CALM_ENOUGH = 5_000  # seconds without faults in which everything must end


def expecting_errors(program):
    def run(*arguments):
        with contextlib.suppress(*EXPECTED):
            program(*arguments)

    return run


class Scenario:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        faults = Faults(
            crash=rng.choice([0, 0.002, 0.01]),
            pause=rng.choice([0, 0.002, 0.01]),
            lost_reply=rng.choice([0, 0.02, 0.1]),
            late_write=rng.choice([0, 0.02]),
            throttle=rng.choice([0, 0.05]),
            jitter=0.3,
            longest_pause=rng.choice([3, 40]),
        )
        self.world = World(seed, faults, remote=rng.random() < 0.8)
        self.world.latency = 0.03 if self.world.remote else 0.02
        self.storm = rng.uniform(5, 25)
        self.seen = {}

    def during_the_storm(self, count, program, *arguments):
        for _ in range(count):
            self.world.spawn(expecting_errors(program), *arguments, after=self.rng.uniform(0, self.storm))

    def run_to_the_end(self, program, *arguments):
        """Run a program in the calm, and return what it does."""
        results = []
        process = self.world.spawn(lambda *given: results.append(program(*given)), *arguments)
        self.world.run(self.world.now + CALM_ENOUGH, lambda: not process.alive)
        assert results, f"{program.__name__} never ended"
        return results[0]

    def calm(self):
        self.world.run(self.storm)
        self.world.faults = Faults()

    def settle(self):
        """Let the frozen wake and do their worst. Every process must end."""
        self.world.run(self.world.now + CALM_ENOUGH)
        assert not [name for name, process in self.world.processes.items() if process.alive], "a process hangs"

    def catalog(self):
        return self.run_to_the_end(lambda process: Catalog(Manifest.open(process.store)))

    def check_readers(self, catalog):
        for lineage, readings in self.seen.items():
            head = catalog.heads[lineage]
            final = actors.rows_in(self.world.files, catalog.chunks_of(head)) + ["the end"] * (head.state == "finished")
            for rows in readings:
                assert rows == final[: len(rows)], "a reader's rows are not a prefix of the final ones"


def clean(process):
    for name in leftovers(Catalog(Manifest.open(process.store))):
        process.store.delete(name)
