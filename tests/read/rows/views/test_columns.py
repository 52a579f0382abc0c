import json

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot import InvalidArgumentError
from tests.support.rows import assert_same

ROWS = [{"label": i % 3, "x": np.full((2, 2), i, "f4"), "text": f"t{i}", "ids": list(range(i))} for i in range(5)]


@pytest.mark.parametrize("none", [[], [None]])
def test_picking_and_renaming(saved, none):
    ds = saved([*ROWS, *none])
    assert ds.column_names == ["label", "x", "text", "ids"]
    assert list(ds.select_columns(["text", "label"])[1].items()) == [("text", "t1"), ("label", 1)]
    swapped = ds.rename_columns({"label": "text", "text": "label"})
    assert swapped.column_names == ["text", "x", "label", "ids"]
    assert_same(list(swapped), [row | {"label": row["text"], "text": row["label"]} for row in ROWS] + none)
    assert list(swapped["label"]) == list(ds["text"]) == [row["text"] for row in ROWS] + none


def test_renaming_among_rows_that_are_none_keeps_every_type(saved):
    row = {"never": None, "empty": {}, "huge": b"x" * 40_000, "deep": [{"a": None}]}
    renamed = saved([row, None]).rename_columns({"never": "n"})
    expected = [{"n": None, "empty": {}, "huge": row["huge"], "deep": [{"a": None}]}, None]
    assert list(renamed) == list(renamed[::-1])[::-1] == expected


def test_a_column_as_an_array(saved):
    ds = saved(ROWS, chunk_bytes=100)
    assert_same(np.asarray(ds["label"]), np.array([0, 1, 2, 0, 1]))
    assert_same(np.asarray(ds["label"], "f4"), np.array([0, 1, 2, 0, 1], "f4"))
    assert_same(np.asarray(ds["x"][::-2]), np.stack([row["x"] for row in ROWS[::-2]]))
    assert_same(np.asarray(ds["x"][:0]), np.empty((0, 2, 2), "f4"))
    assert_same(np.asarray(ds["label"][:0]), np.empty(0, np.int64))
    for name in ("text", "ids"):
        assert np.asarray(ds[name]).tolist() == [row[name] for row in ROWS]
    assert np.asarray(ds.select_columns("label")).tolist() == [{"label": row["label"]} for row in ROWS]


@pytest.mark.parametrize(
    "values",
    [[1, None], [b"a\0", b""], [None, b"a\0"], ["a\0", "b"], [1, "one"], [2**60 + 1, 0.5], [(1, "a"), (2, "b")]],
)
def test_an_array_changes_no_value(saved, values):
    array = np.asarray(saved([{"v": value} for value in values], exact=True)["v"])
    assert array.tolist() == values


def test_columns_of_arrow_types(saved):
    table = pa.table({"kind": pa.array(["a", "b"]).dictionary_encode(), "view": pa.array(["c", "d"], pa.string_view())})
    ds = saved(table)
    assert (list(ds["kind"][::-1]), list(ds["view"].take([1, 0]))) == (["b", "a"], ["d", "c"])
    assert ds.rename_columns({"kind": "k"}).to_arrow() == table.rename_columns(["k", "view"])


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda ds: ds["labl"], "no column 'labl'. Its columns are: label, x, text, ids"),
        (lambda ds: ds.select_columns(["x", "y"]), "no column 'y'"),
        (lambda ds: ds.select_columns("x")["text"], "no column 'text'. Its columns are: x"),
        (lambda ds: ds.select_columns(["x", "x"]), "each once"),
        (lambda ds: ds.select_columns([]), "one column or more"),
        (lambda ds: ds.rename_columns({"y": "z"}), "no column 'y'"),
        (lambda ds: ds.rename_columns({"x": "text"}), "Two columns would be named 'text'"),
        (lambda ds: ds.rename_columns({"x": "y"})["x"], "no column 'x'"),
        (lambda ds: ds.rename_columns(["x"]), "takes a dict"),
        (lambda ds: ds["label"]["label"], "no column 'label'"),
        (lambda ds: ds["label"].rename_columns({"value": "v"}), "not dicts"),
    ],
)
def test_bad_columns_are_named_at_once(saved, view, message):
    with pytest.raises(InvalidArgumentError, match=message):
        view(saved(ROWS))


def test_a_slice_of_a_running_save_follows_it(path, capsys, steady_clock):
    with snapshot.Writer(path) as writer:
        ds = snapshot.load(path, wait=True, timeout=1)
        later, stepped, last = ds[2:], ds[1::2], ds[-2:]
        rows = iter(later)
        for i in range(5):
            writer.write(i)
            writer.flush()
            assert i < 2 or next(rows) == i
        assert (later[1], list(stepped[:2]), len(ds[1:4]), "so far" in repr(later)) == (3, [1, 3], 3, True)
        with pytest.raises(TypeError, match="no length yet"):
            len(later)
        with pytest.raises(snapshot.WaitTimeoutError):
            last[0]
        assert "counts from the end" in capsys.readouterr().err
        writer.write(5)
    assert (list(rows), list(stepped), list(last), len(later)) == ([5], [1, 3, 5], [4, 5], 4)


def test_a_picked_column_has_the_values_of_the_whole_row(path, tmp_path):
    """The first chunk notes which floats were ints, for when the field turns into JSON."""
    values = [{"a": 1}, *[{"a": 0.5}] * 5000, []]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"x": x, "y": 1}) + "\n" for x in values))
    snapshot.save(str(tmp_path / "rows.jsonl"), path, chunk_bytes="4KB")
    ds = snapshot.load(path)
    for got in (ds["x"], ds["x"].take([1, 0, 2])[1:], [row["x"] for row in ds]):
        assert_same(next(iter(got)), {"a": 1})
