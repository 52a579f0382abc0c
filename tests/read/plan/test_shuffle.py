import numpy as np
import pytest

from snapshot._read.plan.layout import Layout, whole_blocks
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import hashes, key_of, shuffled_runs
from snapshot._read.plan.stored import LiveShuffle
from snapshot._read.plan.whole import WholeShuffle
from tests.support.layouts import BLOCK, even_layout, layout_of, rows_of, uneven_chunks, windows_of

KEY = key_of(0, 0)


def test_hashes_are_splitmix64():
    # The first outputs for the seed 1234567, as published with the algorithm's reference code.
    assert hashes(np.arange(1, 3), 1234567).tolist() == [6457827717110365317, 3203168211198807973]


def test_a_run_is_shuffled_the_same_way_whatever_comes_with_it():
    firsts, counts = np.arange(200) * 50, np.full(200, 50)
    together = shuffled_runs(firsts, counts, KEY).reshape(200, 50)
    assert (np.sort(together).ravel() == np.arange(10_000)).all()
    assert (shuffled_runs(firsts[70:], counts[70:], KEY) == together[70:].ravel()).all()


@pytest.mark.parametrize("chunks", [1, 7, 90, 2500])
@pytest.mark.parametrize("lanes", [1, 6, 64, 1000])
def test_each_row_has_one_position(chunks, lanes):
    layout = layout_of(uneven_chunks(chunks))
    for shuffle_bytes in (max(layout.rows << 4, 3000), layout.rows << 7, 1 << 30):
        for order in (WholeShuffle(layout, KEY, shuffle_bytes, lanes), LiveShuffle(KEY, shuffle_bytes, lanes)):
            assert (np.sort(rows_of(order, layout)) == np.arange(layout.rows)).all()


def test_any_position_can_be_asked_for_first():
    layout = layout_of(uneven_chunks(2500))
    rows = rows_of(WholeShuffle(layout, KEY, 4 << 20, 48), layout)
    for position in (0, 12_345, layout.rows // 3, layout.rows - 1):
        window = WholeShuffle(layout, KEY, 4 << 20, 48).window_at(position, layout)
        assert window.rows_at(np.array([position])) == rows[position]


def distinct(labels, batch):
    """The distinct labels in each batch, the short last one too."""
    return np.array([len(set(labels[start : start + batch].tolist())) for start in range(0, len(labels), batch)])


@pytest.mark.parametrize(
    ("blocks", "rows_in_a_block", "block_bytes"),
    [
        (1, 5000, 80000),
        (3, 16384, 131072),
        (13, 1500, BLOCK),
        (64, 250, BLOCK),
        (300, 60, BLOCK),
        (512, 40, BLOCK),
        (900, 30, BLOCK),
        (4096, 9, BLOCK),
        (400, 50, 4000),
    ],
)
def test_batches_of_sorted_rows_are_as_varied_as_a_permutation(blocks, rows_in_a_block, block_bytes):
    layout = even_layout(blocks, rows_in_a_block, block_bytes)
    chance = np.random.default_rng(0)
    for batch in (32, 100, 256):
        rows = rows_of(WholeShuffle(layout, KEY, blocks * block_bytes // 4, batch), layout)
        for classes in (10, 100, 500, 1000):
            ours = distinct(rows * classes // layout.rows, batch)
            true = np.mean([distinct(chance.permutation(rows) * classes // layout.rows, batch) for _ in range(3)], 0)
            last = slice(-max(len(ours) // 10, 4), None)
            assert ours.sum() >= 0.9 * true.sum(), (batch, classes)
            assert ours[last].sum() >= 0.9 * true[last].sum(), (batch, classes)


@pytest.mark.parametrize("window", [64, 250, 350, 450])
@pytest.mark.parametrize(("lanes", "batch"), [(1, 64), (1, 256), (512, 512), (1024, 1024)])
def test_so_are_large_batches_and_those_made_of_single_rows(window, lanes, batch):
    layout = even_layout(4 * window, 10_000 // window)
    rows = rows_of(WholeShuffle(layout, KEY, window * BLOCK, lanes), layout)
    labels = rows * 1000 // layout.rows
    assert distinct(labels, batch).sum() >= 0.9 * distinct(np.random.default_rng(0).permutation(labels), batch).sum()


@pytest.mark.parametrize("lanes", [2, 7, 16, 24])
def test_a_lane_is_the_same_whichever_others_are_read(lanes):
    layout = layout_of(uneven_chunks(400))
    for window in windows_of(WholeShuffle(layout, KEY, 16 << 20, lanes), layout):
        positions = np.arange(window.start, window.stop)
        assert (window.rows_at(positions[1::lanes]) == window.rows_at(positions)[1::lanes]).all()


def test_a_small_snapshot_is_a_true_permutation():
    layout = even_layout(4, 3)
    orders = np.array([rows_of(WholeShuffle(layout, key_of(0, e), 1 << 28, 4), layout) for e in range(1200)])
    times_at_each_position = np.array([(orders == row).sum(0) for row in range(12)])
    assert times_at_each_position.min() > 60 and times_at_each_position.max() < 140
    steps = np.argsort(orders, axis=1) // 4
    assert (steps[:, 0] == steps[:, 1]).mean() == pytest.approx(3 / 11, abs=0.05)


def test_seed_and_epoch_do_not_stand_in_for_each_other():
    layout = even_layout(100, 20)
    orders = [rows_of(WholeShuffle(layout, key_of(*pair), 1 << 22, 8), layout) for pair in ((1, 0), (0, 1), (0, 0))]
    for a, b in ((0, 1), (0, 2), (1, 2)):
        assert (orders[a] == orders[b]).mean() < 0.01


@pytest.mark.parametrize("batch", [1, 5, 32])
def test_ranks_read_few_blocks_in_common(batch):
    layout = even_layout(3000, 61)
    order, reads = WholeShuffle(layout, KEY, 256 << 20, 64 * batch), 0
    for window in windows_of(order, layout):
        for rank in range(64):
            positions = Partition(batch, rank, 64, "keep", True).positions(window.start, window.stop, layout.rows)
            reads += len(np.unique(window.rows_at(positions) // 61))
    assert reads <= 1.1 * 3000


def test_windows_keep_to_the_buffer_when_rows_differ_in_size():
    layout = layout_of([[(10_000, BLOCK)] * 20] + [[(1, BLOCK)] * 200] * 10)
    for window in windows_of(WholeShuffle(layout, KEY, 64 << 20, 4), layout):
        assert (window.pieces["size"] * window.pieces["count"] / window.pieces["rows"]).sum() < 1.1 * (64 << 20)


def test_a_million_chunks_need_only_one_group_of_indexes():
    asked = []

    def blocks_of(chunks):
        asked.append(len(chunks))
        return whole_blocks(chunks * 10, np.full(len(chunks), 10), np.full(len(chunks), 1 << 20))

    count = 1_000_000
    layout = Layout(np.arange(count + 1) * 10, np.full(count, 1 << 20), np.ones(count, int), True, blocks_of)
    rows = WholeShuffle(layout, KEY, 256 << 20, 256).window_at(0, layout).rows_at(np.arange(256))
    assert sum(asked) <= 1024
    assert len(set((rows * 10 // layout.rows).tolist())) == 10


@pytest.mark.parametrize("shuffle_bytes", [50_000, 3 << 20, 1 << 30])
def test_the_live_order_does_not_depend_on_how_far_the_save_is(shuffle_bytes):
    chunks = uneven_chunks(60)
    final = layout_of(chunks)
    rows = rows_of(LiveShuffle(KEY, shuffle_bytes, 12), final)
    for count in (3, 17, 40, 60):
        so_far = layout_of(chunks[:count], complete=False)
        early = rows_of(LiveShuffle(KEY, shuffle_bytes, 12), so_far)
        assert len(early) >= so_far.rows // 2
        assert (early == rows[: len(early)]).all()
