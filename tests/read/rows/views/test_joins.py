"""`concat`, `zip` and `with_columns`."""

import collections
import pathlib

import numpy as np
import pytest

import snapshot
from snapshot import InvalidArgumentError, SchemaError
from tests.support.rows import assert_same


def every_way(ds):
    """Its rows in order, by a loop, by number, and through a shuffle."""
    yield list(ds)
    yield ds.__getitems__(range(len(ds)))
    yield list(ds.take(range(len(ds))[::-1]))[::-1]
    numbered = ds.zip(ds.take([0] * len(ds)))
    yield [row for row, _ in numbered]


def assert_rows(ds, expected):
    for rows in every_way(ds):
        assert_same(rows, expected)
    assert sorted(map(repr, ds.loader(shuffle=True))) == sorted(map(repr, ds))


def test_concat_widens_to_one_schema(saved):
    a, b = saved([{"n": 1, "x": np.ones(2, "f4")}]), saved([{"x": np.ones(3, "f4"), "n": 2.5, "late": "b"}])
    both = snapshot.concat([a, saved([]), b])
    assert both.column_names == ["n", "x", "late"]
    assert_rows(both, [{"n": 1.0, "x": np.ones(2, "f4"), "late": None}, {"n": 2.5, "x": np.ones(3, "f4"), "late": "b"}])
    assert_rows(snapshot.concat(iter([saved([1]), saved([None])])), [1, None])


@pytest.mark.parametrize("none", [[], [None]])
def test_a_column_that_was_left_out_does_not_come_back_through_a_concat(saved, none):
    a, b = saved([*none, {"n": 1, "secret": "a"}]), saved([{"n": 2, "secret": "b"}])
    both = snapshot.concat([a.select_columns("n"), b])
    assert_rows(both, [*none, {"n": 1, "secret": None}, {"n": 2, "secret": "b"}])


def test_concat_names_what_conflicts(saved):
    a, b = saved([{"n": 1, "k": 1}]), saved([{"n": "one", "k": 2}])
    with pytest.raises(SchemaError, match=r"(?s)(?=.*'n')(?=.*part 1).*rename_columns"):
        snapshot.concat([a, b])
    assert list(snapshot.concat([a["k"], b["k"]])) == [1, 2]
    for wrong in ([], a, [a, [1]], None):
        with pytest.raises(InvalidArgumentError, match="concat takes"):
            snapshot.concat(wrong)


def test_concat_keeps_the_metadata_that_is_shared(saved):
    a, b = (saved([1], metadata={"year": year, "from": "web"}) for year in (2024, 2025))
    assert snapshot.concat([a, b]).metadata == {"from": "web"}


def test_zip_and_with_columns(saved):
    a, b = saved([{"n": 1}, {"n": 2}]), saved([{"x": np.eye(2)}, {"x": np.ones((2, 2))}])
    assert_rows(a.zip(b, saved(["p", None])), [({"n": 1}, b[0], "p"), ({"n": 2}, b[1], None)])
    assert_rows(a.with_columns(b), [{"n": 1, **b[0]}, {"n": 2, **b[1]}])
    assert_same(next(iter(a["n"].zip(b["x"]).loader(2))), (np.array([1, 2]), np.array([np.eye(2), np.ones((2, 2))])))
    assert list(a.with_columns(b).select_columns("n")) == list(a.zip(b)["0"]) == list(a)


def test_sides_that_do_not_fit_are_named_at_once(saved):
    a, longer = saved([{"n": 1}]), saved([{"m": 1}, {"m": 2}])
    for join in (a.zip, a.with_columns):
        with pytest.raises(InvalidArgumentError, match="1 and 2 rows"):
            join(longer)
        with pytest.raises(InvalidArgumentError, match="not a list"):
            join([1])
    with pytest.raises(InvalidArgumentError, match="Both datasets have a column 'n'"):
        a.with_columns(a)
    with pytest.raises(InvalidArgumentError, match="dict in every row"):
        a.with_columns(a["n"])


@pytest.mark.parametrize("count", [1, 3])
def test_a_side_that_ends_at_another_length_is_named(saved, path, count):
    a = saved([{"n": 1}, {"n": 2}])
    with snapshot.Writer(path) as writer:
        both = a.with_columns(snapshot.load(path, wait=True))
        writer.write_batch({"m": list(range(count))})
    with pytest.raises(InvalidArgumentError, match=f"2 and {count} rows"):
        list(both)


Point = collections.namedtuple("Point", "x y")
EXACT = [
    {"id": 0, "n": 1, "any": 1, "deep": {"a": None}, "at": Point(1, 2)},
    {"id": 1, "n": 2.5, "any": "one", "deep": {"b": [1, 0.5]}, "file": pathlib.Path("a"), "at": Point(3, 4)},
    {"id": 2, "any": None, "file": None, "small": np.int8(3), "text": "\ud800", "at": Point(5, 6)},
]


def test_views_keep_exact_rows_as_they_were_given(saved, path):
    for row in EXACT:
        snapshot.save([row], path, mode="append", exact=True)
    ds = snapshot.load(path)
    rows = list(ds)
    assert rows == EXACT
    extra = saved([{"extra": 1}, {}, {"extra": 0.5}], exact=True)
    assert_rows(ds.filter(lambda row: "n" in row, columns=["n"]), rows[:2])
    assert_rows(ds.select_columns(["any", "n"]), [{k: row[k] for k in ("any", "n") if k in row} for row in rows])
    assert_rows(ds.rename_columns({"n": "m"}), [{{"n": "m"}.get(k, k): v for k, v in row.items()} for row in rows])
    for name in ds.column_names:
        assert_rows(ds[name], [row.get(name) for row in rows])
    assert_rows(ds.zip(extra), list(zip(rows, extra, strict=True)))
    assert_rows(ds.with_columns(extra), [row | more for row, more in zip(rows, extra, strict=True)])
    assert_rows(snapshot.concat([snapshot.load(path, version=1), extra, ds]), [rows[0], *extra, *rows])
    assert_rows(snapshot.concat([ds["id"], ds["any"]]), [0, 1, 2, 1, "one", None])
    assert_rows(saved(ds.with_columns(extra)[1:], exact=True), [rows[1], rows[2] | {"extra": 0.5}])


def test_with_columns_of_an_exact_and_a_widened_side(saved):
    exact, widened = saved([{"a": 1}, {"b": None}], exact=True), saved([{"c": 1}, {"d": 2.5}])
    expected = [{"a": 1, "c": 1, "d": None}, {"b": None, "c": None, "d": 2.5}]
    assert_rows(exact.with_columns(widened), expected)
    assert_rows(widened.with_columns(exact), expected)
