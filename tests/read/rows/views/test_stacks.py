"""Any stack of views gives what a plain list gives. STACK_SEEDS=100:400 tries others."""

import itertools
import json
import os
import pickle
import random
from unittest import mock

import pytest

import snapshot
from tests.read.rows.views.stacks import MOST_ROWS, Builder, keys, save_sources
from tests.support.loading import flat
from tests.support.replay import Replay, committing_when_awaited

SEEDS = range(*map(int, os.environ.get("STACK_SEEDS", "0:16").split(":")))
STEP = 8  # rows, on any number of ranks that divides it

pytestmark = pytest.mark.filterwarnings("ignore:.*some ranks get one batch more")


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    path = tmp_path_factory.mktemp("numbers") / "snapshot"
    snapshot.save(range(MOST_ROWS), path)
    return snapshot.load(path)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stack_equals_its_list(seed, numbers, tmp_path):
    chance = random.Random(seed)
    with mock.patch("os.fsync"):
        lists = save_sources(chance, tmp_path)
    sources = [snapshot.load(tmp_path / str(number)) for number in range(len(lists))]
    builder = Builder(chance, lists, sources, numbers)
    for _ in range(3):
        stack = builder.stack(chance.randint(1, 4))
        print(stack.text)
        dataset, expected = stack.make(sources), keys(stack.rows)
        check_loops_and_indexing(chance, pickle.loads(pickle.dumps(dataset)), expected)
        check_ranks(chance, dataset, expected)
    check_resumes(chance, dataset, expected)
    check_while_saving(chance, stack, dataset, expected, tmp_path)


def rows_in(batch):
    if isinstance(batch, dict):
        return [dict(zip(batch, values, strict=True)) for values in zip(*map(rows_in, batch.values()), strict=True)]
    return list(zip(*map(rows_in, batch), strict=True)) if isinstance(batch, tuple) else batch


def loaders_of(dataset, ranks, batch=None, state=None, **options):
    options |= {"format": "python", "remainder": "keep", "world_size": ranks}
    loaders = [dataset.loader(batch or STEP // ranks, rank=rank, **options) for rank in range(ranks)]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def steps_of(loaders):
    for batches in itertools.zip_longest(*loaders, fillvalue=[]):
        yield keys(flat(map(rows_in, batches)))


def some_shuffle(chance, *shuffles):
    return {"shuffle": chance.choice(shuffles), "shuffle_bytes": chance.choice([500, 2000, "1MiB", "1GiB"]), "seed": 5}


def check_loops_and_indexing(chance, dataset, expected):
    assert (keys(dataset), len(dataset), dataset.to_arrow().num_rows) == (expected, len(expected), len(expected))
    picks = [chance.randrange(-len(expected), len(expected)) for _ in expected[:9]]
    assert keys(dataset.__getitems__(picks)) == [expected[i] for i in picks]
    assert keys(dataset[i] for i in picks[:2]) == [expected[i] for i in picks[:2]]


def check_ranks(chance, dataset, expected):
    ranks, batch = chance.randint(1, 8), chance.randint(1, 5)
    options = chance.choice([some_shuffle(chance, True, True, "live", "exact")] * 3 + [{}, {"contiguous": True}])
    loaders = loaders_of(dataset, ranks, batch, **options)
    if "shuffle" in options:
        assert sorted(flat(steps_of(loaders))) == sorted(expected), options
    elif options:
        assert flat(flat(steps_of([loader])) for loader in loaders) == expected
    else:
        assert flat(steps_of(loaders)) == expected


def check_resumes(chance, dataset, expected):
    options = some_shuffle(chance, False, True, True, "live", "exact")
    loaders = loaders_of(dataset, chance.choice([1, 2]), **options)
    steps, states = [], []
    for step in steps_of(loaders):
        steps.append(step)
        states.append(loaders[0].state_dict())
    assert sorted(flat(steps)) == sorted(expected), options
    for done, state in enumerate(states[:-1], 1):
        ranks = chance.randint(1, 8) if done % 3 == 1 else chance.randint(1, 3)
        batch, left = max(STEP // ranks, 1), flat(steps[done:])
        rest = list(steps_of(loaders_of(dataset, ranks, batch, state, **options)))
        if (size := batch * ranks) != STEP and options.get("shuffle") in (True, "live"):
            # Each step has the next rows of the order, but deals them to the ranks by lane.
            rest, left = map(sorted, rest), flat(sorted(left[at : at + size]) for at in range(0, len(left), size))
        assert flat(rest) == left, (options, done, ranks)


def check_while_saving(chance, stack, finished, expected, folder):
    options, names = some_shuffle(chance, False, "live", "live"), itertools.count()
    steps = list(steps_of(loaders_of(finished, 1, **options)))

    def replayed():
        return [Replay(folder / str(number), folder / f"replay-{next(names)}") for number in range(3)]

    def following(replays):
        return stack.make([snapshot.load(replay.path, wait=True) for replay in replays])

    with committing_when_awaited(replays := replayed(), chance):
        assert keys(row for row in following(replays)) == expected
    with committing_when_awaited(replays := replayed(), chance):
        dataset = following(replays)
        assert keys(dataset[i] for i in range(0, len(expected), 9)) == expected[::9]
    with committing_when_awaited(replays := replayed(), chance):
        loaders = loaders_of(following(replays), chance.choice([1, 2, 4]), **options)
        for done, (step, wanted) in enumerate(zip(steps_of(loaders), steps, strict=True), 1):
            assert step == wanted, (options, done)
            if done < len(steps):
                dataset = following(replays) if done % 2 else finished
                resumed = loaders_of(dataset, chance.choice([1, 2]), state=loaders[0].state_dict(), **options)
                assert next(steps_of(resumed)) == steps[done], (options, done)
