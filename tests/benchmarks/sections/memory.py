"""Memory and time as the rows grow. Each save and each read has a process of its own."""

import dataclasses
import shutil

import snapshot
from tests.benchmarks.checked_reads import read_in_order, require
from tests.benchmarks.processes import in_fresh_process, peak_megabytes, peak_megabytes_of_children
from tests.benchmarks.run import Target, measures, seconds_for
from tests.benchmarks.workloads import BLOB_BYTES, make_workload

LARGE_BYTES = 4e9
FEWER_ROWS = 500_000  # of text: more than a chunk, so that buffers are in use on both sides of the ratio
_POOL_SCALE = 0.05  # the values repeat, so that the input's own memory hides nothing


@measures(
    Target("Peak memory, saving 4 GB", "under", 400, "MB"),
    Target("Peak memory, reading 4 GB", "under", 400, "MB"),
    Target("Peak memory of the largest process, saving 4 GB with two workers", "under", 400, "MB"),
)
def large_snapshot(run, folder):
    path, count = folder / "data", run.scaled(LARGE_BYTES / BLOB_BYTES)
    for step in (save_rows, read_rows, save_with_workers):
        seconds, megabytes = in_fresh_process(step, path, "blobs", count)
        yield megabytes, f"{count * BLOB_BYTES / 1e9:g} GB in {seconds:.1f} s"
        if step is read_rows:
            shutil.rmtree(path)


@measures(
    Target("Ten times the rows: time to write", "at most", 11),
    Target("Ten times the rows: memory to write", "at most", 1.2),
    Target("Ten times the rows: time to read", "at most", 11),
    Target("Ten times the rows: memory to read", "at most", 1.2),
)
def ten_times_the_rows(run, folder):
    counts = run.scaled(FEWER_ROWS), 10 * run.scaled(FEWER_ROWS)
    for step in (save_rows, read_rows):
        few, many = (in_fresh_process(step, folder / str(count), "text", count) for count in counts)
        yield many[0] / few[0], f"{counts[0]:,} rows in {few[0]:.2f} s, {counts[1]:,} in {many[0]:.2f} s"
        yield many[1] / few[1], f"{few[1]:.0f} MB and {many[1]:.0f} MB"


def _repeating(name, count):
    return dataclasses.replace(make_workload(name, _POOL_SCALE), count=count)


def _warm_up(path, name):
    """Imports would weigh on the short run only, and so flatter the ratio."""
    snapshot.save(_repeating(name, 1).rows(), f"{path}-warm-up", mode="overwrite", progress=False)
    list(snapshot.load(f"{path}-warm-up"))


def save_rows(path, name, count):
    _warm_up(path, name)
    return seconds_for(snapshot.save, _repeating(name, count).rows(), path, progress=False), peak_megabytes()


def read_rows(path, name, count):
    _warm_up(path, name)
    return read_in_order(_repeating(name, count), lambda: snapshot.load(path)).seconds, peak_megabytes()


def save_with_workers(path, name, count):
    seconds = seconds_for(snapshot.save, range(count), path, map=_repeating(name, count).row, workers=2, progress=False)
    peak = max(peak_megabytes(), peak_megabytes_of_children())
    if not peak_megabytes_of_children():
        raise RuntimeError("the workers were not children of this process, so their memory is unknown")
    require(len(snapshot.load(path)) == count, "the workers saved the wrong number of rows")
    return seconds, peak
