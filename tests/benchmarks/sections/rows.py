"""Python rows, written and read in order, against Parquet with zstd. Parquet is given the schema, and does not sync."""

import functools
import itertools
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, medians_in_turn, seconds_for
from tests.benchmarks.tools.base import groups_of
from tests.benchmarks.tools.parquet import Parquet
from tests.benchmarks.workloads import make_workload

FLOATS = 20


@measures(
    *(
        Target(f"Writing {name} rows from {source}, against Parquet", "at least", 1)
        for name in ("text", "nested")
        for source in ("a list", "a generator")
    ),
    runs=1,
)
def writing(run, folder):
    for name in ("text", "nested"):
        yield from map(_ratio, in_fresh_process(write_times, name, run.scale, folder))


@measures(Target("Reading nested rows with 20 float columns in order, against Parquet", "at least", 1), runs=1)
def reading(run, folder):
    yield _ratio(in_fresh_process(read_times, run.scale, folder))


def _ratio(times):
    ours, theirs = times
    return theirs / ours, f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"


def write_times(name, scale, folder):
    workload, numbers = make_workload(name, scale), itertools.count()
    rows, parquet = list(workload.rows()), Parquet(workload)

    def ours(source):
        os.sync()  # or its syncs would also wait for Parquet's last file
        seconds = seconds_for(snapshot.save, source(), path := f"{folder}/{name}{next(numbers)}", progress=False)
        require((len(ds := snapshot.load(path)), ds[-1]) == (len(rows), rows[-1]), "the rows came back changed")
        return seconds

    def theirs(source):
        with pq.ParquetWriter(f"{folder}/{name}{next(numbers)}", parquet.schema, compression="zstd") as writer:
            for group in groups_of(iter(source()), parquet.rows_in_a_write):
                writer.write_batch(pa.RecordBatch.from_pylist(group, parquet.schema))

    return [
        medians_in_turn(functools.partial(ours, source), functools.partial(seconds_for, theirs, source))
        for source in (lambda: rows, workload.rows)
    ]


def read_times(scale, folder):
    workload = make_workload("nested", scale)
    names, floats = [f"f{n}" for n in range(FLOATS)], np.random.default_rng(0).random((workload.count, FLOATS)).tolist()
    rows = [row | dict(zip(names, more, strict=True)) for row, more in zip(workload.rows(), floats, strict=True)]
    snapshot.save(rows, f"{folder}/ours", progress=False)
    schema = pa.schema([*Parquet(workload).schema, *((name, pa.float64()) for name in names)])
    pq.write_table(pa.Table.from_pylist(rows, schema), f"{folder}/theirs", compression="zstd")

    def theirs():
        batches = pq.ParquetFile(f"{folder}/theirs", memory_map=True).iter_batches(4 * workload.batch_size)
        return itertools.chain.from_iterable(batch.to_pylist() for batch in batches)

    def read(open_rows):
        *_, (count, last) = itertools.islice(enumerate(open_rows(), 1), len(rows) - 1, None)
        require((count, last) == (len(rows), rows[-1]), "the rows came back changed")

    readers = functools.partial(snapshot.load, f"{folder}/ours"), theirs
    return medians_in_turn(*(functools.partial(seconds_for, read, each) for each in readers))
