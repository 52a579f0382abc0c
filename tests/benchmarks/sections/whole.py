"""What `pack(mode="whole")` pads, and how long it takes to plan, over a made-up manifest of real tokens."""

import shutil

import pyarrow as pa

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.made_up import repeat_documents
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, medians_in_turn, seconds_for
from tests.benchmarks.tools.packers import LENGTH

DOCUMENTS = 1_000_000


@measures(
    Target('`mode="whole"` at 2,048, on web-like lengths: padding', "under", 1, "%"),
    Target("The same: time to plan a million documents, against one plain read of them", "at most", 1),
    runs=1,
)
def million_documents(run, folder):
    padding, count, plan, read = in_fresh_process(plan_and_read, folder / "data", run.scale, run.scaled(DOCUMENTS))
    yield 100 * padding, f"{count:,} documents"
    yield plan / read, f"{plan:.2f} s and {read:.2f} s"


def plan_and_read(path, scale, least):
    repeat_documents(path, scale, rows=least)
    count = len(snapshot.load(path))

    def plan():
        shutil.rmtree(f"{path}/kept", ignore_errors=True)  # or it would find its last plan
        return snapshot.load(path).pack(LENGTH, "x", mode="whole").stats

    def read():
        require(sum(map(len, pa.RecordBatchReader.from_stream(snapshot.load(path)))) == count, "the read lost rows")

    stats = plan()
    require(stats.documents == count, "the plan lost documents")
    times = medians_in_turn(lambda: seconds_for(plan), lambda: seconds_for(read))
    return stats.padding / (stats.padding + stats.tokens), count, *times
