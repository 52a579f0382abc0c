"""Random sources, stages and options, resumed twice on other ranks and batches, against one undisturbed reader."""

import collections
import itertools
import json
import pickle
import random

import pytest

import snapshot
from tests.support.loading import flat, global_steps, ids, numbered

pytestmark = pytest.mark.filterwarnings("ignore:With .* rows on")
APART = 500


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("sources") / "s", 6 * APART, width=4096, rows_in_a_chunk=170)


def random_mixture(rng, everything, stop):
    sources = {}
    for number in range(rng.choice([1, 2, 3, 6])):
        count = rng.choice([1, 2, 7, 60, APART])
        run = everything[number * APART :][:count]
        views = [run, run[::-1], run.take(rng.sample(range(count), count)), snapshot.concat([run[3:], run[:3]])]
        sources[str(number)] = rng.choice(views)
    firsts = [0, *sorted(rng.sample(range(1, 150), rng.randint(0, 4)))]
    names = [rng.sample(list(sources), rng.randint(1, len(sources))) for _ in firsts]
    weights = [{name: rng.choice([1, 1, 3, 100, 0.01]) for name in some} for some in names]
    return snapshot.mix(sources, list(zip(firsts, weights, strict=True)), stop=stop)


def with_a_draw(row, rng):
    return f"{row['id'] // APART} {row['id']} {rng.integers(1 << 30)}"


@pytest.mark.parametrize("seed", range(16))
def test_no_row_is_lost_or_repeated(everything, seed):
    rng = random.Random(seed)
    stop, first_batch, epoch = rng.choice([5, 100, 173]), rng.choice([1, 4, 6, 12]), rng.choice([0, 2])
    mixture = random_mixture(rng, everything, stop)
    options = {"shuffle": [False, True, "live", "exact"][seed % 4], "shuffle_bytes": rng.choice([1, 30_000, "2MiB"])}

    def loader(batch, state=None, **more):
        made = mixture.loader(batch, map=with_a_draw, format="python", seed=seed, **options, **more)
        made.set_epoch(epoch)
        if state:
            made.load_state_dict(json.loads(json.dumps(state)))
        return pickle.loads(pickle.dumps(made)) if rng.random() < 0.2 else made

    expected, state, position, batch = flat(loader(first_batch)), None, 0, first_batch
    assert len(expected) == stop
    for steps in (rng.randint(1, 6), rng.randint(1, 6), stop):
        world, remainder = rng.choice([n for n in (1, 2, 3, 4) if batch % n == 0]), rng.choice(["keep", "mask"])
        more = {"world_size": world, "remainder": remainder, "threads": rng.choice([0, 2])}
        ranks = [loader(batch // world, state, rank=rank, **more) for rank in range(world)]
        given = [list(itertools.islice(rank, steps)) for rank in ranks]
        if remainder == "mask":
            given = [[list(itertools.compress(*pair)) for pair in rank] for rank in given]
        for step in global_steps(given):
            assert sorted(step) == sorted(expected[position : position + batch])
            position += len(step)
        if position == stop:
            return
        state, batch = ranks[0].state_dict(), rng.choice([first_batch, 2 * first_batch, 3 * first_batch, 5, 8])
        assert all((rank.state_dict(), rank.position) == (state, position) for rank in ranks)
        counts = collections.Counter(row.split()[0] for row in expected[:position])
        assert +collections.Counter(ranks[0].counts()) == counts
    pytest.fail("the mixture ended early")


def test_padding_after_a_larger_batch_repeats_a_row_of_the_mixture(everything):
    mixture = snapshot.mix({"a": everything[:9], "b": everything[9:]}, [(0, {"a": 1}), (9, {"b": 1})], stop=2)
    first = mixture.loader(1)
    next(iter(first))
    for world, size in itertools.product((2, 3, 4), (1, 3)):
        for rank in range(world):
            loader = mixture.loader(size, rank=rank, world_size=world, remainder="pad")
            loader.load_state_dict(first.state_dict())
            assert ids(loader) in ([[0]], [[1]])
    first = snapshot.mix({"a": everything}, stop=5).loader(4)
    next(iter(first))
    for rank in range(4):
        loader = snapshot.mix({"a": everything}, stop=5).loader(3, rank=rank, world_size=4, remainder="pad")
        loader.load_state_dict(first.state_dict())
        assert flat(ids(loader))[0] in range(5)
