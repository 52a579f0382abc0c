import decimal
import random

import numpy as np
import pyarrow.compute as pc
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


SHARES = {"train": 0.9, "test": 0.1}
VIEWS = {
    "filter": lambda ds: ds.filter("id > 0"),
    "filters": lambda ds: ds.filter("id > 10").filter(lambda row: row["id"] % 3),
    "sparse filter": lambda ds: ds.filter(lambda row: row["id"] % 11 == 0),
    "concat": lambda ds: snapshot.concat([ds.filter("id >= 700"), ds.filter("id < 5")]),
    "columns": lambda ds: ds.with_row_ids().select_columns("id"),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("by", [None, "id"])
def test_a_split_gives_the_same_before_a_view_as_after_it(path, view, by):
    numbered(path, 1000)
    snapshot.delete(path, "id = 0 or id between 300 and 420")
    ds = snapshot.load(path)
    for _ in range(2):  # the second time, of a part
        parts = ds.split(SHARES, by=by)
        assert ids_of(view(ds).split(SHARES, by=by)) == ids_of({name: view(part) for name, part in parts.items()})
        ds = parts["train"]


def test_slices_takes_and_a_longer_first_source_move_no_row(tmp_path):
    a, b = numbered(tmp_path / "a", 500), numbered(tmp_path / "b", 700)
    test = ids_of(b.split(SHARES))["test"]
    for view in (b[133:600], b[7:][9:], b[::-3], b.take([*range(650, 20, -1), *test]), b[5:].zip(b[:-5])["0"]):
        assert ids_of(view.split(SHARES))["test"] == [i for i in view["id"] if i in test]
    snapshot.save([{"id": 500}], tmp_path / "a", mode="append")
    for first in (a, snapshot.load(tmp_path / "a")):
        assert ids_of(snapshot.concat([first, b]).split(SHARES))["test"] == ids_of(first.split(SHARES))["test"] + test


@pytest.mark.parametrize("seed", range(3))
def test_no_row_changes_part_whatever_is_done_to_the_snapshot(path, seed):
    chance, count, shares, known = random.Random(seed), 400, {"a": 0.5, "b": 0.3, "c": 0.2}, {}
    snapshot.save([{"id": i, "user": i % 97, "step": -1} for i in range(count)], path)
    held = set(range(count))
    for step, change in enumerate(["none", *chance.sample(2 * ["append", "delete", "upsert", "compact"], 8)]):
        new = [{"id": i, "user": i % 97, "step": step} for i in range(count, count + chance.randrange(1, 90))]
        some = chance.sample(sorted(held), 30) + [min(held), max(held)] * chance.randrange(2)
        if change == "append":
            snapshot.save(new, path, mode="append")
        elif change == "upsert":
            snapshot.upsert(path, [{"id": i, "user": i % 97, "step": step} for i in set(some)] + new, "id")
        elif change == "delete":
            snapshot.delete(path, pc.field("id").isin(some))
            held -= set(some)
        elif change == "compact":
            snapshot.compact(path)
        if change in ("append", "upsert"):
            held, count = held | {row["id"] for row in new}, count + len(new)
        ds = snapshot.load(path)
        for way, whole, parts in [
            ("id", held, ds.split(shares)),
            ("id", {i for i in held if i % 3}, ds.filter(lambda row: row["id"] % 3).split(shares)),
            ("user", held, ds.split(shares, by="user")),
            ("again", set(ds.split(shares)["a"]["id"]), ds.split(shares)["a"].split(shares)),
        ]:
            found = ids_of(parts)
            assert sorted(i for part in found.values() for i in part) == sorted(whole)
            assert all(known.setdefault((way, i), name) == name for name, part in found.items() for i in part), change


def test_a_part_of_a_part_keeps_the_rows_that_their_numbers_in_it_gave(tmp_path):
    train = numbered(tmp_path / "all", 3000).split(SHARES)["train"]
    numbers = ids_of(numbered(tmp_path / "numbers", len(train)).split(SHARES))["test"]
    assert ids_of(train.split(SHARES))["test"] == list(train.take(numbers)["id"])


def test_a_column_is_split_alike_whatever_other_column_was_split_before(path):
    snapshot.save([{"id": i, "doc": f"d{i}", "user": f"u{i % 900}"} for i in range(3000)], path)
    ds = snapshot.load(path)
    test = set(ds.split(SHARES, by="user")["test"]["user"])
    parts = ds.split(SHARES, by="doc")["train"].split(SHARES, by="user")
    assert set(parts["test"]["user"]) <= test and not set(parts["train"]["user"]) & test
    renamed = ds.split(SHARES, by="user")["train"].rename_columns({"user": "author"})
    assert 150 < len(renamed.split(SHARES, by="author")["test"]) < 400


@pytest.mark.parametrize("by", [None, "tokens"])
def test_packed_rows_are_not_split(path, by):
    snapshot.save([{"tokens": [n] * 5} for n in range(200)], path)
    packed = snapshot.load(path).pack(8)
    for view in (packed, packed[3:], snapshot.concat([packed, packed]).select_columns("tokens")):
        with pytest.raises(InvalidArgumentError, match="split before pack"):
            view.split(SHARES, by=by)


def test_a_saved_part_is_split_again_as_the_part_is(tmp_path):
    snapshot.save([{"id": i, "user": f"u{i % 500}"} for i in range(1000)], tmp_path / "all")
    view = snapshot.load(tmp_path / "all").split(SHARES, by="user")["train"].rename_columns({"user": "author"})
    expected = ids_of(view.split(SHARES, by="author"))
    snapshot.save(view, tmp_path / "train")
    snapshot.save(snapshot.load(tmp_path / "train"), tmp_path / "mapped", map=dict)
    snapshot.save([{"id": -1, "author": "new"}], tmp_path / "train", mode="append")
    snapshot.delete(tmp_path / "train", "id = -1")
    for name in ("train", "mapped"):
        assert ids_of(snapshot.load(tmp_path / name).split(SHARES, by="author")) == expected and expected["test"]


def test_a_part_that_was_promised_rows_is_not_empty(tmp_path):
    snapshot.save([{"id": i, "label": i % 3, "user": f"u{i}"} for i in range(1000)], tmp_path / "all")
    ds = snapshot.load(tmp_path / "all")
    train = ds.split(SHARES)["train"]
    snapshot.save(ds.split(SHARES, by="user")["train"].to_arrow(), tmp_path / "train")
    for parts, message in [
        (ds.split(SHARES, by="label"), "of 1,000 rows is 100.* of 'label'"),
        (ds.take(list(train["id"])).split(SHARES), "another seed"),
        (snapshot.load(tmp_path / "train").split(SHARES, by="user"), "copied from a part.*another seed"),
    ]:
        for use in (len, list, snapshot.Dataset.to_arrow, lambda part: list(part.filter("id > 0").loader(4))):
            with pytest.raises(InvalidArgumentError, match=f"'test' .* is empty.*{message}"):
                use(parts["test"])
    assert not len(ds.take(list(train["id"][:9])).split(SHARES)["test"])
    assert [len(part) for part in ds[:0].split(SHARES, by="user").values()] == [0, 0]
