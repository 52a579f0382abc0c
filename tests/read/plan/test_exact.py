import collections

import numpy as np
import pytest

from snapshot._read.plan.exact import ExactShuffle
from tests.support.layouts import even_layout, rows_of
from tests.support.loading import flat, global_steps, ids, numbered


@pytest.mark.parametrize("count", [1, 2, 1000, 65_536, 65_537, 131_072, 300_001])
def test_it_is_a_permutation_whatever_the_buffer(count):
    layout = even_layout(1, count)
    order = rows_of(ExactShuffle(layout, 1, 1 << 30), layout)
    assert np.array_equal(np.sort(order), np.arange(count))
    assert np.array_equal(rows_of(ExactShuffle(layout, 1, 1 << 16), layout), order)


def test_a_large_one_shows_no_trace_of_the_stored_order():
    layout, tenths = even_layout(100, 1000), lambda numbers: numbers // 10_000
    first, second = (rows_of(ExactShuffle(layout, key, 1 << 30), layout) for key in (1, 2))
    for a, b in [(np.arange(100_000), first), (first[:-1], first[1:]), (first, second)]:
        for part in (tenths, lambda numbers: numbers % 10):
            counts = np.bincount(part(a) * 10 + part(b), minlength=100)
            assert ((counts - 1000) ** 2 / 1000).sum() < 140  # chi-squared, with 81 degrees of freedom


def test_every_order_of_a_few_rows_is_as_likely():
    layout = even_layout(1, 3)
    counts = collections.Counter(tuple(rows_of(ExactShuffle(layout, key, 1 << 30), layout)) for key in range(600))
    assert len(counts) == 6 and min(counts.values()) > 70


def test_two_saves_of_the_same_rows_shuffle_alike_on_any_ranks(tmp_path):
    whole, cut = numbered(tmp_path / "a", 500), numbered(tmp_path / "b", 500, width=64, rows_in_a_chunk=170)
    loader = whole.loader(7, shuffle="exact", seed=3)
    first, second = flat(ids(loader)), flat(ids(loader))
    assert sorted(first) == sorted(second) == list(range(500)) and first != second
    options = {"shuffle": "exact", "seed": 3, "shuffle_bytes": 9000, "remainder": "keep", "world_size": 3}
    assert flat(global_steps([ids(cut.loader(4, rank=rank, **options)) for rank in range(3)])) == first
    assert flat(ids(whole.loader(7, shuffle="exact", seed=4))) != first
