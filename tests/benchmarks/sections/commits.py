"""Whether a commit costs more as the manifest grows."""

import statistics

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, seconds_for

EARLY, LATE, NEIGHBOURS = 10, 10_000, 7


@measures(Target("The 10,000th commit against the 10th", "at most", 2))
def late_against_early(run, folder):
    late = run.scaled(LATE, 3 * EARLY)
    times = in_fresh_process(time_commits, folder / "data", late + NEIGHBOURS)
    first, last = (statistics.median(times[nth - 1 - NEIGHBOURS : nth + NEIGHBOURS]) for nth in (EARLY, late))
    detail = f"{first * 1e3:.2f} ms, and {last * 1e3:.2f} ms at commit {late:,}"
    yield last / first, f"{detail}; the slowest of all took {max(times) * 1e3:.0f} ms"


def time_commits(path, count):
    with snapshot.Writer(path) as writer:

        def commit(row):
            writer.write(row)
            writer.flush()

        times = [seconds_for(commit, row) for row in range(count)]
    require(snapshot.status(path).chunks >= count, "some flushes made no commit")
    require(list(snapshot.load(path)) == list(range(count)), "the committed rows are wrong")
    return times
