"""Packed rows of real tokens, beside other packers."""

import time

import numpy as np

from tests.benchmarks.cells import SECONDS_ALLOWED
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, median_of, progress
from tests.benchmarks.tools import PACKERS
from tests.benchmarks.tools.packers import LENGTH
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import make_documents

ROWS = 30_000


@measures(
    Target("Shuffled packed rows of 2,048, against making the same arrays from a `numpy.memmap`", "at least", 0.5),
    Target("Shuffled packed rows of 2,048, against the best peer", "at least", 2),
    runs=1,
)
def shuffled_rows(run, folder):
    def measure(tool):
        with progress(f"{tool.name} on packed rows"):
            (path := folder / tool.name).mkdir()
            python = python_for(tool, run.venvs)
            return in_fresh_process(tokens_a_second, tool.name, path, run.scaled(ROWS, 256), python=python)

    (ours, our_sums), (plain, plain_sums) = map(measure, PACKERS[:2])
    require(our_sums == plain_sums, "snapshot and the memory map give different arrays")
    yield ours / plain, f"{ours / 1e6:,.0f} and {plain / 1e6:,.0f} million tokens a second"
    peers = {tool.label: measure(tool)[0] for tool in PACKERS[2:]}
    yield ours / max(peers.values()), "; ".join(f"{label}: {rate / 1e6:,.0f}" for label, rate in peers.items())


def tokens_a_second(name, path, rows):
    """Also returns the sum of each array over an epoch that is not timed, where the tool gives all three."""
    adapter = next(tool for tool in PACKERS if tool.name == name).adapter_for(make_documents(rows * LENGTH))
    adapter.write(path)

    def rate():
        began, seen = time.perf_counter(), 0
        for ids, *_ in adapter.batches(path):
            require(ids.shape[1] == LENGTH, "a row has the wrong length")
            seen += len(ids)
            if time.perf_counter() - began > SECONDS_ALLOWED:
                break
        else:
            require(abs(seen / rows - 1) < 0.15, f"{seen} rows came back, not about {rows}")  # some drop, and some pad
        return seen * LENGTH / (time.perf_counter() - began)

    sums = None
    if len(next(iter(adapter.batches(path)))) == 3:
        sums = np.sum([[array.sum() for array in batch] for batch in adapter.batches(path)], axis=0).tolist()
    return median_of(rate), sums
