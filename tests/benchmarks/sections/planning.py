"""The time that a save spends on each input file before it reads any: listing, fingerprint and stored plan."""

import os
import time
from pathlib import Path

import snapshot
from snapshot._write.save.launch import launch
from snapshot._write.workers.options import SaveOptions
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures

FILES_IN_A_FOLDER = 10_000
_LINE = b'{"id": 0}\n'


@measures(Target("Planning time for each file: a million files against 10,000 or 100,000", "at most", 1.5))
def million_files(run, folder):
    inputs, each = folder / "inputs", run.scaled(FILES_IN_A_FOLDER)
    for number in range(100):
        _fill(inputs / str(number // 10) / str(number % 10), each)
    sizes = {each: inputs / "0" / "0", 10 * each: inputs / "0", 100 * each: inputs}
    plans = {count: in_fresh_process(plan, source, folder / str(count), count) for count, source in sizes.items()}
    costs = {count: seconds / count for count, (seconds, _) in plans.items()}
    # Small inputs are fingerprinted by content, which costs more a file, so compare with the cheaper of the two.
    *fewer, most = costs.values()
    detail = ", ".join(f"{cost * 1e6:.1f} µs at {count:,}" for count, cost in costs.items())
    yield most / min(fewer), f"{detail}; peak {plans[100 * each][1]:.0f} MB"


def _fill(folder, count):
    """Hard links are much quicker to make and remove than files."""
    folder.mkdir(parents=True)
    first = folder / "0.jsonl"
    first.write_bytes(_LINE)
    for number in range(1, count):
        os.link(first, f"{folder}/{number}.jsonl")


def _launch(source, path):
    return launch(snapshot.files(source), path, SaveOptions())


def plan(source, path, count):
    Path(f"{path}.jsonl").write_bytes(_LINE)
    _launch(f"{path}.jsonl", f"{path}-warm-up")  # imports what planning needs
    began = time.perf_counter()
    started = _launch(source, path)
    seconds = time.perf_counter() - began
    require(started.head.save.units == count * len(_LINE), "the plan does not cover every file")
    return seconds, peak_megabytes()
