"""The first and the next start of views that must go through all of a made-up snapshot of 160 GB."""

import collections
import statistics
import time

import numpy as np

import snapshot
from snapshot._storage.store import Store
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, bytes_under, measures
from tests.benchmarks.workloads import Workload
from tests.support.loading import version_of

STORED_BYTES, REAL_DOCUMENTS, LENGTH = 160e9, 50_000, 2048
VIEWS = {
    "`split(...).pack(...)`": lambda ds: ds.split({"train": 0.98, "test": 0.02})["train"].pack(LENGTH, "x"),
    '`mode="whole"`': lambda ds: ds.pack(LENGTH, "x", mode="whole"),
    "a filter by expression": lambda ds: ds.filter("label < 3"),
}


def _targets(view):
    what = f"The next start over 160 GB, with {view}"
    return Target(f"{what}: time until it has its length", "under", 2, "s"), Target(what, "under", 300, "requests")


@measures(*(target for view in VIEWS for target in _targets(view)), runs=1)
def next_start(run, folder):
    size = in_fresh_process(make_up, folder / "made-up", run.scale)
    for view in VIEWS:
        seconds, requests, rows = in_fresh_process(start, folder / "made-up", view)
        later = [in_fresh_process(start, folder / "made-up", view) for _ in range(3)]
        require({each[2] for each in later} == {rows}, "the next start has other rows")
        yield (
            statistics.median(each[0] for each in later),
            f"the first took {seconds:.1f} s; {size / 1e9:.0f} GB",
        )
        yield max(each[1] for each in later), f"the first made {requests:,}"


def make_up(path, scale):
    """Random tokens, in documents with lengths like those of web pages."""
    random, real = np.random.default_rng(0), f"{path}-real"
    ends = np.ceil(random.lognormal(np.log(400), 1.1, max(round(REAL_DOCUMENTS * scale), 200))).astype(int).cumsum()
    workload = Workload(
        "documents", len(ends), 32, np.split(random.integers(0, 50_000, ends[-1], np.uint16), ends[:-1])
    )
    snapshot.save(workload.rows(), real, progress=False)
    repeat_chunks(workload, path, rows=round(workload.count * STORED_BYTES * scale / bytes_under(real)))
    return version_of(snapshot.load(path)).head.size


def start(path, view):
    counts, request = collections.Counter(), Store.request

    def counted(store, verb, *arguments):
        counts[verb] += 1
        return request(store, verb, *arguments)

    Store.request = counted
    began = time.perf_counter()
    rows = len(VIEWS[view](snapshot.load(path)))
    return time.perf_counter() - began, counts.total(), rows
