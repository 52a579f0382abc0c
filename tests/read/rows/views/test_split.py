import decimal

import numpy as np
import pytest

import snapshot
from snapshot import InvalidArgumentError
from tests.support.loading import count_reads, numbered


def ids_of(parts):
    return {name: np.asarray(part["id"]).tolist() for name, part in parts.items()}


@pytest.mark.parametrize("shares", [{"train": 0.98, "test": 0.02}, {"a": 1}, dict.fromkeys("abcdefg", 1 / 7)], ids=len)
def test_each_row_is_in_one_part_of_its_share_and_nothing_is_read(path, shares):
    ds = numbered(path, 10_037)
    reads = count_reads(ds)
    for seed in range(20):
        for name, part in ds.split(shares, seed=seed).items():
            assert abs(len(part) / len(ds) - shares[name]) < 0.005
    assert not reads
    parts = ids_of(ds.split(shares))
    assert list(parts) == list(shares) and all(part == sorted(part) for part in parts.values())
    assert sorted(i for part in parts.values() for i in part) == list(range(len(ds)))


def test_a_part_follows_its_seed_and_no_period_of_the_data(path):
    ds, shares = numbered(path, 40_000), {"train": 0.9, "test": 0.1}
    test = ids_of(ds.split(shares))["test"]
    assert test == ids_of(ds.split(dict(reversed(shares.items()))))["test"]
    assert len(set(test) & set(ids_of(ds.split(shares, seed=1))["test"])) < 0.15 * len(test)
    for period in (2, 10, 16):
        assert np.bincount(np.array(test) % period, minlength=period).min() > 0.8 * len(test) / period


@pytest.mark.parametrize("by", [None, "user"])
def test_an_append_moves_no_row(path, by):
    shares = {"a": 0.5, "b": 0.3, "c": 0.2}
    snapshot.save([{"id": i, "user": i % 97} for i in range(500)], path)
    before = ids_of(snapshot.load(path).split(shares, by=by))
    snapshot.save([{"id": 500, "user": 0.5}, {"id": 501, "user": None}, {"id": 502, "user": 3}], path, mode="append")
    after = ids_of(snapshot.load(path).split(shares, by=by))
    assert {name: [i for i in part if i < 500] for name, part in after.items()} == before


@pytest.mark.parametrize(
    "value",
    [
        int,
        str,
        np.int32,
        np.float32,
        lambda n: {"a": [n]},
        lambda n: decimal.Decimal(n) / 4,
        lambda n: n if n % 2 else str(n),
    ],
    ids=["int", "str", "int32", "float32", "dict", "decimal", "mixed"],
)
def test_rows_of_one_value_stay_together(path, value):
    for part in range(2):  # only the second chunk has a None
        rows = [{"id": i, "user": value(i)} for i in range(200)] + [{"id": -1, "user": None}] * part
        snapshot.save(rows, path, mode="append", exact=True)
    parts = snapshot.load(path).split({"a": 0.7, "b": 0.3}, by="user")
    a, b = map(set, ids_of(parts).values())
    assert not a & b and len(a | b) == 201 and 40 < len(b) < 80
    assert all(len(set(again)) > 20 for again in ids_of(parts["a"].split({"a": 0.7, "b": 0.3}, by="user")).values())


@pytest.mark.parametrize(
    ("shares", "options", "message"),
    [
        ({"a": 0.5, "b": 0.4}, {}, "add up to 0.9"),
        ({"a": 98, "b": 2}, {}, "add up to 100"),
        ({"a": 1.5, "b": -0.5}, {}, "share of 'b'"),
        ({"a": 1, "b": float("nan")}, {}, "share of 'b'"),
        ({"a": "1"}, {}, "share of 'a'"),
        ([0.5, 0.5], {}, "dict of names and shares"),
        ({}, {}, "dict of names and shares"),
        ({"a": 1}, {"by": "usr"}, "no column 'usr'"),
        ({"a": 1}, {"by": ["id"]}, "by must name one column"),
        ({"a": 1}, {"seed": -1}, "seed"),
    ],
)
def test_bad_splits_are_named(path, shares, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        numbered(path, 3).split(shares, **options)
