"""What one of many ranks fetches, how varied its batches are, and what it holds, over a made-up manifest."""

import numpy as np

import snapshot
from snapshot._read.loader import cursor_of
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures
from tests.benchmarks.workloads import LABELS, make_workload
from tests.support.loading import count_reads, version_of

WORLDS, BATCH = (8, 64, 1024), 32
ROWS_OF_A_RANK = 65_536  # 256 MiB, which is several windows


_AUTO = '8 to 1,024 ranks, `shuffle_bytes="auto"`'


@measures(
    Target("8 to 1,024 ranks, `contiguous=True`: bytes fetched, less a block, against the share", "at most", 1.15),
    Target(f"{_AUTO}: bytes fetched, less a block, against the share", "at most", 1.15),
    Target(f"{_AUTO}: labels in a rank's batch of sorted data, against a permutation", "at least", 0.8),
    Target(f"{_AUTO}: the loader's peak memory", "at most", 256, "MiB"),
    runs=1,
)
def many_ranks(run, folder):
    worlds = [_worst_of_three_ranks(run, folder / str(world), world) for world in WORLDS]
    for worst, figures in zip((max, max, min, max), zip(*worlds, strict=True), strict=True):
        yield worst(figures), ", ".join(f"{each:.3g} at {world:,}" for each, world in zip(figures, WORLDS, strict=True))


def _worst_of_three_ranks(run, path, world):
    ranks, options = (0, world // 2 + 1, world - 1), {"shuffle": True, "shuffle_bytes": "auto"}
    in_fresh_process(make_up, path, world * run.scaled(ROWS_OF_A_RANK, 4 * BATCH), run.scale)
    in_order = max(in_fresh_process(one_epoch, path, rank, world, {"contiguous": True})[0] for rank in ranks)
    fetched, memory = zip(*(in_fresh_process(one_epoch, path, rank, world, options) for rank in ranks), strict=True)
    labels = min(in_fresh_process(labels_in_a_batch, path, rank, world, options) for rank in ranks)
    return in_order, max(fetched), labels / (LABELS * (1 - (1 - 1 / LABELS) ** BATCH)), max(memory)


def make_up(path, rows, scale):
    repeat_chunks(make_workload("tokens", scale), path, rows=rows)


def one_epoch(path, rank, world, options):
    dataset = snapshot.load(path)
    version, reads, before = version_of(dataset), count_reads(dataset), peak_megabytes()
    rows = sum(len(batch["id"]) for batch in dataset.loader(BATCH, rank=rank, world_size=world, **options))
    require(abs(rows - len(dataset) / world) <= 1, "the rank did not get its share of the rows")
    block = version.head.size / int(version.chunks["blocks"].sum())
    return (reads["bytes"] - block) / (version.head.size / world), (peak_megabytes() - before) * 1e6 / 2**20


def labels_in_a_batch(path, rank, world, options):
    """The stored rows repeat, so a row's label is taken from its number, as in data that is sorted by label."""
    dataset = snapshot.load(path)
    cursor = cursor_of(dataset.loader(BATCH, rank=rank, world_size=world, **options))
    labels = np.concatenate([each.picks.rows for each in cursor.execute(cursor.loop.start)]) * LABELS // len(dataset)
    return np.mean([len(set(batch)) for batch in labels[: len(labels) // BATCH * BATCH].reshape(-1, BATCH).tolist()])
