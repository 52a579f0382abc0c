"""How long a user waits: for the smallest save, for a row being saved, and for the command to start."""

import functools
import multiprocessing
import statistics
import subprocess
import sys
import time
from pathlib import Path

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, seconds_for

COMMAND_RUNS, PATIENCE = 3, 30
EXTRAS = {"adlfs", "aiohttp", "dask", "distributed", "gcsfs", "google_crc32c", "PIL", "ray", "s3fs", "torch"}


@measures(Target("`distributed_save(range(1))`, then `load(wait=True)`", "under", 2, "s"))
def smallest_save(run, folder):
    yield in_fresh_process(time_smallest_save, folder / "data"), ""


def time_smallest_save(path):
    began = time.perf_counter()
    snapshot.distributed_save(range(1), path, "local")
    rows = list(snapshot.load(path, wait=True, timeout=PATIENCE))
    require(rows == [0], f"the rows were {rows}")
    return time.perf_counter() - began


@measures(
    Target("From the start of a slow save to the first row at a tailing reader", "under", 1, "s"),
    Target("The same with two workers", "under", 1, "s"),
)
def first_row(run, folder):
    for workers in (None, 2):
        # The save lasts longer than the target, so a row that comes only at its end is too late.
        first = in_fresh_process(tail_a_slow_save, folder / str(workers), 24, 0.1, {"workers": workers})[0]
        yield first["read"] - first["began"], ""


@measures(Target("From a row being made to a tailing reader, with `flush_interval=0.05`", "at most", 0.15, "s"))
def row_to_reader(run, folder):
    rows = in_fresh_process(tail_a_slow_save, folder / "data", run.scaled(100, 30), 0.01, {"flush_interval": 0.05})
    delays = [row["read"] - row["made"] for row in rows]
    yield statistics.median(delays), f"median of {len(delays)} rows; the longest took {max(delays):.2f} s"


def tail_a_slow_save(path, count, pause, options):
    """The rows, each with the times at which the save began, the row was made and the row was read."""
    load = snapshot.load  # the reader is ready before the saver's process starts
    saver = multiprocessing.get_context("spawn").Process(target=_save_slowly, args=(path, count, pause, options))
    saver.start()
    rows = [row | {"read": time.time()} for row in load(path, wait=True, timeout=PATIENCE)]
    saver.join()
    require([row["id"] for row in rows] == list(range(count)), "the tailing reader got the wrong rows")
    return rows


def _save_slowly(path, count, pause, options):
    began = time.time()

    def make_row(number):
        time.sleep(pause)
        return {"id": number, "began": began, "made": time.time()}

    snapshot.save(range(count), path, map=make_row, progress=False, **options)


@measures(
    Target("Extras that `import snapshot` loads", "at most", 0, "modules"),
    Target("`snapshot --help`, beyond a bare interpreter", "under", 0.15, "s"),
)
def start_up(run, folder):
    output_of = functools.partial(subprocess.check_output, cwd=folder, text=True)
    loaded = EXTRAS & set(output_of([sys.executable, "-c", "import snapshot, sys; print(*sys.modules)"]).split())
    yield len(loaded), ", ".join(sorted(loaded))

    commands = [Path(sys.executable).with_name("snapshot"), "--help"], [sys.executable, "-c", "pass"]
    require("save" in output_of(commands[0]), "the help does not list the commands")
    times = [[seconds_for(output_of, command) for command in commands] for _ in range(COMMAND_RUNS)]
    ours, bare = map(statistics.median, zip(*times, strict=True))
    yield ours - bare, f"{ours:.3f} s and {bare:.3f} s"
