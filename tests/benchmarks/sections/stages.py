"""Batches by length beside Lhotse's, `locate` in a trillion tokens, and a million excluded rows."""

import itertools
import math
import time

import numpy as np

from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, medians_in_turn, seconds_for
from tests.benchmarks.tools import LHOTSE
from tests.benchmarks.venvs import python_for

# Rows, and a batch's budget. A speech row has 4 numbers for each 10 ms, so that many rows share a block.
KINDS = {"speech": (150_000, 40_000), "chat": (300_000, 16_384)}
WORLDS = (8, 64)


def lengths_of(kind, count):
    random = np.random.default_rng(0)
    if kind == "speech":  # frames: utterances of 1 to 30 s
        return (100 * random.gamma(3, 3, count).clip(1, 30)).astype(np.int64)
    return random.lognormal(6, 0.9, count).clip(8, 8192).astype(np.int64)


def _targets(kind):
    yield Target(f"{kind}: padding with `batch_budget`", "under", 5, "%")
    yield Target(f"{kind}: that padding, against Lhotse's with 30 buckets", "at most", 1)
    yield Target(f"{kind}: pairs of rows that two epochs' batches share", "under", 5, "%")
    yield Target(f"{kind}: rows a second, against a plain shuffled loader", "at least", 0.7)
    yield Target(f"{kind}: 8 and 64 ranks, bytes fetched against the share", "at most", 1.3)


@measures(*itertools.chain(*map(_targets, KINDS)), runs=1)
def by_length(run, folder):
    for kind, (rows, budget) in KINDS.items():
        path, count = folder / kind, run.scaled(rows, 500)
        in_fresh_process(write, path, kind, count)
        ours, fixed, plain, pairs = in_fresh_process(padding_and_pairs, path, kind, count, budget)
        theirs = in_fresh_process(padding_of_lhotse, kind, count, budget, python=python_for(LHOTSE, run.venvs))
        yield ours, f"{fixed:.2g}% with a `batch_size` of 32; {plain:.0f}% without `length`"
        yield ours / theirs, f"{ours:.2g}% and {theirs:.2g}%"
        yield pairs, ""
        seconds = in_fresh_process(seconds_of_epochs, path, budget, timed := count // 5)
        yield seconds[1] / seconds[0], " and ".join(f"{timed / each / 1e3:,.0f}" for each in seconds) + " thousand"
        fetched = [in_fresh_process(fetched_by_a_rank, path, budget, world) for world in WORLDS]
        yield max(fetched), ", ".join(f"{each:.2f} at {world}" for each, world in zip(fetched, WORLDS, strict=True))


def write(path, kind, count):
    import snapshot

    random, width = np.random.default_rng(1), 4 if kind == "speech" else 1
    with snapshot.Writer(path) as writer:
        every = lengths_of(kind, count)
        for numbers in np.array_split(np.arange(count), -(-count // 2000)):
            lengths = every[numbers]
            values = random.integers(50_000, size=lengths.sum() * width, dtype=np.uint16)
            writer.write_batch({"id": numbers, "x": np.split(values, np.cumsum(lengths[:-1]) * width)})


def _loader(path, budget, rows=None, **options):
    import snapshot

    dataset, width = snapshot.load(path), 4 if str(path).endswith("speech") else 1
    dataset = dataset[:rows] if rows else dataset
    return dataset, dataset.loader(length="x", batch_budget=budget * width, shuffle=True, **options)


def _padding(batches, lengths):
    return 100 - 100 * sum(lengths[b].sum() for b in batches) / sum(len(b) * lengths[b].max() for b in batches)


def _batches(loader, epoch=0):
    """Their rows' numbers, from the plan: reading them would take most of this section's time."""
    from snapshot._read.feed import Place
    from snapshot._read.loader import cursor_of

    feed, batches, position = cursor_of(loader).feed, [], 0
    order = feed.by_length(Place(epoch))
    while window := feed.waited(order.window_at(position)):
        batches += np.split(window.picks.rows, window.edges[1:-1] - position)
        position = int(window.edges[-1])
    return batches


def padding_and_pairs(path, kind, count, budget):
    (dataset, loader), lengths = _loader(path, budget), lengths_of(kind, count)
    first, second, fixed = _batches(loader), _batches(loader, 1), _batches(dataset.loader(32, shuffle=True, length="x"))
    plain = np.split(dataset.loader(32, shuffle=True).locate(0, count)["row_id"].to_numpy(), range(32, count, 32))
    batch_of = np.empty(count, np.int64)
    batch_of[np.concatenate(second)] = np.repeat(np.arange(len(second)), list(map(len, second)))
    together = np.concatenate([np.unique(batch_of[batch], return_counts=True)[1] for batch in first])
    pairs = (together * (together - 1)).sum() / sum(len(batch) * (len(batch) - 1) for batch in first)
    return *(_padding(each, lengths) for each in (first, fixed, plain)), 100 * pairs


def padding_of_lhotse(kind, count, budget):
    from lhotse import CutSet, MonoCut
    from lhotse.dataset import DynamicBucketingSampler

    lengths = lengths_of(kind, min(count, 40_000))  # it holds 20,000 rows at a time, so more change nothing
    cuts = CutSet([MonoCut(str(n), 0, length / 100, 0) for n, length in enumerate(lengths.tolist())])
    sampler = DynamicBucketingSampler(cuts, max_duration=budget / 100, num_buckets=30, shuffle=True)
    return _padding([[int(cut.id) for cut in batch] for batch in sampler], lengths)


def _seconds_of(loader):
    began = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - began


def seconds_of_epochs(path, budget, rows):
    dataset, ours = _loader(path, budget, rows, pad=0)
    plain = dataset.loader(round(len(dataset) / len(ours)), shuffle=True, pad=0)
    return medians_in_turn(lambda: _seconds_of(ours), lambda: _seconds_of(plain))


def fetched_by_a_rank(path, budget, world):
    from tests.support.loading import count_reads, version_of

    dataset, loader = _loader(path, budget, rank=world // 2 + 1, world_size=world, shuffle_bytes="auto")
    reads = count_reads(dataset)
    _seconds_of(loader)
    return reads["bytes"] / (version_of(dataset).head.size / world)


@measures(Target("`locate` of a step of 4 million tokens, anywhere in a trillion", "at most", 1, "s"), runs=1)
def locating(run, folder):
    in_fresh_process(make_up_tokens, folder / "tokens", run.scale)
    times = in_fresh_process(seconds_to_locate, folder / "tokens")
    yield max(times), f"the worst of {len(times)} steps; the best took {min(times):.2g} s"


def make_up_tokens(path, scale):
    """Only their lengths matter, so they need no corpus."""
    from tests.benchmarks.made_up import repeat_chunks
    from tests.benchmarks.workloads import make_zipf_documents

    workload = make_zipf_documents(real := max(round(40e6 * scale), 100_000))
    repeat_chunks(workload, path, rows=math.ceil(1e12 * scale**3 / real * workload.count))


def seconds_to_locate(path):
    import snapshot

    packed = snapshot.load(path).pack(4096)
    loader = packed.loader(8, shuffle=True, shuffle_bytes="auto", rank=5, world_size=128)
    starts = [len(packed) * tenth // 10 // 1024 * 1024 for tenth in (5, 0, 9, 3)]
    return [seconds_for(loader.locate, start, start + 1024) for start in starts]


@measures(
    *(Target(f"A million excluded ids, {what}: the loader's time", "under", 1.1) for what in ("rows", "packed")), runs=1
)
def excluding(run, folder):
    in_fresh_process(make_up_tokens, folder / "tokens", run.scale / 5)
    for is_packed in (False, True):
        with_them, without, share = in_fresh_process(seconds_with_excluded, folder / "tokens", is_packed, run.scale)
        yield with_them / without, f"{with_them:.2f} s and {without:.2f} s; they are {share:.0%} of the rows"


def seconds_with_excluded(path, is_packed, scale):
    import snapshot

    dataset = snapshot.load(path)
    out = np.random.default_rng(0).choice(len(dataset), min(10**6, len(dataset) // 5), replace=False)
    source = dataset.pack(2048) if is_packed else dataset

    def timer(**options):
        loader = source.loader(32, shuffle=True, **options)
        return lambda: _seconds_of(itertools.islice(loader, round((1000 if is_packed else 4000) * scale) + 2))

    return *medians_in_turn(timer(exclude=out), timer()), len(out) / len(dataset)
