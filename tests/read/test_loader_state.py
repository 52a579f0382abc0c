import itertools
import json
import pickle
import shutil

import pytest

import snapshot
from snapshot._read.dataset import rows_of
from snapshot._read.fetch.positions import PositionReader
from tests.support.loading import count_reads, flat, global_steps, ids, numbered, version_of

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("small") / "s", 101, rows_in_a_chunk=13)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("wide") / "s", 6001, width=4096, rows_in_a_chunk=50)


def run(loader, epochs):
    for epoch in range(loader.epoch, epochs):
        for batch in loader:
            yield epoch, batch["id"].tolist()


@pytest.mark.parametrize("shuffle", [False, True, "live"])
@pytest.mark.parametrize("remainder", ["keep", "pad", "drop"])
@pytest.mark.parametrize("mapping", [{}, {"map": dict, "threads": 2}])
def test_a_resume_at_every_step_gives_the_undisturbed_run(small, shuffle, remainder, mapping):
    def make():
        options = {"shuffle": shuffle, "remainder": remainder, "shuffle_bytes": 300, **mapping}
        return small.loader(7, rank=1, world_size=2, **options)

    loader = make()
    whole, states = [], [loader.state_dict()]
    for step in run(loader, 2):
        whole.append(step)
        states.append(json.loads(json.dumps(loader.state_dict())))
    assert len(whole) == 2 * len(loader)
    for done, state in enumerate(states):
        resumed = make()
        resumed.load_state_dict(state)
        assert list(run(resumed, 2)) == whole[done:]
        assert resumed.epoch == 2


def stretch(dataset, state, batch, world, steps, **options):
    """Some steps on every rank, and the state after them."""
    ranks, states = [], []
    for rank in range(world):
        loader = dataset.loader(batch, rank=rank, world_size=world, remainder="keep", **options)
        if state:
            loader.load_state_dict(state)
        ranks.append(ids(itertools.islice(loader, steps)))
        states.append(loader.state_dict())
    assert all(each == states[0] for each in states)
    assert len(json.dumps(states[0])) < 1024
    return global_steps(ranks), states[0]


@pytest.mark.parametrize("shuffle", [False, True, "live"])
@pytest.mark.parametrize("chain", [[(12, 2), (3, 8), (8, 3), (24, 1)], [(12, 2), (5, 3), (64, 1), (1, 7)]])
def test_a_chain_of_resumes_on_other_ranks(wide, shuffle, chain):
    options = {"shuffle": shuffle, "seed": 3, "shuffle_bytes": "9MiB"}
    undisturbed = wide.loader(24, **options)
    first, second = ids(undisturbed), ids(undisturbed)
    steps, state = [], None
    for (batch, world), count in zip(chain, (40, 71, 33, None), strict=True):
        more, state = stretch(wide, state, batch, world, count, **options)
        steps += more
    undisturbed = iter(flat(first))
    for step in steps:  # with lanes, ranks may get other rows of a step than their slices
        expected = list(itertools.islice(undisturbed, len(step)))
        assert sorted(step) == sorted(expected) if shuffle else step == expected
    assert not list(undisturbed)
    if all(batch * world == 24 for batch, world in chain):
        assert steps == first
    assert stretch(wide, state, 6, 4, None, **options)[0] == second


def test_epochs(small):
    loader = small.loader(10, shuffle=True)
    first, second = ids(loader), ids(loader)
    assert loader.epoch == 2 and first != second
    loader.set_epoch(1)
    assert ids(itertools.islice(loader, 3)) == second[:3]
    state = loader.state_dict()
    loader.set_epoch(1)
    assert ids(loader) == second
    loader.load_state_dict(state)
    iter(loader)  # frameworks make iterators that they never use
    loader.set_epoch(1)
    assert loader.state_dict() == state
    assert ids(loader) == second[3:]
    loader.load_state_dict(state)
    loader.set_epoch(0)
    assert ids(loader) == first
    assert ids(small.loader(10, shuffle=True, seed=1)) != second


def test_live_is_a_whole_shuffle_after_epoch_0(small):
    live, whole = small.loader(10, shuffle="live"), small.loader(10, shuffle=True)
    assert ids(live) != ids(whole)
    assert ids(live) == ids(whole)


def test_a_resume_reads_no_earlier_window(wide):
    options = {"shuffle": True, "shuffle_bytes": "1MiB"}
    loader = wide.loader(8, **options)
    rest = ids(loader)[-5:]
    loader.set_epoch(0)
    loader.skip(6001 - 33)
    dataset = snapshot.load(version_of(wide).store.url)
    reads, resumed = count_reads(dataset), dataset.loader(8, **options)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == rest
    assert reads["bytes"] < 0.3 * version_of(dataset).chunks["size"].sum()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("batch", [1, 8])
def test_skip(small, shuffle, batch):
    loader = small.loader(batch, shuffle=shuffle, rank=2, world_size=3)
    rows = flat(ids(loader))
    for count in (0, 1, 8, 13, len(rows) - 1, len(rows), len(rows) + 1, 10**30):
        loader.set_epoch(0)
        loader.skip(count)
        batches = ids(loader)
        assert flat(batches) == rows[count:]
        assert all(batches) and loader.epoch == 1


def test_a_state_follows_a_moved_snapshot_and_restores_its_version(tmp_path):
    loader = numbered(tmp_path / "a", 50).loader(5, shuffle=True)
    whole = ids(loader)
    loader.set_epoch(0)
    next(iter(loader))
    shutil.move(tmp_path / "a", tmp_path / "b")
    snapshot.save([{"id": 1000}], tmp_path / "b", mode="append")
    newest = snapshot.load(tmp_path / "b")
    resumed = newest.loader(5, shuffle=True, format="python")
    resumed.load_state_dict(loader.state_dict())
    assert [batch["id"] for batch in resumed] == whole[1:]
    assert (len(resumed), len(newest)) == (10, 51)


def test_states_that_do_not_fit(small, tmp_path):
    state = small.loader(5, shuffle=True).state_dict()
    others = {
        "another snapshot": numbered(tmp_path / "other", 101).loader(5, shuffle=True),
        "seed=0": small.loader(5, shuffle=True, seed=1),
        "shuffle=True": small.loader(5, shuffle="live"),
        "shuffle_bytes": small.loader(5, shuffle=True, shuffle_bytes=1000),
        "same rows": small[:50].loader(5, shuffle=True),
    }
    for cause, loader in others.items():
        with pytest.raises(snapshot.StateMismatchError, match=cause):
            loader.load_state_dict(state)
    loader = small.loader(5, shuffle=True)
    for damaged in ({}, None, "text", state | {"position": -1}, state | {"lanes": 0}, state | {"version": 7}):
        with pytest.raises(snapshot.StateMismatchError):
            loader.load_state_dict(damaged)
    with pytest.raises(snapshot.FailedPreconditionError, match="newer"):
        loader.load_state_dict(state | {"format": 99})


def test_a_shuffle_of_a_partial_snapshot_is_tied_to_its_rows(path):
    with snapshot.Writer(path) as writer:
        writer.write_batch({"id": list(range(40))})
        writer.flush()
        loader = snapshot.load(path, partial=True).loader(5, shuffle=True)
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), ids(batches)
        writer.write({"id": 40})
    with pytest.raises(snapshot.StateMismatchError, match=r"\[0:40\]"):
        snapshot.load(path).loader(5, shuffle=True).load_state_dict(state)
    resumed = snapshot.load(path)[:40].loader(5, shuffle=True)
    resumed.load_state_dict(state)
    assert ids(resumed) == rest


def test_a_pickled_loader_keeps_its_map_and_position(small):
    loader = small[10:].loader(4, shuffle=True, map=lambda row: {"id": -row["id"]})
    loader.skip(20)
    assert ids(pickle.loads(pickle.dumps(loader))) == ids(loader)


@pytest.mark.parametrize("shuffle", [False, True, "live"])
def test_positions_can_be_read_in_any_order(wide, shuffle):
    def read(reader, start, stop):
        return reader.read(start, stop)[0]["id"].to_pylist()

    rows = read(PositionReader(rows_of(wide), shuffle, 1, 0), 0, 7000)
    assert sorted(rows) == list(range(6001))
    reader = PositionReader(rows_of(wide), shuffle, 1, 0)
    for start, stop in ((5000, 6001), (10, 11), (2000, 4500), (0, 30)):
        assert read(reader, start, stop) == rows[start:stop]
    assert reader.read(6001, 6002) is None


def test_a_reader_of_one_window_fetches_only_that(wide):
    dataset = snapshot.load(version_of(wide).store.url)
    reads, reader = count_reads(dataset), PositionReader(rows_of(dataset), True, 0, 0)
    for position in range(0, reader._load(0).stop - 100, 100):
        reader.read(position, position + 100)
    assert reads["bytes"] < 0.6 * version_of(dataset).chunks["size"].sum()
