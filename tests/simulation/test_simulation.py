import itertools

import pytest

from snapshot._storage.store import Store
from snapshot._table import log, pruning, retention, rewrite, streams
from snapshot._table.catalog import Catalog
from snapshot._table.leftovers import leftovers
from snapshot._table.records import Head
from snapshot._table.row_ids import runs_of
from snapshot._table.splits import SplitLogs
from snapshot._table.staging import END, ChunkGroup
from snapshot.errors import CorruptError
from tests.simulation.scenarios import crowd, play
from tests.simulation.upgrade import Upgrade
from tests.simulation.upkeep import Upkeep


@pytest.mark.parametrize("first", range(0, 700, 100))
def test_schedules(first):
    for seed in range(first, first + 100):
        play(seed)


def test_workers_that_wake_after_their_logs_were_cleaned_away_just_leave():
    play(5413)


def crash_at_each_step(kind, crash):
    for steps in itertools.count():
        scenario = kind(1)
        try:
            if not crash(scenario, steps):
                break
        finally:
            scenario.world.end()
    assert steps >= 2


@pytest.mark.parametrize("program", ["compactor", "deleter", "upserter", "pruner", "tagger"])
def test_a_crash_at_each_step_in_turn(program):
    crash_at_each_step(Upkeep, lambda scenario, steps: scenario.crash(program, steps))


@pytest.mark.parametrize("program", ["producer", "deleter", "pruner", "tagger"])
def test_a_crash_at_each_step_of_an_upgrade(program):
    crash_at_each_step(Upgrade, lambda scenario, steps: scenario.crash(program, steps))


def test_a_crash_at_each_step_of_a_resume_that_upgrades():
    crash_at_each_step(Upgrade, Upgrade.crash_a_resume)


def test_a_seed_repeats_and_seeds_differ():
    first = [play(seed) for seed in range(10)]
    assert [play(seed) for seed in range(10)] == first
    assert len(set(first)) == 10


def assert_caught(seeds, kind):
    with pytest.raises((AssertionError, CorruptError), match=kind) as caught:
        for seed in seeds:
            play(seed)
    assert "Seed " in caught.value.__notes__[0]


def test_it_catches_a_removed_manifest_fence(monkeypatch):
    monkeypatch.setattr(Head, "is_open", lambda head, save: head.state == "open")
    assert_caught(range(3, 2800, 7), "a stray row|a flushed row is lost|a published chunk is lost")


def test_it_catches_a_removed_split_fence(monkeypatch):
    create = SplitLogs.create
    monkeypatch.setattr(SplitLogs, "create", lambda *arguments: create(*arguments) or True)  # losers carry on
    assert_caught(range(0, 2800, 7), "repeated|misplaced|lost")


def test_it_catches_a_removed_read_back(monkeypatch):
    def believe_the_refusal(store, name, data):
        def attempt():
            try:
                store.backend.create(name, data)
            except FileExistsError:
                return store.read(name)
            return None

        return store.request("write", name, attempt)

    monkeypatch.setattr(Store, "create", believe_the_refusal)
    monkeypatch.setattr(log, "token_of", lambda data: None)
    assert_caught(range(3, 2800, 7), "repeated")


def test_it_catches_a_task_that_keeps_its_stream_when_it_runs_twice(monkeypatch):
    monkeypatch.setattr(streams, "new_stream", lambda store, save, task: task or streams.new_task(store, save))
    assert_caught(range(0, 2800, 7), "repeated|lost|prefix")


def test_it_catches_a_swap_that_overlooks_an_append(monkeypatch):
    publish, plan, planned = rewrite._publish, rewrite._staged, {}

    def remember(manifest, head, *rest):
        planned[manifest] = head
        return plan(manifest, head, *rest)

    def publish_as_planned(catalog, head, staged, change):
        old = planned[catalog.manifest]
        late = ChunkGroup(old.chunks - old.first_chunk, END, 0)
        sources = {**change.sources(), late: runs_of(0, 0)}
        monkeypatch.setattr(change, "sources", lambda: sources)
        return publish(catalog, head, staged | {late: []}, change)

    monkeypatch.setattr(rewrite, "_staged", remember)
    monkeypatch.setattr(rewrite, "_publish", publish_as_planned)
    assert_caught(range(5, 2800, 7), "compaction lost|delete lost|upsert lost")


def test_it_catches_a_tag_that_is_granted_too_late(monkeypatch):
    check = retention.check_not_pruned
    monkeypatch.setattr(
        retention, "check_not_pruned", lambda manifest, head, state=None: state or check(manifest, head)
    )
    assert_caught(range(5, 2800, 7), "a tagged version is pruned|a granted tag is lost")


def test_it_catches_a_prune_that_trusts_an_old_look_at_the_manifest(monkeypatch):
    def without_looking(catalog, state):
        catalog.poll = lambda thorough: False
        files = leftovers(catalog, state)
        Catalog.poll(catalog)
        return files

    monkeypatch.setattr(pruning, "leftovers", without_looking)
    assert_caught(range(5, 14000, 7), "a chunk of a kept version is lost")


def test_a_crowd_scales():
    """A thousand workers take minutes, so they are left to `python -m tests.simulation --crowd`."""
    _, few_requests, _ = crowd(16)
    share_of_ideal, requests, _ = crowd(128)
    assert share_of_ideal >= 0.9
    assert requests <= 2 * few_requests
