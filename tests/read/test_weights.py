"""`weights`."""

import itertools

import numpy as np
import pytest

import snapshot
from tests.support.loading import count_reads, flat, global_steps, ids, no_early_flush

COUNT = 2000
WEIGHTS = np.where(np.arange(COUNT) < 100, 19.0, 1.0) * (np.arange(COUNT) % 10 > 0)
DUE = WEIGHTS * COUNT / WEIGHTS.sum()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    with no_early_flush(), snapshot.Writer(path := tmp_path_factory.mktemp("weights") / "s") as writer:
        for some in np.arange(COUNT).reshape(40, -1):
            noise = np.random.default_rng(some).random((len(some), 100))
            writer.write_batch({"id": some, "weight": WEIGHTS[some], "x": noise})
            writer.flush()
    return path


def loader_of(source, batch=50, **options):
    return source.loader(batch, **{"weights": "weight", "shuffle": True, "shuffle_bytes": 400_000} | options)


@pytest.mark.parametrize("options", [{}, {"weights": WEIGHTS}, {"shuffle": "exact"}, {"length": "id"}], ids=list)
def test_each_epoch_draws_in_proportion_and_anew(saved, options):
    loader = loader_of(snapshot.load(saved), **options)
    counts = np.array([np.bincount(flat(ids(loader)), minlength=COUNT) for _ in range(6)])
    assert (counts.sum(1) == COUNT).all() and not counts[:, DUE == 0].any() and (abs(counts - DUE) < 2).all()
    assert (counts.sum(0)[DUE > 0] > 0).mean() > 0.95 and (counts[0] != counts[1]).mean() > 0.2


def test_a_view_in_another_order(saved):
    numbers = np.random.default_rng(0).permutation(COUNT)
    for view, weights in [
        (snapshot.load(saved).take(numbers), WEIGHTS[numbers]),
        (snapshot.load(saved)[::-1], "weight"),
    ]:
        assert (abs(np.bincount(flat(ids(loader_of(view, weights=weights))), minlength=COUNT) - DUE) < 2).all()


def test_a_rare_class_is_spread_and_the_rest_is_read_once(saved):
    ds = snapshot.load(saved)
    reads = count_reads(ds)
    rows = np.array(flat(ids(loader_of(ds, weights=WEIGHTS))))
    assert reads["bytes"] < 1.125 * sum(file.stat().st_size for file in saved.rglob("*") if file.is_file())
    assert all((half < 100).mean() > 0.2 for half in np.split(rows, 2))


def test_ranks_resumes_and_rng(saved):
    ds = snapshot.load(saved)
    alone = loader_of(ds, 12, remainder="keep")
    located = alone.locate(0, COUNT)["row_id"].to_pylist()
    first, state = ids(itertools.islice(alone, 30)), alone.state_dict()
    ranks = [loader_of(ds, 4, rank=rank, world_size=3, remainder="keep") for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(state)
    assert flat(first + global_steps(list(map(ids, ranks)))) == located
    assert len(set(flat(loader_of(ds, map=lambda row, rng: rng.random())))) == COUNT
    for weights in (None, WEIGHTS + 1):
        with pytest.raises(snapshot.StateMismatchError, match="other weights"):
            loader_of(ds, weights=weights).load_state_dict(state)


def test_each_pass_of_a_mixtures_source_is_drawn_anew(saved):
    ds = snapshot.load(saved)
    mixture = snapshot.mix({"a": ds[:200], "b": ds[1900:]}, {"a": 3, "b": 1}, stop=4000)
    counts = np.bincount(flat(ids(loader_of(mixture, weights={"a": "weight"}))), minlength=COUNT)
    assert (counts[1900:] > 8).all() and not counts[:200:10].any()
    assert counts[:100].sum() / counts[100:200].sum() == pytest.approx(19, rel=0.1)
    assert np.count_nonzero(counts[100:200]) > 60


def test_mistakes(saved):
    ds = snapshot.load(saved)[:3]
    for options, message in [
        ({"shuffle": False}, "needs shuffle=True"),
        ({"weights": [1, 2]}, "2 numbers.* 3 rows"),
        ({"weights": [1, -2, 1]}, "id 1 of .* is -2"),
        ({"weights": [1, 1, np.nan]}, "id 2 of .* is missing"),
        ({"weights": [0, 0, 0]}, "all zero"),
        ({"weights": "x"}, "a column of numbers"),
        ({"weights": "y"}, "no column"),
        ({"weights": {"a": "weight"}}, "no source"),
        ({"weights": 5}, "a number for each row"),
    ]:
        with pytest.raises(snapshot.InvalidArgumentError, match=message):
            list(loader_of(ds, **options))
    assert list(loader_of(ds[:0])) == []
