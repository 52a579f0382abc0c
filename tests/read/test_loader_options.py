"""`pad`, `remainder="mask"`, `rng` and `after_break`."""

import functools
import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from tests.support.loading import flat, ids, numbered


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("options") / "s", 203, width=16, rows_in_a_chunk=50)


def saved(path, rows):
    snapshot.save(rows, path)
    return snapshot.load(path)


def same(row):
    return row


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"contiguous": True}, {"map": same, "threads": 2}])
@pytest.mark.parametrize(("rows", "ranks"), [(203, 1), (203, 2), (203, 5), (1, 2), (17, 2), (32, 2)])
def test_a_mask_gives_full_batches_and_each_row_once(dataset, rows, ranks, options):
    seen = []
    for rank in range(ranks):
        loader = dataset[:rows].loader(8, remainder="mask", rank=rank, world_size=ranks, **options)
        batches = list(loader)
        assert len(batches) == len(loader) == -(-rows // (8 * ranks))
        assert {(batch["x"].shape, batch["valid"].dtype.name) for batch in batches} == {((8, 4), "bool")}
        seen += flat(batch["id"][batch["valid"]].tolist() for batch in batches)
    assert sorted(seen) == list(range(rows))


@pytest.mark.parametrize("map_", [None, same])
def test_where_the_mask_goes(dataset, map_):
    def first(rows, size=4, **options):
        return next(iter(rows.loader(size, remainder="mask", map=map_, **options)))

    three, expected = dataset[:3], [True, True, True, False]
    assert first(three, format="python")["valid"] == expected
    assert first(three, format="arrow")["valid"].to_pylist() == expected
    values, valid = first(three["id"])
    assert (values[:3].tolist(), valid.tolist()) == ([0, 1, 2], expected)
    (_, _), valid = first(three.zip(three))
    assert valid.tolist() == expected
    assert [first(three[:1], None, rank=rank, world_size=2)["valid"] for rank in range(2)] == [True, False]
    with pytest.raises(snapshot.InvalidArgumentError, match="rename_columns"):
        first(three.rename_columns({"x": "valid"}))


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    def row(length):
        numbers = list(range(1, length + 1))
        return {"ids": numbers, "array": np.array(numbers, np.uint16), "words": ["a"] * length, "length": length}

    return saved(tmp_path_factory.mktemp("ragged") / "s", map(row, [2, 0, 5, 1, 3, 3, 0]))


@pytest.mark.parametrize("map_", [None, same])
@pytest.mark.parametrize("format_", ["numpy", "python"])
@pytest.mark.parametrize("multiple", [1, 4])
def test_padding(ragged, map_, format_, multiple):
    pad = {"ids": -100, "array": 9}
    for batch in ragged.loader(2, pad=pad, pad_multiple=multiple, map=map_, format=format_):
        width = -(-max(batch["length"]) // multiple) * multiple
        for name, dtype in [("ids", "int64"), ("array", "uint16")]:
            expected = [[*range(1, length + 1), *[pad[name]] * (width - length)] for length in batch["length"]]
            if format_ == "numpy":
                assert batch[name].dtype == dtype
            assert (batch[name] if format_ == "python" else batch[name].tolist()) == expected
        assert batch["words"] == [["a"] * length for length in batch["length"]]


def test_one_value_pads_all_that_can_be(ragged, path):
    *_, last = ragged.loader(2, pad=0)
    assert (last["ids"].shape, last["array"].shape, last["words"]) == ((1, 0), (1, 0), [[]])
    assert next(iter(ragged["ids"].loader(2, pad=7))).tolist() == [[1, 2], [7, 7]]
    first, second = next(iter(ragged["ids"].zip(ragged["ids"]).loader(2, pad={1: 7})))
    assert (first, second.tolist()) == ([[1, 2], []], [[1, 2], [7, 7]])
    gaps = saved(path, pa.table({"x": pa.array([[0.5], None, [1, None]], pa.list_(pa.float32()))}))
    batches = iter(gaps[:2].loader(2, pad=-1))
    assert repr(next(batches)["x"]) == repr(np.array([[0.5], [-1]], np.float32))
    with pytest.raises(snapshot.InvalidArgumentError, match="holds None"):
        list(gaps.loader(3, pad=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": -100}, "does not fit.*array.*uint16"),
        ({"pad": 0.5}, "does not fit"),
        ({"pad": {"idz": 0}}, "names 'idz'"),
        ({"pad": {"length": 0}}, "names 'length'"),
        ({"pad": "0"}, "must be a number"),
        ({"pad_multiple": 8}, "Give pad too"),
        ({"pad": 0, "pad_multiple": 0}, "at least 1"),
        ({"pad": 0, "format": "arrow"}, "arrow"),
        ({"pad": 0, "batch_size": None}, "batch_size"),
    ],
)
def test_bad_padding(ragged, options, message):
    with pytest.raises(snapshot.InvalidArgumentError, match=message):
        list(ragged.loader(**{"batch_size": 2} | options))


def augment(row, rng):
    return {"id": row["id"], "noise": rng.random()}


def noise_of(*loaders):
    return {i: x for loader in loaders for b in loader for i, x in zip(b["id"].tolist(), b["noise"], strict=True)}


def test_rng_depends_on_the_seed_the_epoch_and_the_row_alone(dataset):
    loader = dataset.loader(8, map=augment)
    first, second = noise_of(loader), noise_of(loader)
    other_seed = noise_of(dataset.loader(8, map=augment, seed=1))
    assert len({*first.values(), *second.values(), *other_seed.values()}) == 3 * 203
    ranks = [dataset.loader(5, map=augment, shuffle=True, threads=2, rank=rank, world_size=3) for rank in range(3)]
    assert (noise_of(*ranks), noise_of(*pickle.loads(pickle.dumps(ranks)))) == (first, second)
    loader.skip(13)
    loader.set_epoch(0)
    loader.skip(13)
    assert noise_of(loader) == {row: first[row] for row in range(13, 203)}


def test_an_rng_with_a_default_is_left_alone(dataset):
    own = functools.partial(augment, rng=np.random.default_rng(5))
    assert noise_of(dataset[:1].loader(1, map=own)) == {0: np.random.default_rng(5).random()}
    assert next(iter(dataset.loader(map=lambda rng: rng["id"]))) == 0


def test_after_break(dataset):
    plain = dataset.loader(8, shuffle=True)
    epochs = [ids(plain) for _ in range(3)]

    def loops(after_break):
        loader = dataset.loader(8, shuffle=True, after_break=after_break)
        return [ids(itertools.islice(loader, 10)) for _ in range(3)], loader

    assert loops("restart")[0] == [epochs[0][:10]] * 3
    assert loops("next")[0] == [epoch[:10] for epoch in epochs]
    parts, loader = loops("continue")
    assert (flat(parts), ids(loader)) == (epochs[0], epochs[1])


def test_by_default_a_loop_after_a_break_gives_other_rows_unless_they_are_in_stored_order(dataset):
    def loops(source, **options):
        loader = source.loader(8, **options)
        return [ids(itertools.islice(loader, 3)) for _ in range(3)]

    mixture = snapshot.mix({"a": dataset[:50], "b": dataset[50:]})
    assert loops(dataset, shuffle=True) == loops(dataset, shuffle=True, after_break="next")
    assert loops(dataset) == loops(dataset, after_break="restart")
    for shuffle in (False, True):
        assert flat(loops(mixture, shuffle=shuffle)) == ids(itertools.islice(mixture.loader(8, shuffle=shuffle), 9))
