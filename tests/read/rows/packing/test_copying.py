"""Runs of tokens come out the same through Arrow's views as one by one."""

import types

import numpy as np
import pytest

from snapshot._read.rows.packing.copying import Tokens


@pytest.mark.parametrize("dtypes", [["u1"], ["u2"], ["i4"], ["f8"], ["?"], ["u1", "u2"]])
@pytest.mark.parametrize("count", [5, 1000])
@pytest.mark.parametrize("gaps", [[0], [0, 1, 30]])
def test_runs_of_every_length_from_some_of_the_blocks(dtypes, count, gaps):
    random = np.random.default_rng(0)
    arrays = [random.integers(256, size=70).astype(dtypes[number % len(dtypes)])[3:] for number in range(9)]
    starts = random.integers(40, size=count)
    stops = starts + random.integers(20, size=count)
    runs = np.stack([random.choice([1, 4, 5, 8], count), starts, stops, random.choice(gaps, count)])
    joined = Tokens([[array] for array in arrays], 0, types.SimpleNamespace(dtype=np.dtype("i4"))).joiner(runs)
    for first, stop in [(0, count), (1, 2), (count // 2, count - 1)]:
        parts = [arrays[block][start:end].tolist() + [0] * gap for block, start, end, gap in runs.T[first:stop]]
        assert joined(first, stop).tolist() == [token for part in parts for token in part]
        assert joined(first, stop).flags.writeable
