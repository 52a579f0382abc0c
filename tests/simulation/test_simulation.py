import pytest

from snapshot._protocol import streams
from snapshot._protocol.records import Head
from snapshot._protocol.splits import SplitLogs
from snapshot._storage.store import Store
from snapshot.errors import CorruptError
from tests.simulation.scenarios import crowd, play


@pytest.mark.parametrize("first", range(0, 500, 100))
def test_schedules(first):
    for seed in range(first, first + 100):
        play(seed)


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
    assert_caught(range(3, 2000, 5), "a stray row|a flushed row is lost")


def test_it_catches_a_removed_split_fence(monkeypatch):
    create = SplitLogs.create
    monkeypatch.setattr(SplitLogs, "create", lambda *arguments: create(*arguments) or True)  # losers carry on
    assert_caught(range(0, 2000, 5), "repeated|misplaced|lost")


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
    assert_caught(range(3, 2000, 5), "repeated")


def test_it_catches_a_task_that_keeps_its_stream_when_it_runs_twice(monkeypatch):
    monkeypatch.setattr(streams, "new_stream", lambda store, save, task: task or streams.new_task(store, save))
    assert_caught(range(0, 2000, 5), "repeated|lost|prefix")


def test_a_crowd_scales():
    """A thousand workers take minutes, so they are left to `python -m tests.simulation --crowd`."""
    _, few_requests, _ = crowd(16)
    share_of_ideal, requests, _ = crowd(128)
    assert share_of_ideal >= 0.9
    assert requests <= 2 * few_requests
