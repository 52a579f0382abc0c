import itertools
import multiprocessing
import pickle
import random

import numpy as np
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import snapshot
from snapshot.torch import DataLoader, IterableDataset
from tests.support.loading import flat, ids, numbered, our_threads

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*set_vital")


@pytest.fixture(autouse=True)
def no_workers_left():
    """When the collector frees one of torch's iterators, it waits 5 s for each worker, in whatever test runs then."""
    before = set(multiprocessing.active_children())
    yield
    for worker in set(multiprocessing.active_children()) - before:
        worker.terminate()
        worker.join()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("torch") / "s", 103, width=16, rows_in_a_chunk=20)


def epochs(loader, count=2):
    return [ids(loader) for _ in range(count)]


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 3, "persistent_workers": True}])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "rank": 2, "world_size": 3}, {"remainder": "drop"}])
def test_workers_do_not_change_the_batches(dataset, workers, options):
    loader = DataLoader(dataset, 8, **workers, **options)
    assert epochs(loader) == epochs(dataset.loader(8, **options))
    assert (loader.epoch, len(loader)) == (2, len(dataset.loader(8, **options)))


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_it_looks_like_torchs_own(dataset, monkeypatch):
    loader = DataLoader(dataset)
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (loader.batch_size, loader.dataset, loader.num_workers) == (1, dataset, 0)
    assert torch.equal(next(iter(loader))["x"], torch.zeros(1, 4, dtype=torch.int32))
    for options in ({}, {"num_workers": 1}, {"pin_memory": True}):
        assert list(DataLoader(dataset, 50, drop_last=True, collate_fn=len, **options)) == [50, 50]
    assert [row["id"] for row in DataLoader(dataset, None, num_workers=1)] == list(range(103))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids(DataLoader(dataset, 2))[0] == [2, 3]


@pytest.mark.parametrize(
    "options",
    [{"sampler": [1]}, {"in_order": False}, {"drop_last": True, "remainder": "pad"}, {"num_workers": 1, "threads": 1}],
)
def test_what_would_break_the_order_is_refused(dataset, options):
    with pytest.raises(snapshot.InvalidArgumentError):
        DataLoader(dataset, **options)


def augment(row, rng):
    return {"id": row["id"], "noise": torch.tensor([rng.random()] * (1 + row["id"] % 3))}


def test_workers_keep_the_rng_the_padding_and_the_mask(dataset):
    options = {"map": augment, "pad": {"noise": -1}, "remainder": "mask", "shuffle": True, "rank": 1, "world_size": 2}
    plain = dataset.loader(8, format="torch", **options)
    loader = DataLoader(dataset, 8, num_workers=2, **options | {"map": lambda row, rng: augment(row, rng)})
    loader = pickle.loads(pickle.dumps(loader))
    for _ in range(2):
        batches = list(loader)
        torch.testing.assert_close(batches, list(plain), rtol=0, atol=0)
    assert batches[0]["noise"].shape == (8, 3) and batches[-1]["valid"].tolist() == [True] * 3 + [False] * 5


def noisy(row):
    return {"id": row["id"], "noise": np.array([random.random(), np.random.rand(), torch.rand(()).item()])}


@pytest.mark.parametrize("persistent", [False, True])
def test_a_resume_counts_no_prefetched_batch_and_draws_the_same_noise(dataset, persistent):
    def make(workers):
        return DataLoader(dataset, 8, True, num_workers=workers, persistent_workers=persistent, map=noisy)

    def contents(batches):
        return [(batch["id"].tolist(), batch["noise"].tolist()) for batch in batches]

    loader = make(2)
    whole = contents(loader) + contents(loader)
    for steps in (5, 13):
        loader.set_epoch(0)
        assert contents(itertools.islice(loader, steps)) == whole[:steps]
        resumed = make(1)
        resumed.load_state_dict(loader.state_dict())
        assert flat(contents(resumed) for _ in range(resumed.epoch, 2)) == whole[steps:]


def test_workers_are_seeded_apart(dataset):
    draws = []
    for rank in range(2):
        loader = DataLoader(dataset[:32], 4, num_workers=2, map=noisy, rank=rank, world_size=2, persistent_workers=True)
        draws += flat(batch["noise"].ravel().tolist() for _ in range(2) for batch in loader)
    assert len(set(draws)) == len(draws) == 2 * 32 * 3


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_nothing_is_left_after_a_break_or_an_error(dataset, raised, seen):
    def decode(row):
        if row["id"] == 50:
            raise raised
        return row

    before = set(multiprocessing.active_children())
    loader = DataLoader(dataset, 8, num_workers=2, map=decode)
    for _ in loader:
        break
    assert set(multiprocessing.active_children()) <= before and not our_threads()
    with pytest.raises(seen):
        list(loader)
    assert set(multiprocessing.active_children()) <= before and not our_threads()
    assert loader.state_dict()["position"] == 48


def test_workers_hold_back_no_batch_of_a_live_save(path):
    with pytest.raises(ZeroDivisionError), snapshot.Writer(path) as writer:
        batches = iter(DataLoader(snapshot.load(path, wait=True, timeout=20), 2, num_workers=2))
        for start in range(0, 8, 2):
            writer.write_batch({"id": [start, start + 1]})
            writer.flush()
            assert next(batches)["id"].tolist() == [start, start + 1]
        writer.write_batch({"id": [8, 9]})
        raise ZeroDivisionError
    assert next(batches)["id"].tolist() == [8, 9]
    with pytest.raises(snapshot.SaveFailedError):
        next(batches)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_every_kind_of_loader_over_s3(s3, method):
    dataset = numbered(s3.url, 50, rows_in_a_chunk=20, storage_options=s3.options)
    workers = {"num_workers": 1, "multiprocessing_context": method, "persistent_workers": True}
    options = {"shuffle": True, "map": lambda row: {"id": -row["id"]}}
    expected = epochs(dataset.loader(8, **options))
    assert epochs(DataLoader(dataset, 8, **options, **workers)) == expected
    iterable = IterableDataset(dataset.loader(8, **options))
    stock = torch.utils.data.DataLoader(iterable, None, **workers)
    for epoch in (1, 0):
        iterable.set_epoch(epoch)
        assert ids(stock) == expected[epoch]
    assert sorted(flat(ids(torch.utils.data.DataLoader(dataset, 8, shuffle=True, **workers)))) == list(range(50))


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 3, "persistent_workers": True}])
@pytest.mark.parametrize("remainder", ["keep", "pad", "drop"])
def test_an_iterable_dataset_gives_the_loaders_batches(dataset, workers, remainder):
    def make():
        return dataset.loader(6, shuffle=True, rank=1, world_size=2, remainder=remainder)

    iterable = pickle.loads(pickle.dumps(IterableDataset(make())))
    stock = torch.utils.data.DataLoader(iterable, None, **workers)
    for epoch, expected in enumerate(epochs(make(), 3)):
        iterable.set_epoch(epoch)
        assert ids(stock) == expected and len(stock) == len(expected)


def test_workers_start_from_a_loaded_position(dataset):
    loader = dataset.loader(8, shuffle=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), ids(batches)
    iterable = IterableDataset(loader)
    iterable.set_epoch(4)
    loader.load_state_dict(state)
    assert ids(torch.utils.data.DataLoader(iterable, None, num_workers=2)) == rest


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_a_stateful_dataloader(dataset, workers):
    def make(batch=20):
        iterable = IterableDataset(dataset.loader(batch, shuffle=True))
        return iterable, StatefulDataLoader(iterable, None, **workers)

    _, second, third = epochs(dataset.loader(20, shuffle=True), 3)
    iterable, loader = make()
    iterable.set_epoch(1)
    states = [pickle.dumps(loader.state_dict()) for _ in loader]
    for steps in (1, 4, 6):
        iterable, resumed = make()
        resumed.load_state_dict(pickle.loads(states[steps - 1]))
        assert ids(resumed) == second[steps:]
        iterable.set_epoch(2)
        assert ids(resumed) == third
    iterable, resumed = make()
    resumed.load_state_dict(loader.state_dict())  # from after the loop
    iterable.set_epoch(2)
    assert ids(resumed) == third
    if workers:
        _, resumed = make(batch=10)
        resumed.load_state_dict(pickle.loads(states[0]))
        with pytest.raises(snapshot.StateMismatchError, match="global batch"):
            list(resumed)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_follow_a_seek_and_a_pass_inside_the_loop(dataset, persistent):
    loader, seen = DataLoader(dataset, 8, True, num_workers=1, persistent_workers=persistent), []
    calm = ids(dataset.loader(8, shuffle=True))
    for batch in loader:
        seen += ids([batch])
        if len(seen) == 3:
            assert (ids(loader), loader.position) == (calm, 24)
        if len(seen) == 5:
            loader.seek(8)
    assert seen == calm[:5] + calm[1:]


def test_workers_that_resume_on_other_ranks_agree_on_a_mixtures_order(path):
    mixture = snapshot.mix({"a": numbered(path, 1200, width=2048)}, stop=1200)
    options = {"shuffle": True, "shuffle_bytes": "256KiB", "remainder": "keep"}

    def stateful(batch, **ranks):
        (loader := mixture.loader(batch, **ranks, **options)).load_state_dict(first.state_dict())
        return StatefulDataLoader(IterableDataset(loader), None, num_workers=2)

    first = mixture.loader(12, **options)
    rows = flat(ids(itertools.islice(first, 2)))
    second = stateful(40)
    rows += flat(ids(itertools.islice(second, 5)))
    for rank in range(2):
        (third := stateful(20, rank=rank, world_size=2)).load_state_dict(second.state_dict())
        rows += flat(ids(third))
    assert sorted(rows) == list(range(1200))
