"""Where a loader is after `skip`, `seek` or a state, and after its last batch."""

import itertools
import json

import pytest

import snapshot
from tests.support.loading import flat, ids, numbered


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("small") / "s", 101, rows_in_a_chunk=40)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("world", [1, 2])
def test_a_state_after_skip_holds_the_rows_inside_a_batch(small, shuffle, world):
    def loader(batch=8, rank=0):
        return small.loader(batch, shuffle=shuffle, rank=rank, world_size=world)

    for count in (3, 13, 16, 49):
        skipped = loader()
        skipped.skip(count)
        state = json.loads(json.dumps(skipped.state_dict()))
        for rank in range(world):
            resumed = loader(rank=rank)
            resumed.load_state_dict(state)
            assert resumed.state_dict() == state
            assert flat(ids(resumed)) == flat(ids(loader(rank=rank)))[count:]
    if world == 1:
        (resumed := loader(5)).load_state_dict(state)
        assert flat(ids(resumed)) == flat(ids(loader()))[49:]
    else:
        with pytest.raises(snapshot.StateMismatchError, match="inside a batch"):
            loader(5).load_state_dict(state)


@pytest.mark.filterwarnings("ignore:With .* rows on")
@pytest.mark.parametrize("remainder", ["keep", "pad", "drop"])
@pytest.mark.parametrize(("rank", "world"), [(0, 1), (0, 8), (7, 8)])
def test_an_epoch_is_over_once_its_last_batch_is_received(small, remainder, rank, world):
    def loader():
        return small.loader(4, shuffle=True, rank=rank, world_size=world, remainder=remainder)

    def counted(loader):
        batches = iter(loader)
        return ids(next(batches) for _ in range(len(loader)))

    exhausted, counting, told = loader(), loader(), loader()
    epochs = [ids(exhausted) for _ in range(3)]
    assert epochs[0] != epochs[1]
    assert ([counted(counting) for _ in range(3)], counting.epoch) == (epochs, 3)
    for epoch in (0, 0, 1, 2, 1):
        told.set_epoch(epoch)
        assert counted(told) == epochs[epoch]


@pytest.mark.parametrize("trained", [4, 5])
def test_skip_after_a_resume_with_another_batch_keeps_the_order(path, trained):
    ds = numbered(path, 600, width=4096, rows_in_a_chunk=15)
    first, calm, skipping = (ds.loader(size, shuffle=True, shuffle_bytes="1MiB") for size in (4, 16, 16))
    ids(itertools.islice(first, trained))
    for loader in (calm, skipping):
        loader.load_state_dict(first.state_dict())
    skipping.skip(skipping.position + 5 * 16)
    assert ids(skipping) == ids(calm)[5:]


@pytest.mark.parametrize("options", [{}, {"map": dict, "threads": 2}])
@pytest.mark.parametrize("move", ["load_state_dict", "seek", "skip"])
@pytest.mark.parametrize("step", [5, 12])
def test_a_rollback_inside_the_loop_takes_effect_at_the_next_batch(small, options, move, step):
    loader, seen, states = small.loader(8, shuffle=True, **options), [], []
    for batch in loader:
        seen.append(batch["id"].tolist())
        states.append(loader.state_dict())
        if len(seen) == step + 1:
            getattr(loader, move)(states[1] if move == "load_state_dict" else 16)
    calm = ids(small.loader(8, shuffle=True))
    assert seen == calm[: step + 1] + calm[2:]
    assert states[step + 1 : 2 * step] == states[2 : step + 1]


def test_set_epoch_inside_the_loop_takes_effect_at_the_next_batch(small):
    loader, calm = small.loader(10, shuffle=True), small.loader(10, shuffle=True)
    loop = iter(loader)
    next(loop)
    for each in (loader, calm):
        each.set_epoch(5)
    assert (ids(loop), loader.epoch) == (ids(calm), 6)


def test_seek_refuses_a_position_that_there_is_not(small):
    for options, position in [({}, 102), ({}, -1), ({"contiguous": True, "rank": 0, "world_size": 2}, 3)]:
        with pytest.raises(snapshot.InvalidArgumentError, match="position"):
            small.loader(4, **options).seek(position)


def test_a_contiguous_loader_seeks_in_each_run(small):
    for rank, run in enumerate([range(5, 51), range(56, 101)]):
        loader = small.loader(4, contiguous=True, rank=rank, world_size=2)
        loader.seek(10)
        assert flat(ids(loader)) == list(run)
