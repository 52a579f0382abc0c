"""A mixture of 100 packed sources, and what one of many ranks fetches, over made-up manifests of real tokens."""

import dataclasses
import itertools
import os
import shutil
import time

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_documents
from tests.benchmarks.passes import median_passes, time_pass
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures, median_of, medians_in_turn, syncing_only_at_the_end
from tests.benchmarks.tools.packers import LENGTH, save_documents
from tests.benchmarks.workloads import make_documents, make_zipf_documents
from tests.support.loading import count_reads

SOURCES, BATCH, SHUFFLE_BYTES = 100, 32, 256 << 20
ALL_TOKENS, TIMED_TOKENS, TOKENS_OF_A_RANK = 1e12, 1e9, 3e8
POSITIONS = (0, 0.001, 0.5, 0.999)
WORLDS = (8, 64)
_FEW_BLOCKS = 4 * (256 << 10)
_WEIGHTS = {str(number): 1 / (number + 1) for number in range(SOURCES)}


@measures(
    Target("Shuffled packed rows of a mixture of 100 sources, against one source", "at least", 0.7),
    Target("The same: peak memory, against twice a rank's `shuffle_bytes` plus 4 blocks a source", "at most", 1),
    Target("The same: from `load` to the first batch, at the worst place in a trillion tokens", "under", 1, "s"),
    runs=1,
)
def hundred_sources(run, folder):
    tokens, timed = run.scaled(ALL_TOKENS), run.scaled(TIMED_TOKENS, BATCH * LENGTH)
    in_fresh_process(make_sources, folder, tokens / SOURCES, run.scale)
    ours, single = medians_in_turn(
        lambda: in_fresh_process(read_tokens, folder, SOURCES, timed, 1)[0],
        lambda: in_fresh_process(read_tokens, folder, 1, timed, 1)[0],
    )
    yield ours / single, f"{ours / 1e6:,.0f} and {single / 1e6:,.0f} million tokens a second"

    peaks = {world: in_fresh_process(read_tokens, folder, SOURCES, timed, world)[1] for world in (1, 8)}
    shares = [peak * 1e6 / (2 * SHUFFLE_BYTES / world + SOURCES * _FEW_BLOCKS) for world, peak in peaks.items()]
    yield max(shares), f"{peaks[1]:.0f} MB more on one rank, {peaks[8]:.0f} MB on one of 8"

    states = in_fresh_process(states_at, folder, [int(part * tokens / LENGTH / BATCH) * BATCH for part in POSITIONS])
    times = [median_of(in_fresh_process, time_first_batch, folder, state) for state in states]
    yield max(times), ", ".join(f"{each:.2f} s at {part:.1%}" for each, part in zip(times, POSITIONS, strict=True))


def make_sources(folder, tokens, scale, count=SOURCES):
    repeat_documents(f"{folder}/0", scale, tokens=tokens)
    snapshot.save(make_documents(LENGTH).rows(), f"{folder}/warm-up", progress=False)
    for number in range(1, count):
        shutil.copytree(f"{folder}/0", f"{folder}/{number}", copy_function=os.link)


def _loader(folder, sources=SOURCES, **options):
    packed = {name: snapshot.load(f"{folder}/{name}").pack(LENGTH, "x") for name in list(_WEIGHTS)[:sources]}
    rows = snapshot.mix(packed, _WEIGHTS) if sources > 1 else packed["0"]
    return rows.loader(BATCH, shuffle=True, shuffle_bytes=SHUFFLE_BYTES, **options)


def _warm_up(folder):
    """Imports are neither timed nor counted as the loader's memory."""
    packed = snapshot.load(f"{folder}/warm-up").pack(LENGTH, "x")
    next(iter(snapshot.mix({"only": packed}).loader(1, shuffle=True)))


def read_tokens(folder, sources, tokens, world):
    """Tokens a second after the first batch, and the growth of the peak memory."""
    _warm_up(folder)
    before, seen = peak_megabytes(), 0
    batches = iter(_loader(folder, sources, rank=0, world_size=world))
    next(batches)
    began = time.perf_counter()
    for batch in itertools.islice(batches, tokens // world // (BATCH * LENGTH)):
        seen += batch["x"].size
    return seen / (time.perf_counter() - began), peak_megabytes() - before


def states_at(folder, positions):
    states = []
    for position in positions:
        loader = _loader(folder)
        loader.skip(position)
        require(loader.position == position, "the loader did not skip to its place")
        states.append(loader.state_dict())
    return states


def time_first_batch(folder, state):
    _warm_up(folder)
    began = time.perf_counter()
    loader = _loader(folder)
    loader.load_state_dict(state)
    batches = iter(loader)
    require(next(batches)["x"].shape == (BATCH, LENGTH), "the batch has the wrong shape")
    return time.perf_counter() - began


SMALL_SOURCES, TOKENS_IN_SMALL_CHUNKS, PASSES = 40, 30e6, 4
_SMALL = "A mixture of 40 sources in 30 KB chunks, from `load` through four passes"


@measures(
    Target(f"{_SMALL}, against one source in ordinary chunks", "at least", 0.6),
    Target(f"{_SMALL}, against one source in such chunks", "at least", 0.6),
    runs=1,
)
def small_chunks(run, folder):
    in_fresh_process(make_small_chunks, folder, run.scaled(TOKENS_IN_SMALL_CHUNKS, 10**6))
    (ours, *singles), (first, *firsts) = (in_fresh_process(read_small_chunks, folder, count) for count in (PASSES, 1))
    for single, alone in zip(singles, firsts, strict=True):
        yield (
            ours / single,
            f"{ours / 1e6:,.0f} and {single / 1e6:,.0f} million tokens a second; {first / alone:.2f} in one pass",
        )


def make_small_chunks(folder, tokens):
    """The same documents as one snapshot in either kind of chunks, and dealt out among many."""
    documents = make_zipf_documents(tokens)
    parts = {f"{n}": documents.values[n::SMALL_SOURCES] for n in range(SMALL_SOURCES)} | {"all": documents.values}
    with syncing_only_at_the_end():
        for name, values in parts.items():
            save_documents(dataclasses.replace(documents, values=values), f"{folder}/{name}", chunk_bytes="30KB")
        save_documents(documents, f"{folder}/ordinary")


def read_small_chunks(folder, passes):
    def tokens(names):
        packed = {name: snapshot.load(f"{folder}/{name}").pack(LENGTH) for name in names}
        rows = snapshot.mix(packed, stop=count) if len(names) > 1 else packed[names[0]]
        loader = rows.loader(BATCH, shuffle=True)
        yield from (batch["x"].size for _ in range(1 if len(names) > 1 else passes) for batch in loader)

    count = passes * len(snapshot.load(f"{folder}/all").pack(LENGTH))
    next(tokens(["0", "1"]))  # which imports all that they need
    cases = [*map(str, range(SMALL_SOURCES))], ["ordinary"], ["all"]
    return [rate for rate, _, _ in median_passes(*(lambda names=names: time_pass(tokens(names)) for names in cases))]


_SETTINGS = {"the default `shuffle_bytes`": "256MiB", '`shuffle_bytes="auto"`': "auto"}
_VIEWS = {"Packed rows": 1, "A mixture of 100": SOURCES}


@measures(
    *(
        Target(f"{view} over 8 and 64 ranks, with {setting}: bytes fetched, against used", "at most", 1.15)
        for view in _VIEWS
        for setting in _SETTINGS
    ),
    runs=1,
)
def bytes_over_ranks(run, folder):
    for sources in _VIEWS.values():
        paths = {world: folder / f"{sources}-{world}" for world in WORLDS}
        for world, path in paths.items():
            in_fresh_process(make_sources, path, run.scaled(TOKENS_OF_A_RANK) * world / sources, run.scale, sources)
        for size in _SETTINGS.values():
            ratios = {world: in_fresh_process(overfetch, path, sources, world, size) for world, path in paths.items()}
            yield max(ratios.values()), ", ".join(f"{ratio:.2f} at {world}" for world, ratio in ratios.items())


def overfetch(folder, sources, world, shuffle_bytes):
    """Over one pass. A mixture stops just short of its end, where some sources would load their next epoch."""
    datasets = [snapshot.load(f"{folder}/{number}") for number in range(sources)]
    reads, packed = list(map(count_reads, datasets)), [dataset.pack(LENGTH, "x") for dataset in datasets]
    count = len(packed[0])
    rows = packed[0]
    if sources > 1:
        rows = snapshot.mix(dict(zip(_WEIGHTS, packed, strict=True)), stop=int(0.98 * count * sources))
    loader = rows.loader(8, shuffle=True, shuffle_bytes=shuffle_bytes, rank=world // 2 + 1, world_size=world)
    used = sum(len(batch["x"]) for batch in loader) * snapshot.status(f"{folder}/0").bytes / count
    return sum(each["bytes"] for each in reads) / used
