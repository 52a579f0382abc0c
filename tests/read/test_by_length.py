"""`length` and `batch_budget`."""

import collections
import itertools
import json

import numpy as np
import pytest

import snapshot
import snapshot.torch
from tests.support.loading import flat, ids, no_early_flush

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")
COUNT = 3001
LENGTHS = np.random.default_rng(0).lognormal(2.5, 0.7, COUNT).astype(int).clip(0, 60)
LIMITS = [{"batch_budget": 64}, {"batch_size": 4}]
SOURCES = {
    "dataset": lambda ds: ds,
    "view": lambda ds: snapshot.concat([ds[2000:], ds[:1000][::-1].rename_columns({"seconds": "s"})]),
    "mixture": lambda ds: snapshot.mix({"a": ds[:1000], "b": ds[1000:]}, {"a": 1, "b": 2}, stop=2500),
}


def write(writer, start, stop):
    lengths = LENGTHS[start:stop]
    tokens = [np.full(n, 7) for n in lengths]
    writer.write_batch({"id": np.arange(start, stop), "tokens": tokens, "seconds": lengths / 4})
    writer.flush()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    with no_early_flush(), snapshot.Writer(path := tmp_path_factory.mktemp("lengths") / "s") as writer:
        for start in range(0, COUNT, 100):
            write(writer, start, min(start + 100, COUNT))
    return snapshot.load(path)


def loaders(source, world, state=None, **options):
    options = {"length": "tokens", "shuffle": True, "shuffle_bytes": 20_000, "remainder": "keep"} | options
    made = [source.loader(rank=rank, world_size=world, **options) for rank in range(world)]
    for loader in made if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def in_turn(made, steps=None):
    ranks = [ids(itertools.islice(loader, steps)) for loader in made]
    return [batch for step in itertools.zip_longest(*ranks) for batch in step if batch is not None]


@pytest.mark.parametrize("limit", LIMITS, ids=str)
@pytest.mark.parametrize(
    ("name", "shuffle"), [*zip(SOURCES, [True] * 3, strict=True), ("dataset", "live"), ("view", False)]
)
def test_a_chain_of_resumes_gives_the_same_batches(dataset, name, shuffle, limit):
    source, options = SOURCES[name](dataset), limit | {"shuffle": shuffle}
    (alone,) = loaders(source, 1, **options)
    located, count = alone.locate(0, COUNT)["row_id"].to_pylist(), len(alone)
    whole = ids(alone)
    assert flat(whole) == located and len(set(located)) == len(source) and len(whole) == count
    areas = [len(batch) * LENGTHS[batch].max() for batch in whole]
    assert max(areas) <= 64 if "batch_budget" in limit else {len(batch) for batch in whole[:-1]} == {4}
    assert LENGTHS[located].sum() / sum(areas) > 0.95
    given, state = [], None
    for world, steps in [(1, 50), (3, 41), (8, 9), (3, None)]:
        given += in_turn(made := loaders(source, world, state, **options), steps)
        state = made[0].state_dict()
        assert state == made[-1].state_dict() and (steps is None or made[0].position == len(flat(given)))
        if name == "mixture":
            assert made[0].counts() == collections.Counter("ab"[id_ >= 1000] for id_ in flat(given))
    assert given == whole


@pytest.mark.parametrize("limit", LIMITS, ids=str)
@pytest.mark.parametrize("count", [0, 3, 50, 64])
def test_the_last_step(dataset, count, limit):
    whole = in_turn(loaders(dataset[:count], 1, **limit))
    for remainder in ("pad", "mask", "drop"):
        made = loaders(dataset[:count], 3, remainder=remainder, **limit)
        lengths, ranks = list(map(len, made)), [list(itertools.islice(each, len(each))) for each in made]
        assert lengths == list(map(len, ranks)) == lengths[:1] * 3
        assert [loader.epoch for loader in made] == [int(lengths[0] > 0)] * 3
        batches = flat(zip(*ranks, strict=True))
        assert "batch_budget" in limit or all(len(batch["id"]) == 4 for batch in batches)
        if remainder == "mask":
            assert list(filter(None, (batch["id"][batch["valid"]].tolist() for batch in batches))) == whole
        elif remainder == "drop":
            assert ids(batches) == whole[: len(batches)] and len(whole) - len(batches) <= 3
        else:
            assert set(flat(ids(batches))) == set(range(count))


def test_each_epoch_has_other_batches(dataset):
    (loader,) = loaders(dataset, 1, batch_size=4, length="seconds", shuffle_bytes="1MiB")
    first, second = ({pair for batch in ids(loader) for pair in itertools.combinations(sorted(batch), 2)} for _ in "ab")
    assert len(first & second) < 0.05 * len(first)


def test_seek_and_skip(dataset):
    (loader,) = loaders(dataset, 1, batch_size=4)
    whole = ids(loader)
    loader.set_epoch(0)
    for move in (loader.seek, loader.skip):
        move(1001)
        assert ids(itertools.islice(loader, 2)) == [whole[250][1:], whole[251]]


def test_a_running_save_has_the_batches_of_the_finished_one(path):
    options = {"shuffle": "live", "batch_budget": 64}
    with no_early_flush(), snapshot.Writer(path) as writer:
        write(writer, 0, 600)
        batches = iter(loaders(snapshot.load(path, wait=True, timeout=20), 2, **options)[1])
        early = ids(itertools.islice(batches, 5))
        write(writer, 600, 1500)
    assert early + ids(batches) == ids(loaders(snapshot.load(path), 2, **options)[1])


def test_a_mixture_takes_a_new_stage_and_a_later_stop(dataset):
    def mixed(stop, *stages):
        return snapshot.mix({"a": dataset[:2000], "b": dataset[2000:]}, [(0, {"a": 1}), *stages], stop=stop)

    seen = in_turn(made := loaders(mixed(301), 1, batch_size=4), 10)
    with pytest.raises(snapshot.StateMismatchError, match="add a stage at row 301"):
        loaders(mixed(900, (40, {"b": 1})), 1, made[0].state_dict(), batch_size=4)
    with pytest.raises(snapshot.StateMismatchError, match="stop cannot"):
        loaders(mixed(200), 1, made[0].state_dict(), batch_size=4)
    seen += in_turn(loaders(mixed(900, (301, {"b": 1})), 2, made[0].state_dict(), batch_size=4))
    assert len(set(flat(seen))) == 900 and [id_ >= 2000 for id_ in flat(seen)] == [False] * 301 + [True] * 599


def test_rows_that_are_left_out(dataset):
    long = np.flatnonzero(LENGTHS[:300] > 32).tolist()
    with pytest.raises(
        snapshot.InvalidArgumentError, match=rf"id ({'|'.join(map(str, long))}) of .* over batch_budget=32"
    ):
        in_turn(loaders(dataset[:300], 1, batch_budget=32))
    batches = in_turn(loaders(dataset[:300], 2, batch_budget=32, exclude=[*long, *range(50)], remainder="pad"))
    assert set(flat(batches)) == set(range(50, 300)) - set(long)
    assert max(len(batch) * LENGTHS[batch].max() for batch in batches) <= 32


def test_what_has_a_length(path):
    sizes = [5, 1, 4, 1, 5, 4]
    rows = [
        {"id": n, "mel": np.ones((3, size)), "words": ["a"] * size, "name": "a"} | {"gap": None if n == 2 else size}
        for n, size in enumerate(sizes)
    ]
    snapshot.save(rows, path)
    ds = snapshot.load(path)
    for column in ("mel", "words"):
        assert ids(ds.loader(length=column, batch_budget=10)) == [[0, 4], [2, 5], [1, 3]]
    loader = snapshot.torch.DataLoader(ds, length="mel", batch_budget=10, num_workers=1, collate_fn=len)
    assert (len(loader), list(loader)) == (3, [2, 2, 2])
    for options, message in [
        ({"length": "name", "batch_size": 2}, "numbers, lists or arrays"),
        ({"length": "gap", "batch_size": 2}, "id 2 of .* is missing"),
        ({"length": "other", "batch_size": 2}, "no column"),
        ({"length": "mel"}, "Give a batch_size or"),
        ({"batch_budget": 5}, "needs the column"),
        ({"length": "mel", "batch_budget": 0}, "above 0"),
        ({"length": "mel", "batch_budget": 9, "batch_size": 2}, "only one"),
    ]:
        with pytest.raises(snapshot.InvalidArgumentError, match=message):
            list(ds.loader(**options))


def test_the_batches_cannot_change_in_mid_epoch(dataset):
    (loader,) = loaders(dataset[:40], 1, batch_budget=64)
    in_turn([loader], 2)
    for options in [{"batch_budget": 80}, {"batch_size": 4}, {"batch_size": 4, "length": None}]:
        with pytest.raises(snapshot.StateMismatchError, match="saved with length='tokens', batch_budget=64"):
            loaders(dataset[:40], 1, loader.state_dict(), **options)
    loader.seek(40)
    assert loaders(dataset[:40], 1, loader.state_dict(), batch_budget=80)[0].epoch == 1
