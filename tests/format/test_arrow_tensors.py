import itertools

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from tests.support.rows import assert_same, round_trip


@pytest.mark.parametrize("axes", [None, *itertools.permutations(range(3))])
def test_arrow_tensors_come_back_in_their_logical_shape(path, axes):
    stored = np.arange(5 * 24, dtype=np.int32).reshape(5, 2, 3, 4)
    type_ = pa.fixed_shape_tensor(pa.int32(), (2, 3, 4), permutation=axes)
    column = pa.ExtensionArray.from_storage(type_, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    expected = [cell.transpose(axes or (0, 1, 2)) for cell in stored]
    assert_same(round_trip(pa.table({"x": column}), path), [{"x": cell} for cell in expected])
    assert_same(next(iter(snapshot.load(path).loader(5)))["x"], np.stack(expected))
    assert snapshot.load(path).to_arrow()["x"].type == type_
    other = np.zeros(3, np.int32)
    assert_same(round_trip([{"x": other}], path, mode="append"), [{"x": cell} for cell in [*expected, other]])
