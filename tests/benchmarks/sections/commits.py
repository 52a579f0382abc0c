"""Whether a commit costs more as the manifest grows."""

import statistics

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, seconds_for, syncing_only_at_the_end

EARLY, LATE, NEIGHBOURS = 10, 10_000, 7


@measures(Target("The 10,000th commit against the 10th", "at most", 2))
def late_against_early(run, folder):
    late = run.scaled(LATE, 4 * EARLY)
    first, last = in_fresh_process(time_commits, folder / "data", late)
    yield last / first, f"{first * 1e3:.2f} ms, and {last * 1e3:.2f} ms at commit {late:,}"


def time_commits(path, late):
    """The median times of the commits around the early one and around the late one."""
    rows = range(1, late + NEIGHBOURS + 1)
    around = 2 * NEIGHBOURS + 1
    with snapshot.Writer(path) as writer:

        def commit(row):
            writer.write(row)
            writer.flush()

        def median_of_the_last(some):
            return statistics.median([seconds_for(commit, row) for row in some][-around:])

        first = median_of_the_last(rows[: EARLY + NEIGHBOURS])
        with syncing_only_at_the_end():
            for row in rows[EARLY + NEIGHBOURS : -around]:
                commit(row)
        last = median_of_the_last(rows[-around:])
    require(snapshot.status(path).chunks == len(rows), "a flush did not make one commit")
    require(list(snapshot.load(path)) == list(rows), "the committed rows are wrong")
    return first, last
