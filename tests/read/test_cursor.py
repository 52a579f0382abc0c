"""Where a loader is after `skip`, and after its last batch."""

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
