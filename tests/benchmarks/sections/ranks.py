"""What one of many ranks fetches, how varied its batches are, and what it holds, over a made-up manifest."""

import numpy as np

import snapshot
from snapshot._api.loader import epochs_of
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures
from tests.benchmarks.workloads import LABELS, make_workload
from tests.support.loading import count_reads, version_of

WORLDS, BATCH = (8, 64, 1024), 32
ROWS_OF_A_RANK = 65_536  # 256 MiB, which is several windows


def _targets(world):
    yield Target(f"{world:,} ranks, `contiguous=True`: bytes fetched, less a block, against the share", "at most", 1.15)
    auto = f'{world:,} ranks, `shuffle_bytes="auto"`'
    yield Target(f"{auto}: bytes fetched, less a block, against the share", "at most", 1.15)
    yield Target(f"{auto}: labels in a rank's batch, against a permutation", "at least", 0.8)
    yield Target(f"{auto}: the loader's peak memory", "at most", 256, "MiB")


@measures(*(target for world in WORLDS for target in _targets(world)))
def many_ranks(run, folder):
    for world in WORLDS:
        path, ranks = folder / str(world), (0, world // 2 + 1, world - 1)
        in_fresh_process(make_up, path, world * run.scaled(ROWS_OF_A_RANK, 4 * BATCH), run.scale)
        worst = f"the worst of {len(ranks)} ranks"
        yield max(in_fresh_process(one_epoch, path, rank, world, {"contiguous": True})[0] for rank in ranks), worst
        options = {"shuffle": True, "shuffle_bytes": "auto"}
        fetched, memory = zip(*(in_fresh_process(one_epoch, path, rank, world, options) for rank in ranks), strict=True)
        yield max(fetched), worst
        labels = min(in_fresh_process(labels_in_a_batch, path, rank, world, options) for rank in ranks)
        due = LABELS * (1 - (1 - 1 / LABELS) ** BATCH)
        yield labels / due, f"{labels:.1f} and {due:.1f} of {LABELS:,} sorted labels"
        yield max(memory), worst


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
    epochs = epochs_of(dataset.loader(BATCH, rank=rank, world_size=world, **options))
    labels = np.concatenate([steps.numbers for steps in epochs.steps(epochs.begin())]) * LABELS // len(dataset)
    return np.mean([len(set(batch)) for batch in labels[: len(labels) // BATCH * BATCH].reshape(-1, BATCH).tolist()])
