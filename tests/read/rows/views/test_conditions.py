"""SQL text and Arrow's expressions have one meaning."""

import datetime
import operator
import pickle
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import snapshot

SIGNS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, "!=": operator.ne, ">=": operator.ge, ">": operator.gt}
COLUMNS = {
    "half": pa.array(np.array([0.7, 0.1, -0.0, 3, 65504, np.inf], np.float16)),
    "single": pa.array([0.7, 0.1, -0.0, 2**24, float("nan"), None], pa.float32()),
    "double": pa.array([0.7, 0.1, 0, 1e6, 1e300, None]),
    "tiny": pa.array([-128, -1, 0, 3, 127, None], pa.int8()),
    "size": pa.array([-(2**63), 3, 10**6, 2**24 + 1, 2**53 + 1, None]),
    "huge": pa.array([0, 3, 2**53 + 1, 2**63, 2**64 - 1, None], pa.uint64()),
    "price": pa.array([*map(Decimal, ["-99.99", "0", "0.1", "0.7", "99.99"]), None], pa.decimal128(4, 2)),
}
NUMBERS = [0.7, 0.1, 0, -1, 3, 2.5, -0.5, 1e6, 2.0**53, 2**53 + 1, 2**64 - 1, 1e30, -1e30, 0.705]


def kept(ds, condition):
    return list(ds.filter(condition)["n"])


def number_beside(name, number):
    """As NumPy reads it, unless it is past the largest float of the type."""
    if name == "price":
        return Decimal(str(number))
    dtype = {"half": np.float16, "single": np.float32, "double": np.float64}.get(name)
    return float(dtype(number)) if dtype and abs(number) <= float(np.finfo(dtype).max) else number


@pytest.mark.parametrize("name", COLUMNS)
def test_every_comparison_of_every_type_of_number(saved, name):
    ds, values = saved(pa.table({"n": range(6), name: COLUMNS[name]})), COLUMNS[name].to_pylist()
    for number in NUMBERS:
        scalar = pa.scalar(number, pa.uint64() if number == 2**64 - 1 else None)
        written = f"{number:.1f}" if number == 2.0**53 else repr(number)
        for sign, compare in SIGNS.items():
            expected = [n for n, v in enumerate(values) if v is not None and compare(v, number_beside(name, number))]
            assert kept(ds, f"{name} {sign} {written}") == kept(ds, compare(pc.field(name), scalar)) == expected
        equal = kept(ds, f"{written} = {name}")
        assert kept(ds, f"{name} in ({written})") == kept(ds, pc.field(name).isin(pa.array([scalar]))) == equal
        assert kept(ds, f"{written} < {name}") == kept(ds, f"{name} > {written}")
    assert kept(ds, pc.field(name) > float("nan")) == kept(ds, pc.field(name) < float("nan")) == []


@pytest.mark.parametrize("condition", ["score < 0.7", pc.field("score") < 0.7], ids=["sql", "arrow"])
def test_delete_spares_the_float32_that_is_the_bound(path, condition):
    snapshot.save({"score": np.array([0.6, 0.7, 0.8], np.float32)}, path)
    assert snapshot.delete(path, condition).deleted == 1
    assert list(snapshot.load(path)["score"]) == [np.float32(0.7), np.float32(0.8)]


TABLE = pa.table(
    {
        "n": range(6),
        **COLUMNS,
        "text": ["apple", "Apricot", "b%", "it's", "", None],
        "ok": [True, False, None] * 2,
        "day": [datetime.date(2020, 1, 1 + n) for n in range(6)],
    }
).drop_columns(["half"])


def test_sql_means_what_it_does_to_duckdb(saved):
    ds, connection = saved(TABLE), duckdb.connect()
    connection.register("rows", TABLE.filter(pa.array([True] * 4 + [False, True])))  # to DuckDB, NaN is the largest
    for condition in [
        "n between 1 and 3 or size not between 0 and 1e6",
        "text like 'a%' or text ilike '_PR%'",
        "text not like 'a%' and not text = 'it''s'",
        "ok is true or ok is null and n > 2",
        "ok is not false",
        "tiny not in (3, -1.0, 0.5) and n not in (tiny, 9)",
        "n / 2 > 1 and -n * 2 + 1 < -5.5",
        "size / 1e6 >= 1 and size > double",
        "huge > size or huge = tiny",
        "single * 1 >= 0.7",
        "day in ('2020-01-02', '2020-01-04') or '2020-01-05' < day",
        "price * 2 > 0.2",
    ]:
        expected = [n for (n,) in connection.sql(f"select n from rows where {condition} order by n").fetchall()]
        assert [n for n in kept(ds, condition) if n != 4] == expected, condition


def test_arrows_functions_keep_their_options_and_their_meaning(saved):
    ds = saved(TABLE)
    for expression in [
        pc.match_substring(pc.field("text"), "ap", ignore_case=True),
        pc.field("n").cast(pa.string()) == "3",
        pc.field("single").is_null(nan_is_null=True),
        ~pc.field("text").isin(["apple", None]),
        ~pc.field("text").isin(pa.array([], pa.string())),
        pc.field("text").isin(["apple", None]),
        pc.field("n").isin([]),
        pc.round(pc.field("double"), ndigits=0) == 1,
        pc.if_else(pc.field("ok"), pc.field("n"), pc.scalar(9)) > 2,
        pc.field("day") > datetime.date(2020, 1, 4),
        pc.divide(pc.field("n"), 2) == 1,
    ]:
        view = pickle.loads(pickle.dumps(ds.filter(expression)))
        assert list(view["n"]) == TABLE.filter(expression)["n"].to_pylist(), expression
    assert kept(ds, pc.coalesce(pc.field("single"), 0.7) == 0.7) == [0, 5]
    assert kept(ds, pc.field("n") / 2 < 1.25) == kept(ds, "n / 2 < 1.25") == [0, 1, 2]
    assert kept(ds, pc.field("day") >= "2020-01-06") == [5]


def test_none_is_neither_among_values_nor_outside_them(path):
    snapshot.save([{"n": n, "lang": lang} for n, lang in enumerate(["en", None, "fr"])], path)
    outside = ~pc.field("lang").isin(["en"])
    assert kept(snapshot.load(path), outside) == kept(snapshot.load(path), "lang not in ('en')") == [2]
    snapshot.delete(path, outside)
    assert list(snapshot.load(path)["n"]) == [0, 1]


def test_any_name_is_a_column(path):
    words = ["when", "order", "case", "if", "any", "select", "show", "current_date", "interval", "größe", "a.b", "x"]
    odd = "it's'\nfield_ref: 'x"
    snapshot.save([{**dict.fromkeys([*words, odd], n), "t": (n, 0)} for n in range(2)], path)
    ds = snapshot.load(path)
    for condition in [*(f"{word} = 1" for word in words), f"`{odd}` = 1", pc.field(odd) == 1, "t.0 = 1"]:
        assert list(ds.filter(condition)) == [ds[1]], condition
    assert snapshot.delete(path, "a.b = 1").deleted == 1


def test_long_conditions(saved):
    ds = saved(TABLE)
    assert kept(ds, " or ".join(f"n = {n}" for n in range(4, 2000))) == [4, 5]
    assert kept(ds, f"n in ({', '.join(map(str, range(4, 5000)))}) and n < 1e999999999") == [4, 5]
