"""Opening a snapshot of a million chunks.

At full size those would be 64 TB, so the manifest's entries name the same few real chunks over and over.
"""

import sys
import time

import snapshot
from tests.benchmarks.checked_reads import check_batch, require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures
from tests.benchmarks.workloads import make_workload

CHUNKS = 1_000_000
SHUFFLE_BYTES = 256 << 20


@measures(
    Target("A million chunks: from `load` to the first shuffled batch", "under", 5, "s"),
    Target("A million chunks: peak memory, less `shuffle_bytes`", "under", 500, "MB"),
    Target("A million chunks: reads of the manifest", "under", 100, "reads"),
)
def million_chunks(run, folder):
    path = folder / "data"
    records = in_fresh_process(fabricate, path, run.scaled(CHUNKS, 100), run.scale)
    seconds, megabytes, reads = in_fresh_process(open_and_take_a_batch, path, run.scale)
    yield seconds, f"{snapshot.status(path).chunks:,} chunks in {records:,} records"
    yield megabytes - SHUFFLE_BYTES / 1e6, f"{megabytes:.0f} MB in all"
    yield reads, "listings included"


def fabricate(path, chunks, scale):
    return repeat_chunks(make_workload("tokens", scale), path, chunks)


def open_and_take_a_batch(path, scale):
    load, reads = snapshot.load, []

    def count_reads(event, arguments):
        if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(f"{path}/manifest"):
            reads.append(arguments[0])

    sys.addaudithook(count_reads)
    began = time.perf_counter()
    batches = iter(load(path).loader(64, shuffle=True, shuffle_bytes=SHUFFLE_BYTES))
    batch = next(batches)
    figures = time.perf_counter() - began, peak_megabytes(), len(reads)
    require(reads, "no read of the manifest was noticed")
    check_batch(make_workload("tokens", scale), batch)  # made only now, so that its memory is not counted
    return figures
