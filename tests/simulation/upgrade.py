"""Upkeep that starts from a snapshot of format 1."""

import contextlib
from unittest import mock

from snapshot._migrations import format_1
from snapshot._table import identity
from snapshot._table.begin import begin
from snapshot._table.manifest import Manifest
from tests.simulation import actors
from tests.simulation.upkeep import Upkeep
from tests.simulation.world import Faults

JOB = actors.Job((("a", 6),))


@contextlib.contextmanager
def as_the_first_release():
    with mock.patch.object(format_1, "awaits_upgrade", return_value=False):
        yield


class Upgrade(Upkeep):
    def begin_with_some_versions(self):
        self.run_to_the_end(lambda process: identity.establish(process.store, 1))
        with as_the_first_release():
            for _ in range(3):
                self.run_to_the_end(self.producer, "append")
        assert self.marks() == (1, False)

    def crash(self, program, steps):
        victim = self.victim(program, steps)
        self.settle()
        assert self.marks() in [(1, False), (2, False), (2, True)], "the first release would open it"
        self.check()
        self.end()
        assert self.marks() == (2, True)
        return victim.steps_to_live < 0

    def crash_a_resume(self, steps):
        """Of a save that the first release left open, which is joined without a record of its own."""
        self.world.faults = Faults()
        self.run_to_the_end(lambda process: identity.establish(process.store, 1))
        with as_the_first_release():
            self.run_to_the_end(lambda process: begin(process.store, JOB.request("resume")))
        victim = self.world.spawn(actors.save, JOB)
        victim.steps_to_live = steps
        self.settle()
        assert self.marks() == (2, True) or not any(name.startswith("streams/") for name in self.world.files)
        self.run_to_the_end(lambda process: actors.save(process, JOB) or True)
        catalog = self.catalog()
        assert actors.rows_in(self.world.files, catalog.chunks_of(catalog.manifest.head)) == JOB.rows()
        return victim.steps_to_live < 0

    def marks(self):
        def look(process):
            return identity.read(process.store).format, not format_1.awaits_upgrade(Manifest.open(process.store).head)

        return self.run_to_the_end(look)
