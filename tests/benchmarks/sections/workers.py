"""Two workers against one on a map that only computes."""

import multiprocessing

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, seconds_for

ITEMS, STEPS = 1500, 200_000  # about 10 ms an item


@measures(Target("Two workers against one, on a CPU-bound `map`", "at least", 1.8))
def two_against_one(run, folder):
    items = run.scaled(ITEMS, 8)
    one, two = (in_fresh_process(time_save, folder / str(workers), items, workers) for workers in (1, 2))
    # Two cores may be threads of one, or shared with others, so show what they allow.
    plain_one, plain_two = (in_fresh_process(time_plain_processes, items // 4, count) for count in (1, 2))
    yield one / two, f"{one:.1f} s and {two:.1f} s; two plain processes gain {plain_one / plain_two:.2f} times"


def time_save(path, items, workers):
    seconds = seconds_for(snapshot.save, range(items), path, map=_work(), workers=workers, progress=False)
    expected = [item * STEPS * (STEPS - 1) // 2 for item in range(items)]
    require(list(snapshot.load(path)) == expected, "the mapped rows are wrong")
    return seconds


def time_plain_processes(items, count):
    with multiprocessing.get_context("fork").Pool(count) as pool:
        return seconds_for(pool.map, _do_work, range(items))


def _work():
    """A lambda travels by value, so the workers need not import the benchmarks."""
    return lambda item: sum(item * step for step in range(STEPS))


def _do_work(item):
    return _work()(item)
