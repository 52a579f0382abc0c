import collections
import datetime as dt
import decimal
import enum
import zoneinfo

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import snapshot
from tests.support.rows import assert_same, in_memory, round_trip

DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32"]
DTYPES += ["float64", "complex64", "complex128", ml_dtypes.bfloat16]
IN_ONE_CHUNK_AND_APART = pytest.mark.parametrize("chunk_bytes", ["64MiB", 1])


def through(rows, **options):
    """As a stream, so that `chunk_bytes` alone decides where chunks end."""
    with in_memory() as path:
        return round_trip(iter(rows), path, **options)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "shapes", [[(2, 3)] * 2, [()] * 2, [(0,)] * 2, [(3, 0)] * 2, [(1,), (4,), (0,)], [(2, 2), (), (5,)]]
)
@IN_ONE_CHUNK_AND_APART
def test_arrays_keep_dtype_and_shape(dtype, shapes, chunk_bytes):
    rows = [
        {"x": np.arange(i, i + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)}
        for i, shape in enumerate(shapes)
    ]
    rows.insert(1, {"x": None})
    assert_same(through(rows, chunk_bytes=chunk_bytes), rows)


def test_arrays_that_are_transposed_strided_or_big_endian():
    base = np.arange(24, dtype=np.float32).reshape(4, 6)
    rows = [base.T, base[::2, ::-1], np.asfortranarray(base), base.astype(">f4")]
    assert_same(through(rows), [np.array(row, "<f4", order="C") for row in rows])


def test_arrays_come_back_writable(path):
    (row,) = round_trip([np.zeros(100_000)], path, compression=None)
    row[0] = 1
    assert snapshot.load(path)[0][0] == 0


def test_torch_tensors_are_read_as_arrays():
    import torch

    rows = [
        {"a": torch.arange(6.0, requires_grad=True).reshape(2, 3).T, "b": torch.tensor([1.5, -2], dtype=torch.bfloat16)}
    ]
    expected = {"a": np.array([[0, 3], [1, 4], [2, 5]], np.float32), "b": np.array([1.5, -2], ml_dtypes.bfloat16)}
    assert_same(through(rows), [expected])


VALUES = [
    None,
    True,
    -(2**63),
    2**64 - 1,
    float("nan"),
    "é\u2028\0",
    b"\xff\0",
    dt.date(1, 1, 1),
    dt.time(23, 59, 59, 999_999),
    dt.datetime(9999, 12, 31, 1, 2, 3, 4),
    dt.datetime(2020, 6, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Kolkata")),
    dt.timedelta(days=-3, microseconds=1),
    decimal.Decimal("-12345678901234567890123456789012345678901234.5678"),
    [],
    (),
    {},
    [[], [None, 1]],
    (1, "a", (b"b", [2.5])),
    {"": {"a.b": [{"c": (1,)}]}},
    [np.zeros(2), np.ones((1, 3))],
    np.complex64(1 + 2j),
    ml_dtypes.bfloat16(1.5),
    np.array(["2020-01-01"], "datetime64[D]"),
]


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_every_kind_of_value_in_every_shape_of_row(value):
    for row in (value, {"v": value}, (value, 1)):
        assert_same(through([row, None, row]), [row, None, row])
        assert_same(through([row] * 3), [row] * 3)


def test_numpy_scalars_keep_their_column_type(path):
    assert round_trip([{"a": np.float32(0.1), "b": np.uint8(7), "c": np.bool_(1)}], path) == [
        {"a": float(np.float32(0.1)), "b": 7, "c": True}
    ]
    assert snapshot.load(path).schema.types == [pa.float32(), pa.uint8(), pa.bool_()]


def test_subclasses_are_stored_as_their_base():
    point, level = type("point", (tuple,), {}), enum.IntEnum("level", "low")
    row = collections.OrderedDict(p=point((1, 2)), level=level.low, b=bytearray(b"x"), s=np.str_("s"))
    assert_same(through([row]), [{"p": (1, 2), "level": 1, "b": b"x", "s": "s"}])


WIDENINGS = {
    "null to a type": ([{"a": None}, {"a": None}, {"a": "x"}], None),
    "empty list to a list": ([{"a": []}, {"a": [[1]]}], None),
    "late key": ([{"a": 1}, {"a": 2, "b": 3}], [{"a": 1, "b": None}, {"a": 2, "b": 3}]),
    "late nested key": ([{"m": [{"a": 1}]}, {"m": [{"b": 2}]}], None),
    "keys in another order": ([{"a": 1, "b": "x"}, {"b": "y", "a": 2}], None),
    "int to float": ([{"a": 2**53}, {"a": 0.5}], [{"a": float(2**53)}, {"a": 0.5}]),
    "lists of ints, then of larger ints": ([[1, -(2**31)], [], [2**31, 1], [None, 2]], None),
    "lists of ints, then of floats": ([[1, 2], [0.5], [1.5, 3, 2.5]], [[1.0, 2.0], [0.5], [1.5, 3.0, 2.5]]),
    "int64 to uint64": ([1, 2**63], None),
    "regular, then ragged": ([np.zeros(3), np.zeros(3), np.ones(4), np.ones((2, 2))], None),
    "decimal scales": ([decimal.Decimal("1.5"), decimal.Decimal("100.125")], None),
    "time zones": ([dt.datetime(2020, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=h))) for h in (1, 2)], None),
    "dicts used as maps": ([{"m": {f"k{i}": i for i in range(n, n + 5)}} for n in range(0, 300, 5)], None),
}


@pytest.mark.parametrize(("rows", "expected"), WIDENINGS.values(), ids=WIDENINGS)
@IN_ONE_CHUNK_AND_APART
def test_the_schema_widens(rows, expected, chunk_bytes):
    assert_same(through(rows, chunk_bytes=chunk_bytes), expected or rows)


CONFLICTS = [
    (1, "x", "int64", "string"),
    (True, 1, "bool", "int64"),
    ("x", b"x", "string", "bytes"),
    (2**53 + 1, 0.5, "int64", "float64"),
    (0.5, 2**53 + 1, "float64", "int64"),
    (-1, 2**63, "int64", "uint64"),
    ([1], (1,), "list", "tuple"),
    ((1,), (1, 2), "tuple of 1", "tuple of 2"),
    (np.zeros(1, "int32"), np.zeros(1, "int64"), "int32", "int64"),
    (dt.datetime(9999, 1, 1), np.datetime64(1, "ns"), "timestamp[us]", "timestamp[ns]"),
    (dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5), "date32", "timestamp"),
    (dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC), "timestamp", "UTC"),
]


@pytest.mark.parametrize(("first", "second", "old", "new"), CONFLICTS)
@IN_ONE_CHUNK_AND_APART
def test_a_conflict_names_the_field_the_row_and_both_types(path, first, second, old, new, chunk_bytes):
    with pytest.raises(snapshot.SchemaError) as caught:
        snapshot.save(iter([{"v": v} for v in [first] * 7 + [second, first]]), path, chunk_bytes=chunk_bytes)
    assert all(word in str(caught.value) for word in ("'v'", "item 7", old, new))
    assert len(snapshot.load(path, partial=True)) == 7


@pytest.mark.parametrize(
    ("first", "second"), [conflict[:2] for conflict in CONFLICTS if conflict[3] != "timestamp[ns]"]
)
@IN_ONE_CHUNK_AND_APART
def test_within_a_dict_unlike_values_are_kept(first, second, chunk_bytes):
    rows = [{"m": {"v": value}} for value in (first, second, first)]
    assert_same(through(rows, chunk_bytes=chunk_bytes), rows)


@pytest.mark.parametrize("odd", [True, "abc", b"", (), None.__class__])
def test_no_value_hides_in_a_list_of_numbers(odd):
    for number in (1, 1.5):
        with pytest.raises(snapshot.SchemaError):
            through([[number, odd, number]])


def cyclic():
    loop = []
    loop += [loop, loop]
    return loop


@pytest.mark.parametrize(
    "make",
    [object, set, lambda: 2**64, lambda: {object(): 2}, lambda: "\ud800", lambda: decimal.Decimal("NaN"), cyclic],
)
def test_other_values_are_refused(make):
    with pytest.raises(snapshot.SchemaError, match=r"item 1.*'bad"):
        through([{"bad": None}, {"bad": make()}])


def test_a_source_may_reuse_its_dict_and_its_buffers():
    def reusing():
        row = {"i": 0, "array": np.zeros(2), "list": [0], "nested": {"bytes": bytearray(1)}}
        for i in range(50):
            row["i"] = row["array"][0] = row["list"][0] = row["nested"]["bytes"][0] = i
            yield row

    expected = [{"i": i, "array": np.array([i, 0.0]), "list": [i], "nested": {"bytes": bytes([i])}} for i in range(50)]
    assert_same(through(reusing()), expected)
    assert_same(through(reusing(), map=lambda batch: batch, map_batch_size=8), expected)


def test_one_value_of_100_mb(path):
    rows = [{"blob": b"a"}, {"blob": bytes(100_000_000)}, {"blob": b"z"}]
    assert round_trip(rows, path) == rows


def test_zero_rows_keep_a_known_schema(tmp_path):
    assert round_trip([], tmp_path / "list") == round_trip(iter(()), tmp_path / "iterator") == []
    table = pa.schema({"a": pa.int8()}).empty_table()
    snapshot.save(table, tmp_path / "table")
    assert snapshot.load(tmp_path / "table").to_arrow().equals(table)


def test_a_declared_schema_sets_the_types(path):
    schema = pa.schema(
        {"a": pa.int8(), "t": pa.list_(pa.int32()), "m": pa.map_(pa.string(), pa.int64()), "n": pa.string()}
    )
    rows = round_trip([{"a": 1, "t": np.arange(2), "m": {"k": 1}}], path, schema=schema)
    assert rows == [{"a": 1, "t": [0, 1], "m": [("k", 1)], "n": None}]
    assert snapshot.load(path).schema == schema


@pytest.mark.parametrize("row", [{"a": 300}, {"a": 1.5}, {"a": "1"}, {"a": True}, {"a": None}, {"a": 1, "extra": 2}])
def test_a_declared_schema_never_cuts_a_value(row):
    with pytest.raises(snapshot.SchemaError):
        through([row], schema=pa.schema([pa.field("a", pa.int8(), nullable=False)]))


def test_a_snapshots_own_schema_can_be_declared(path):
    rows = [(np.zeros(2), {"a": 1}), (np.zeros(3), {"a": 2})]
    snapshot.save(rows, path)
    assert_same(through(rows[:1], schema=snapshot.load(path).schema), rows[:1])


LEAVES = [
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes(),
]
LEAVES += [arrays.arrays(d, arrays.array_shapes(min_dims=0, min_side=0, max_side=3)) for d in ("u2", "f8", "c8", "?")]
ROW_TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda types: st.one_of(
        types.map(lambda type_: st.none() | type_),
        types.map(lambda type_: st.lists(type_, max_size=3)),
        st.lists(types, max_size=3).map(lambda members: st.tuples(*members)),
        st.dictionaries(st.text(max_size=3), types, max_size=3).map(st.fixed_dictionaries),
    ),
    max_leaves=6,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(ROW_TYPES.flatmap(lambda type_: st.lists(type_, max_size=8)), st.sampled_from([1, 300, "64MiB"]))
def test_any_rows_come_back_as_they_were(rows, chunk_bytes):
    with in_memory() as path:
        assert_same(round_trip(iter(rows), path, chunk_bytes=chunk_bytes), rows)
        assert_same(list(snapshot.load(path)[::-1]), rows[::-1])


def test_times_that_python_cannot_hold_are_not_cut(path):
    far = pa.array([[("k", 2**40)]], pa.map_(pa.string(), pa.timestamp("s")))
    table = pa.table({"time": pa.array([1001], pa.time64("ns")), "far": far})
    assert round_trip(table, path) == [{"time": np.timedelta64(1001, "ns"), "far": [("k", np.datetime64(2**40, "s"))]}]
