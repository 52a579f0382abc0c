"""The first row of each of many short texts, against DuckDB on the same rows in Parquet."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process, peak_megabytes
from tests.benchmarks.run import Target, measures, medians_in_turn

ROWS = 10_000_000


@measures(
    Target("`unique` over 10 million short texts, against DuckDB's time", "at most", 2),
    Target("Its peak memory", "under", 1000, "MB"),
    runs=1,
)
def against_duckdb(run, folder):
    expected, peaks = in_fresh_process(write, folder, run.scaled(ROWS, 1000)), []

    def seconds_of(function):
        seconds, found = in_fresh_process(function, folder)
        require(found[:2] == expected, "it did not keep the first row of each text")
        peaks.extend(found[2:])
        return seconds

    ours, theirs = medians_in_turn(lambda: seconds_of(with_snapshot), lambda: seconds_of(with_duckdb))
    yield ours / theirs, f"{ours:.2f} s against {theirs:.2f} s; {expected[0]:,} distinct"
    yield max(peaks), ""


def write(folder, count):
    numbers = np.random.default_rng(0).integers(0, count, count)
    texts = pc.binary_join_element_wise("a short text, number", pa.array(numbers).cast(pa.string()), " ")
    table = pa.table({"id": np.arange(count), "text": texts})
    snapshot.save(table, f"{folder}/texts", progress=False)
    pq.write_table(table, f"{folder}/texts.parquet")
    firsts = np.unique(numbers, return_index=True)[1]
    return len(firsts), int(firsts.sum())


def with_snapshot(folder):
    snapshot.prune(f"{folder}/texts")  # or it would find its last answer
    began = time.perf_counter()
    count = len(view := snapshot.load(f"{folder}/texts").unique("text"))
    seconds = time.perf_counter() - began
    return seconds, (count, int(np.asarray(view["id"]).sum()), peak_megabytes())


def with_duckdb(folder):
    import duckdb

    began = time.perf_counter()
    query = "select count(*), sum(first) from (select min(id) as first from read_parquet(?) group by text)"
    found = duckdb.execute(query, [f"{folder}/texts.parquet"]).fetchone()
    return time.perf_counter() - began, found
