"""What a look at a snapshot costs, however large it or its values are."""

import json
import random
import subprocess
import sys
import time

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_chunks
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures, median_of, seconds_for, syncing_only_at_the_end
from tests.benchmarks.workloads import make_workload
from tests.support.loading import count_reads

CHUNKS_IN_A_TERABYTE, VIDEO_BYTES, VIDEOS = 18_000, 100_000_000, 5


@measures(
    Target("`snapshot info` of a terabyte, from the command's start", "under", 3, "s"),
    Target("The same: bytes read", "under", 100, "MB"),
    runs=1,
)
def info_of_a_terabyte(run, folder):
    path = folder / "data"
    repeat_chunks(make_workload("blobs", run.scale), path, run.scaled(CHUNKS_IN_A_TERABYTE, 100))
    command = [sys.executable, "-m", "snapshot_cli", "info", path, "--json"]
    figures = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    require(figures["columns"]["label"]["max"] > 0, "the labels were not read")
    seconds = median_of(seconds_for, subprocess.run, command, check=True, capture_output=True)
    yield seconds, f"{figures['bytes'] / 1e12:.2f} TB in {figures['rows']:,} rows"
    dataset = snapshot.load(path)
    reads = count_reads(dataset)
    dataset.describe()
    manifest = sum(file.stat().st_size for file in (path / "manifest").rglob("*.json"))
    yield (reads["bytes"] + manifest) / 1e6, f"{reads['requests']} reads of chunks, and counting the whole manifest"


@measures(Target("Showing rows of 100 MB values in a notebook: peak memory", "under", 200, "MB"), runs=1)
def rows_of_videos(run, folder):
    chance, size = random.Random(0), run.scaled(VIDEO_BYTES)
    with syncing_only_at_the_end():
        rows = ({"name": f"clip-{n}", "video": chance.randbytes(size)} for n in range(VIDEOS))
        snapshot.save(rows, folder / "data", progress=False)
    megabytes, seconds = in_fresh_process(show, folder / "data")
    yield megabytes, f"{seconds:.2f} s"


def show(path):
    began = time.perf_counter()
    require(f"clip-{VIDEOS - 1}" in snapshot.load(path)._repr_html_(), "the last row is not shown")
    return peak_megabytes(), time.perf_counter() - began
