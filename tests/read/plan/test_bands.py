import dataclasses
import hashlib

import numpy as np
import pytest

from snapshot._read.plan.bands import BandedShuffle, bands_for
from snapshot._read.plan.layout import Layout, whole_blocks
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import key_of, running_total, runs
from snapshot._read.plan.whole import WholeShuffle
from tests.support.layouts import BLOCK, even_layout, layout_of, rows_of, uneven_chunks, windows_of

KEY, ROWS = key_of(0, 0), 16  # in a block


def large_layout(chunks, blocks, asked):
    """`blocks` is how many each chunk has, or a list to go round."""
    counts = np.resize(blocks, chunks)
    before = running_total(counts)

    def blocks_of(some):
        asked.extend(some.tolist())
        numbers = runs(before[some], counts[some])
        return whole_blocks(numbers * ROWS, np.full(len(numbers), ROWS), np.full(len(numbers), BLOCK))

    return Layout(before * ROWS, counts * BLOCK, counts, True, blocks_of)


def banded(layout, shuffle_bytes, lanes):
    return BandedShuffle(layout, KEY, shuffle_bytes, lanes, bands_for(layout, shuffle_bytes, lanes))


@pytest.mark.parametrize(("chunks", "lanes", "bands"), [(7, 2000, 8), (90, 6, 3), (90, 1000, 10), (1300, 64, 2)])
@pytest.mark.parametrize("kind", ["plain", "coarse", "packed"])
def test_each_row_has_one_position_whichever_is_asked_first(chunks, lanes, bands, kind):
    layout = dataclasses.replace(layout_of(uneven_chunks(chunks)), rows_span_blocks=kind == "packed")
    for shuffle_bytes in (layout.rows << 5, 1 << 30):
        settings = layout, KEY, shuffle_bytes, lanes, bands, kind == "coarse"
        rows = rows_of(BandedShuffle(*settings), layout)
        assert (np.sort(rows) == np.arange(layout.rows)).all()
        for position in (0, layout.rows // 3, layout.rows - 1):
            window = BandedShuffle(*settings).window_at(position, layout)
            assert window.rows_at(np.array([position])) == rows[position]


def test_the_order_stays():
    """A change here breaks saved states."""
    layout = layout_of([[(rows, 4 * BLOCK) for rows, _ in blocks] for blocks in uneven_chunks(1500)])
    assert [bands_for(layout, 256 << 20, lanes) for lanes in (1, 7, 48, 100, 101)] == [1, 7, 6, 5, 1]
    rows = rows_of(banded(layout, 256 << 20, 48), layout)
    assert hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16] == "deddac121d2d01d9"


@pytest.mark.parametrize("world", [8, 1024, 10_240])
@pytest.mark.parametrize("blocks", [64, 256])
def test_a_rank_plans_from_few_indexes_and_its_batches_are_varied(world, blocks):
    layout = large_layout(100_000, blocks, asked := [])
    for shuffle_bytes in (256 << 20, world << 25):
        window = banded(layout, shuffle_bytes, 32 * world).window_at(0, layout)
        asked.clear()
        positions = Partition(32, world - 3, world, "pad", True).positions(0, window.stop, layout.rows)
        rows = window.rows_at(positions)
        assert len(asked) <= 130
        assert len(np.unique(rows // ROWS)) <= 131
    labels = np.mean([len(set(batch)) for batch in (rows * 1000 // layout.rows).reshape(-1, 32).tolist()])
    assert labels > 0.92 * 1000 * (1 - 0.999**32)


@pytest.mark.parametrize("chunks", [4200, 8000])  # a band's share is 66, or 125
@pytest.mark.parametrize("blocks", [128, [77, 136, 124, 61, 250, 33, 180]], ids=["even", "uneven"])
def test_every_rank_of_a_band_has_varied_batches(chunks, blocks):
    layout, world = large_layout(chunks, blocks, []), 1024
    window = banded(layout, world << 25, 32 * world).window_at(0, layout)
    for rank in range(world // window.bands):
        rows = window.rows_at(Partition(32, rank, world, "pad", True).positions(0, window.stop, layout.rows))
        labels = np.mean([len(set(batch)) for batch in (rows * 1000 // layout.rows).reshape(-1, 32).tolist()])
        assert labels > 0.92 * 1000 * (1 - 0.999**32)


@pytest.mark.parametrize(("chunks", "lanes", "digest"), [(300, 48, "84b86cd8d30835f7"), (1100, 64, "9738dc4926e6ca3d")])
def test_halved_chunks_give_each_row_once_and_few_blocks_twice(chunks, lanes, digest):
    layout = large_layout(chunks, [33, 5, 41, 60, 32], [])
    order = banded(layout, 256 << 20, lanes)
    rows = rows_of(order, layout)
    assert (np.sort(rows) == np.arange(layout.rows)).all()
    assert hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16] == digest  # saved states rest on it
    pieces = sum(len(window.band(n).pieces) for window in windows_of(order, layout) for n in range(window.bands))
    assert pieces < 1.03 * layout.block_counts.sum()


@pytest.mark.parametrize(("chunks", "lanes"), [(300, 64), (1000, 256), (100_000, 256), (100_000, 1024)])
def test_sorted_rows_mix_as_well_as_without_bands(chunks, lanes):
    layout = large_layout(chunks, 16, [])
    assert bands_for(layout, 256 << 20, lanes) > 1

    def labels(order, classes, steps):
        rows = [order.window_at(start, layout) for start in range(0, layout.rows, layout.rows // 4)]
        rows = np.concatenate([window.rows_at(window.start + np.arange(8 * lanes)) for window in rows])
        return np.mean([len(set(run)) for run in (rows * classes // layout.rows).reshape(-1, steps * lanes).tolist()])

    ours, plain = banded(layout, 256 << 20, lanes), WholeShuffle(layout, KEY, 256 << 20, lanes)
    for classes in (10, 100, 1000, 100_000):
        for steps in (1, 8):
            assert labels(ours, classes, steps) >= 0.98 * labels(plain, classes, steps)


def test_windows_keep_to_the_buffer_when_a_few_blocks_have_most_rows():
    layout = layout_of([[(1, BLOCK)] * 100 + [(1000, BLOCK)] * (n % 10 == 0) + [(10, BLOCK)] * 40 for n in range(300)])
    for window in windows_of(banded(layout, 128 << 20, 8), layout):
        pieces = np.concatenate([window.band(band).pieces for band in range(window.bands)])
        assert (pieces["size"] * pieces["count"] / pieces["rows"]).sum() < 1.3 * (128 << 20)


def test_few_or_unlike_chunks_have_no_bands():
    assert bands_for(even_layout(256 * 4, 10, blocks_in_a_chunk=4), 256 << 20, 256) == 1
    assert bands_for(layout_of([[(10_000, BLOCK)]] * 20 + [[(1, BLOCK)]] * 900), 256 << 20, 256) == 1
    assert bands_for(layout_of([[(10, 100 * BLOCK)]] * 20 + [[(10, BLOCK)]] * 900), 256 << 20, 256) == 1
