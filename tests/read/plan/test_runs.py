"""Neighbouring blocks of large rows are dealt together."""

import hashlib

import numpy as np
import pytest

from snapshot._read.plan.bands import BandedShuffle
from snapshot._read.plan.orders import OrderSettings, full_shuffle
from snapshot._read.plan.partition import Partition
from tests.support.layouts import layout_of, rows_of, windows_of

MIB = 1 << 20


def images(chunks, blocks, rows=3, uneven=False):
    counts = np.random.default_rng(0).integers(1 if uneven else rows, (2 * rows - 1 if uneven else rows) + 1, blocks)
    return layout_of([[(int(count), 300_000) for count in np.roll(counts, chunk)] for chunk in range(chunks)])


def order_of(layout, shuffle_bytes, lanes, is_new=True):
    return full_shuffle(layout, OrderSettings(True, 0, 0, shuffle_bytes, lanes), True, is_new)


def requests(layout, order):
    """Runs of neighbouring rows."""
    windows = (np.sort(window.rows_at(np.arange(window.start, window.stop))) for window in windows_of(order, layout))
    return sum(1 + np.count_nonzero(np.diff(rows) > 1) for rows in windows)


CASES = [(8, 200, 32, 32), (8, 200, 32, 48), (30, 120, 256, 64), (30, 120, 256, 256), (30, 120, 256, 1024)]
CASES += [(30, 120, 256, 1), (30, 120, 256, 7), (600, 10, 256, 100)]


@pytest.mark.parametrize(("chunks", "blocks", "window", "lanes"), CASES)
@pytest.mark.parametrize("uneven", [False, True])
def test_each_row_comes_once_and_sorted_rows_mix_as_in_a_permutation(chunks, blocks, window, lanes, uneven):
    layout = images(chunks, blocks, uneven=uneven)
    rows = rows_of(order := order_of(layout, window * MIB, lanes), layout)
    assert (np.sort(rows) == np.arange(layout.rows)).all() and isinstance(order, BandedShuffle) == (chunks > 256)
    batch = {1: 256, 7: 252}.get(lanes, lanes)

    def labels(rows, classes):
        steps = (rows * classes // layout.rows)[: len(rows) // batch * batch].reshape(-1, batch)
        return np.mean([len(set(step)) for step in steps.tolist()])

    for classes in (10, 100, 1000):
        assert labels(rows, classes) >= 0.9 * labels(np.random.default_rng(0).permutation(rows), classes)


def test_they_take_a_third_of_the_requests_and_no_step_draws_twice_on_one():
    layout = images(8, 198)
    old, new = (order_of(layout, 32 * MIB, 32, is_new) for is_new in (False, True))
    assert requests(layout, new) < 0.36 * requests(layout, old)
    steps = rows_of(new, layout)[: layout.rows // 32 * 32].reshape(-1, 32) // 9
    assert all(len(set(step)) == 32 for step in steps.tolist())


def test_a_rank_reads_few_blocks_of_other_ranks():
    layout = images(30, 120)
    order = order_of(layout, 256 * MIB, 256)
    for window in windows_of(order, layout):
        rows = window.rows_at(Partition(8, 5, 32, "pad", True).positions(window.start, window.stop, layout.rows))
        assert len(np.unique(rows // 3)) <= len(rows) / 3 + 3


@pytest.mark.parametrize(
    ("rows", "window", "lanes"),
    [(9, 32, 32), (3, 32, 64), (3, 32, 16), (3, 512, 32)],
    ids=["small rows", "a large batch", "a tiny batch", "one window"],
)
def test_there_are_none_where_they_would_mix_less_or_save_nothing(rows, window, lanes):
    layout = images(8, 200, rows)
    old, new = (rows_of(order_of(layout, window * MIB, lanes, is_new), layout) for is_new in (False, True))
    assert (old == new).all()


def test_the_order_stays():
    """A change here breaks saved states."""
    layouts = images(8, 200, uneven=True), images(600, 10)
    rows = np.concatenate([rows_of(order_of(layout, 128 * MIB, 100), layout) for layout in layouts])
    assert hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16] == "67c342680b7caa89"
