import gc
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import snapshot
from snapshot._read.fetch import picking
from snapshot._read.fetch.decoded import DecodedBlocks
from tests.support.loading import count_reads, no_early_flush, numbered, version_of


@pytest.fixture
def wide(path):
    return numbered(path, 3000, width=4096, rows_in_a_chunk=1000, compression=None)


def test_a_take_in_any_order_reads_each_block_once(wide):
    order, reads = np.random.default_rng(0).permutation(3000), count_reads(wide)
    assert [row["id"] for row in wide.take(order)] == order.tolist()
    assert reads["bytes"] <= version_of(wide).head.size


def test_indexing_keeps_blocks_until_the_dataset_is_gone(wide):
    gc.collect()
    before, dataset = pa.total_allocated_bytes(), snapshot.load(version_of(wide).store.url)
    reads = count_reads(dataset)
    for numbers in np.random.default_rng(0).permutation(3000).reshape(-1, 30):
        rows = dataset.__getitems__(numbers)
        assert [(row["id"], row["x"][-1]) for row in rows] == list(zip(numbers, numbers, strict=True))
        rows[0]["x"][:] = -1
    assert reads["bytes"] <= version_of(wide).head.size
    assert (dataset[numbers[0]]["x"] == numbers[0]).all()
    del dataset
    gc.collect()
    assert pa.total_allocated_bytes() < before + (1 << 20)


def test_a_few_rows_read_only_their_blocks_however_often(wide):
    reads = count_reads(wide)
    for _ in range(50):
        assert [row["id"] for row in wide.__getitems__([2999, 5, 1500])] == [2999, 5, 1500]
    assert reads["bytes"] < 0.1 * version_of(wide).head.size


def test_views_of_a_version_that_is_held_whole(wide, path):
    snapshot.save([{"id": 0.5, "late": "x"}], path, mode="append")
    dataset, chance = snapshot.load(path), np.random.default_rng(0)
    for view in (
        dataset["id"],
        snapshot.concat([dataset[:1000], dataset[1000:]])["id"],
        dataset.zip(dataset["id"])["1"],
    ):
        for numbers in chance.permutation(3000)[:300].reshape(-1, 50).tolist():
            assert view.__getitems__([*numbers, -1, numbers[0]]) == [*numbers, 0.5, numbers[0]]
    assert dataset[-1] == {"id": 0.5, "x": None, "late": "x"}


def test_the_kept_blocks_are_bounded():
    kept, block = DecodedBlocks(100_000), pa.record_batch({"x": np.zeros(30_000, np.uint8)})
    for key in range(10):
        kept.put(0, key, block)
    assert [key for key in range(10) if kept.get(0, key) is not None] == [7, 8, 9]


def test_a_loop_keeps_few_of_the_blocks_that_it_reads_in_part(path):
    """Such a block holds on to the memory of its whole request."""
    dataset = numbered(path, 32_000, width=4096, compression=None)
    before = pa.total_allocated_bytes()
    runs = dataset.take(np.flatnonzero(np.arange(32_000) % 1000))
    assert max(pa.total_allocated_bytes() for _ in runs.loader(500)) - before < 64e6


LATE = """
import sys, pyarrow, snapshot
ds = snapshot.load(sys.argv[1])
for loader in ds.loader(32, shuffle=True), ds.loader(32), snapshot.concat([ds[:-1], ds[-1:]]).loader(32, shuffle=True):
    assert sum(x is not None for batch in loader for x in batch["x"]) == 1
assert sum(row["x"] is not None for row in ds) == 1
print(pyarrow.default_memory_pool().max_memory())
"""


def test_a_late_column_takes_memory_for_a_batch_and_not_for_a_window(path):
    """Widened all at once, these rows would take 400 MB."""
    snapshot.save({"id": np.arange(100_000)}, path)
    snapshot.save([{"id": -1, "x": np.ones(1024, np.float32)}], path, mode="append")
    assert int(subprocess.run([sys.executable, "-c", LATE, path], check=True, stdout=subprocess.PIPE).stdout) < 64e6


def test_a_small_chunk_takes_one_request_with_its_index(path):
    with no_early_flush():
        snapshot.save(({"x": list(range(n, n + 500))} for n in range(400)), path, chunk_bytes="30KB")
    for view in (lambda dataset: dataset, lambda dataset: dataset.pack(1000)):
        reads = count_reads(dataset := snapshot.load(path))
        assert sum(len(x) for batch in view(dataset).loader(8, shuffle=True) for x in batch["x"]) == 200_000
        assert reads["requests"] == len(version_of(dataset).chunks) > 10


def test_and_so_does_one_of_several_blocks(place):
    documents = [np.arange(size, dtype=np.uint16) for size in np.random.default_rng(0).integers(1, 2000, 200)]
    snapshot.save(({"x": ids} for ids in documents), place.url, chunk_bytes="20KB", storage_options=place.options)
    for view in (lambda dataset: dataset.loader(8), lambda dataset: dataset.pack(1000).loader(8, shuffle=True)):
        reads = count_reads(dataset := snapshot.load(place.url, storage_options=place.options))
        version = version_of(dataset)
        assert sum(x.sum() for batch in view(dataset) for x in batch["x"]) == sum(x.sum() for x in documents)
        assert reads["requests"] == len(version.chunks) < version.chunks["blocks"].sum()


@pytest.mark.parametrize(("blocks", "requests"), [(1, 1), (17, 1), (23, 1), (25, 2), (64, 4)])
def test_neighbours_share_requests_of_one_size(blocks, requests):
    run = [picking._BlockRows(number, 0, number, 256 << 10, 1, slice(None)) for number in range(blocks)]
    lengths = [len(request) for (request,) in picking._coalesced(run, is_remote=True)]
    assert (len(lengths), sum(lengths)) == (requests, blocks) and max(lengths) - min(lengths) <= 1
