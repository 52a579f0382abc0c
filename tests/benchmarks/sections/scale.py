"""One rank's requests, bytes, memory and time on very many chunks and ranks, over made-up manifests."""

import collections
import itertools
import statistics
import time
from unittest import mock

import snapshot
from snapshot._storage.request import Requests
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures
from tests.benchmarks.workloads import make_workload
from tests.support.loading import count_reads, numbered, version_of

BATCH, WORLDS, CHUNKS = 32, (8, 1024, 10_240), 100_000
ROWS_OF_A_RANK = 49_152  # six windows
SOURCES = 100
_FIRST = "The first shuffled batch over 100,000 chunks, at 8, 1,024 and 10,240 ranks"
_MANY = "`counts()` and `state_dict()` with 100 sources and 10,240 ranks"


@measures(
    Target(f"{_FIRST}: a rank's requests", "under", 300, "requests"),
    Target(f"{_FIRST}: its peak memory", "under", 500, "MB"),
    runs=1,
)
def first_batch(run, folder):
    in_fresh_process(make_up, folder / "data", run.scale, run.scaled(CHUNKS, 300), 0)
    cases = list(itertools.product(WORLDS, ("256MiB", "auto")))
    found = [in_fresh_process(open_and_take_a_batch, folder / "data", *case) for case in cases]
    for figures in zip(*found, strict=True):
        details = (f"{each:,.0f} at {world:,} ({size})" for each, (world, size) in zip(figures, cases, strict=True))
        yield max(figures), ", ".join(details)


@measures(Target("The first shuffled batch of 100 sources at 10,240 ranks: peak memory", "under", 500, "MB"), runs=1)
def first_mixed_batch(run, folder):
    in_fresh_process(make_up, folder / "data", run.scale, run.scaled(CHUNKS // SOURCES, 3), 0)
    sizes, world = ("256MiB", "auto"), run.scaled(WORLDS[-1], 2)
    found = [in_fresh_process(mix_and_take_a_batch, folder / "data", world, size) for size in sizes]
    line = "{}: {:.0f} MB in {:.1f} s, and {:.0f} MB after four batches"
    yield max(found)[0], "; ".join(line.format(size, *each) for size, each in zip(sizes, found, strict=True))


def many_sources(path):
    weights = {f"s{number}": 1 / (number + 1) for number in range(SOURCES)}
    return snapshot.mix({name: snapshot.load(path) for name in weights}, weights)


def mix_and_take_a_batch(path, world, shuffle_bytes):
    mixture, began = many_sources(path), time.perf_counter()
    batches = iter(mixture.loader(BATCH, shuffle=True, shuffle_bytes=shuffle_bytes, rank=world // 2, world_size=world))
    require(len(next(batches)["id"]) == BATCH, "the batch is not full")
    first = peak_megabytes(), time.perf_counter() - began
    collections.deque(itertools.islice(batches, 3), 0)
    return *first, peak_megabytes()


def make_up(path, scale, chunks, rows):
    repeat_chunks(make_workload("tokens", scale), path, chunks, rows)


def open_and_take_a_batch(path, world, shuffle_bytes):
    """Every request counts that has begun by then, for the manifest and for reading ahead too."""
    requests, run = [], Requests.run

    def counted(*arguments):
        requests.append(arguments[1])
        return run(*arguments)

    with mock.patch.object(Requests, "run", counted):
        options = {"shuffle": True, "shuffle_bytes": shuffle_bytes, "rank": world // 2 + 1, "world_size": world}
        batches = iter(snapshot.load(path).loader(BATCH, **options))
        batch, figures = next(batches), (len(requests), peak_megabytes())
    require(len(batch["id"]) == BATCH and figures[0], "no batch, or no request was noticed")
    return figures


@measures(
    Target(
        "From 8 ranks to 7 or 6: the worst of three ranks' bytes, against those of a run that began so",
        "at most",
        1.3,
    ),
    Target("The same for a mixture of three, after the current window", "at most", 1.3),
    Target("The same for a mixture of 24, after the current window", "at most", 1.3),
    runs=1,
)
def fewer_ranks(run, folder):
    rows = 8 * run.scaled(ROWS_OF_A_RANK, 8 * BATCH)
    in_fresh_process(make_up, folder / "data", run.scale, 0, rows)
    for sources in (1, 3, 24):
        found = {chain[-1]: in_fresh_process(resume, folder / "data", sources, chain) for chain in ((8, 7), (8, 7, 6))}
        details = (f"{ours:.2f} and {fresh:.2f} times its share on {world}" for world, (ours, fresh) in found.items())
        yield max(ours / fresh for ours, fresh in found.values()), ", ".join(details)


def resume(path, sources, chain):
    def loader(rank, world, state):
        source = dataset = snapshot.load(path)
        if sources > 1:
            part = len(dataset) // sources
            parts = {str(n): dataset[n * part : (n + 1) * part] for n in range(sources)}
            source = snapshot.mix(parts, stop=2 * sources * part)
        made = source.loader(BATCH, shuffle=True, rank=rank, world_size=world)
        if state:
            made.load_state_dict(state)
        return made, dataset

    def times_the_share(rank, state):
        (made, dataset), step = loader(rank, chain[-1], state), BATCH * chain[-1]
        if sources > 1:  # to its second pass, as it keeps the windows that were under way
            made.seek(made.position + (len(dataset) - made.position) // step * step)
        reads, rows = count_reads(dataset), sum(len(batch["id"]) for batch in made)
        return reads["bytes"] / (rows * version_of(dataset).head.size / len(dataset))

    state = None
    for world in chain[:-1]:
        earlier, _ = loader(0, world, state)
        collections.deque(itertools.islice(earlier, 3), 0)
        state = earlier.state_dict()
    return [max(times_the_share(rank, start) for rank in (1, 3, chain[-1] - 1)) for start in (state, None)]


@measures(Target(f"{_MANY}, at a batch of 8", "under", 10, "ms"), Target(f"{_MANY}, of 32", "under", 10, "ms"), runs=1)
def counts_and_state(run, folder):
    numbered(folder / "data", 1000)
    for batch in (8, BATCH):
        counts, state = in_fresh_process(count_and_save, folder / "data", batch, run.scaled(WORLDS[-1], 2))
        yield 1000 * (counts + state), f"{1000 * counts:.1f} and {1000 * state:.1f} ms"


def count_and_save(path, batch, world):
    loader, taken = many_sources(path).loader(batch, shuffle=True, rank=1, world_size=world), []
    for step in range(1000, 1021):
        loader.seek(step * batch * world)
        began, counts, counted = time.perf_counter(), loader.counts(), time.perf_counter()
        state = loader.state_dict()
        taken.append((counted - began, time.perf_counter() - counted))
        require(sum(counts.values()) == state["position"] > 0, "the counts do not add up to the position")
    return [statistics.median(each) for each in zip(*taken, strict=True)]
