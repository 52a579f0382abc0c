"""Whether the cost follows the values, as the columns that hold them grow in number."""

import collections
import functools
import itertools

import numpy as np
import pyarrow as pa

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, bytes_under, measures, medians_in_turn, seconds_for

INTEGERS, SPARSE_ROWS, KEYS_IN_A_ROW = 2_500_000, 20_000, 3
FLOATS = 2_000_000


@measures(
    Target("2.5 million integers in 5,000 columns, against 500: time to save", "at most", 2),
    Target("The same: time to read", "at most", 2),
    Target("The same: size", "at most", 2),
)
def many_columns(run, folder):
    count = run.scaled(INTEGERS, 5000)
    wide, narrow = (in_fresh_process(dense, folder / str(width), width, count // width) for width in (5000, 500))
    for figure in ("save", "read", "size"):
        yield _ratio(wide, narrow, figure)


@measures(Target("Saving 2 million floats as Arrow in 4,000 columns, against 400", "at most", 3), runs=1)
def arrow_table(run, folder):
    wide, narrow = in_fresh_process(table_times, folder, run.scaled(FLOATS, 4000))
    yield wide / narrow, f"{wide * 1e3:.0f} and {narrow * 1e3:.0f} ms"


@measures(
    Target("Rows of 3 keys out of 1,000, against out of 2,000: time to save", "at most", 2),
    Target("The same: size", "at most", 2),
)
def few_keys_of_many(run, folder):
    count = run.scaled(SPARSE_ROWS)
    as_columns, as_json = (in_fresh_process(sparse, folder / str(width), width, count) for width in (1000, 2000))
    for figure in ("save", "size"):
        yield _ratio(as_columns, as_json, figure)


def _ratio(first, second, figure):
    size, unit = (1e6, "MB") if figure == "size" else (1, "s")
    return first[figure] / second[figure], f"{first[figure] / size:.2f} and {second[figure] / size:.2f} {unit}"


def dense(path, width, count):
    names = [f"c{number}" for number in range(width)]
    values = np.random.default_rng(0).integers(1000, size=(count, width)).tolist()
    rows = [dict(zip(names, row, strict=True)) for row in values]
    return _save(path, rows) | {"read": seconds_for(lambda: collections.deque(snapshot.load(path), 0))}


def table_times(folder, count):
    random, numbers = np.random.default_rng(0), itertools.count()

    def save(table):
        seconds = seconds_for(snapshot.save, table, path := f"{folder}/{next(numbers)}", progress=False)
        require(snapshot.load(path).to_arrow().equals(table), "the rows came back changed")
        return seconds

    tables = (pa.table({f"c{n}": random.random(count // width) for n in range(width)}) for width in (4000, 400))
    return medians_in_turn(*(functools.partial(save, table) for table in tables))


def sparse(path, width, count):
    keys = np.random.default_rng(0).integers(width, size=(count, KEYS_IN_A_ROW)).tolist()
    return _save(path, [{f"k{key}": number for key in row} for number, row in enumerate(keys)])


def _save(path, rows):
    snapshot.save([{"warm": 0}], f"{path}-warm-up", progress=False)
    list(snapshot.load(f"{path}-warm-up"))
    seconds = seconds_for(snapshot.save, iter(rows), path, progress=False)
    dataset = snapshot.load(path)
    last = {key: value for key, value in dataset[-1].items() if value is not None}
    require(len(dataset) == len(rows) and last == rows[-1], "the rows came back changed")
    return {"save": seconds, "size": bytes_under(path)}
