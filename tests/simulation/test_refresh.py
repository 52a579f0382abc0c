import pytest

from snapshot._write.rewrite.refresh import Splicing
from snapshot.errors import CorruptError
from tests.simulation.refresh import Refreshes
from tests.simulation.test_simulation import crash_at_each_step


def play(seeds):
    for seed in seeds:
        scenario = Refreshes(seed)
        try:
            scenario.play()
        finally:
            scenario.world.end()


def test_schedules():
    play(range(25))


def test_a_crash_at_each_step_in_turn():
    crash_at_each_step(Refreshes, lambda scenario, steps: scenario.crash("refresher", steps))


def test_it_catches_a_splice_into_a_version_that_it_was_not_planned_for(monkeypatch):
    monkeypatch.setattr(Splicing, "groups", lambda change, catalog, head: list(change.pieces))
    with pytest.raises((AssertionError, CorruptError)):
        play(range(25))
