"""Values that Arrow, pandas or polars would change or drop on the way in."""

import collections
import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import snapshot
from tests.support.rows import round_trip

COUNTS = {"a": pa.map_(pa.string(), pa.int64())}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (pd.DataFrame({"a": pd.Series(["x", np.nan, pd.NA], dtype=object)}), ["x", None, None]),
        (pd.DataFrame({"a": pd.arrays.SparseArray([0, 1])}), [0, 1]),
        (pl.DataFrame({"a": pl.Series([[1], [2, 3]], dtype=pl.Object)}), [[1], [2, 3]]),
        (pl.DataFrame({"a": pl.Series([1, None], dtype=pl.Int128)}), [1, None]),
        ({"a": collections.deque([1, 2])}, [1, 2]),
        ({"a": np.array([3], "timedelta64[10s]")}, [np.timedelta64(30, "s")]),
    ],
)
def test_odd_columns_keep_their_values(path, data, expected):
    assert [row["a"] for row in round_trip(data, path)] == expected


def test_an_index_that_is_not_row_numbers_is_kept(path):
    frame = pd.DataFrame({"a": [1]}, index=pd.date_range("2020", periods=1))
    assert round_trip(frame, path) == [{"index": dt.datetime(2020, 1, 1), "a": 1}]


def test_periods_are_stored_as_text_and_reach_map(path):
    frame = pd.DataFrame({"a": pd.period_range("2020", periods=2, freq="M")})
    assert round_trip(frame, path) == [{"a": "2020-01"}, {"a": "2020-02"}]
    assert round_trip(frame, path, map=lambda row: row["a"].month, mode="overwrite") == [1, 2]


def test_two_columns_of_one_name_are_refused(path):
    table = pa.table([[1], [2]], names=["a", "a"])
    with pytest.raises(snapshot.InvalidArgumentError, match="'a' is the name of two columns"):
        snapshot.save(table, path)
    with pytest.raises(snapshot.SchemaError, match=r"'s\.a' is the name of two"), snapshot.Writer(path) as writer:
        writer.write_batch({"s": table.to_struct_array()})


@pytest.mark.parametrize("make", [dict, pd.DataFrame])
def test_map_gets_the_python_values_of_columns_as_they_are(path, make):
    values = [{"a": 1}, {"b": 1}, {"a": 2.5}] * 50
    rows = round_trip(make({"v": values, "n": np.arange(150)}), path, map=repr)
    assert rows == [repr({"v": value, "n": n}) for n, value in enumerate(values)]


def test_a_declared_map_takes_any_number_of_keys_and_what_it_gives_back(path):
    rows = [{"a": None}, {"a": {}}] + [{"a": {f"k{i}": i}} for i in range(400)]
    expected = [{"a": row["a"] if row["a"] is None else list(row["a"].items())} for row in rows]
    assert round_trip(iter(rows), path, schema=COUNTS) == expected
    assert round_trip(expected, path, schema=COUNTS, mode="overwrite") == expected


@pytest.mark.parametrize(
    ("value", "schema"),
    [({"k": 1.5}, COUNTS), ((1, 2), COUNTS), (1e300, {"a": pa.float32()}), ([1e6], {"a": pa.list_(pa.float16())})],
)
def test_what_a_declared_type_cannot_hold_is_refused(path, value, schema):
    with pytest.raises(snapshot.SchemaError, match="declared"):
        snapshot.save([{"a": value}], path, schema=schema)


def test_unlike_json_values_do_not_pass_as_declared_text(tmp_path, path):
    (tmp_path / "in.jsonl").write_text('{"a": "x"}\n{"a": 1}\n')
    with pytest.raises(snapshot.SchemaError, match="declared string"):
        snapshot.save(tmp_path / "in.jsonl", path, schema={"a": pa.string()})
