"""Arrays of unlike dtypes are widened where datasets are joined."""

import ml_dtypes
import numpy as np
import pytest

import snapshot
from tests.support.rows import assert_same


@pytest.mark.parametrize(
    ("first", "second", "wide"),
    [
        ("uint16", "int32", "int32"),
        ("uint32", "int8", "int64"),
        ("float32", "float64", "float64"),
        ("int32", "float16", "float64"),
        (ml_dtypes.bfloat16, "float16", "float32"),
        ("float32", "complex64", "complex64"),
    ],
)
@pytest.mark.parametrize("shapes", [[(2, 2)] * 4, [(1,), (3,), (0,), (2,)], [(2,), (2,), (3, 1), (1, 1)]])
def test_concat_and_mix(saved, first, second, wide, shapes):
    dtypes = [first, first, second, second]
    rows = [{"x": np.full(shape, 100 + n, dtype)} for n, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))]
    expected = [{"x": row["x"].astype(wide)} for row in rows]
    a, b = saved(rows[:2]), saved(rows[2:])
    assert_same(list(snapshot.concat([a, b])), expected)
    assert_same(list(snapshot.concat([a, b]).take([3, 0])), [expected[3], expected[0]])
    mixed = snapshot.mix({"a": a, "b": b}, {"a": 1, "b": 1}, stop=4).loader(None)
    assert sorted(map(repr, mixed)) == sorted(map(repr, expected))


def test_joined_tokens_are_packed(saved):
    parts = [saved([np.array([65_535, 1], "uint16")]), saved([np.array([70_000, 2], "int32")])]
    (row,) = snapshot.concat(parts).pack(4)
    assert sorted(row["input_ids"].tolist()) == [1, 2, 65_535, 70_000]


@pytest.mark.parametrize("dtypes", [("int64", "float64"), ("uint64", "int8"), ("bool", "int8")])
def test_dtypes_that_nothing_holds_exactly_are_refused(saved, dtypes):
    with pytest.raises(snapshot.SchemaError, match=dtypes[0]):
        snapshot.concat([saved([np.ones(2, dtype)]) for dtype in dtypes])
