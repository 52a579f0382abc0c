"""Read to the end or to a time limit, and fail unless the right rows came back.

Every id is checked, and all of one row in each batch: comparing every value would cost more than the fast tools do.
"""

import itertools
import math
import operator
import time
from typing import NamedTuple

import numpy as np


class WrongRowsError(Exception):
    pass


class Pass(NamedTuple):
    rows: int
    seconds: float

    @property
    def rate(self):
        return self.rows / self.seconds


def require(holds, problem):
    if not holds:
        raise WrongRowsError(problem)


def read_in_order(workload, open_rows, limit=math.inf):
    began, seen, cut = time.perf_counter(), 0, False
    rows, id_of = _not_restarting(open_rows()), operator.itemgetter("id")
    for first in rows:
        ids = [first["id"], *map(id_of, itertools.islice(rows, workload.batch_size - 1))]
        require(ids == list(range(seen, seen + len(ids))), "the rows are not in the order in which they were written")
        check_row(workload, first)
        seen += len(ids)
        if cut := time.perf_counter() - began > limit:
            break
    require(cut or seen == workload.count, f"{seen} rows came back, not {workload.count}")
    return Pass(seen, time.perf_counter() - began)


def read_shuffled(workload, open_batches, limit=math.inf):
    began, batches, cut = time.perf_counter(), [], False
    for batch in open_batches():
        batches.append(np.array(batch["id"]))  # a copy, so that the tool's buffer is not kept alive
        check_batch(workload, batch)
        if cut := time.perf_counter() - began > limit:
            break
    seconds = time.perf_counter() - began
    ids = np.concatenate(batches)
    require(all(len(batch) == workload.batch_size for batch in batches[:-1]), "a batch has the wrong size")
    require(len(np.unique(ids)) == len(ids) and 0 <= ids.min() <= ids.max() < workload.count, "wrong or repeated ids")
    require(cut or len(ids) == workload.count, f"{len(ids)} rows came back, not {workload.count}")
    require(np.mean(np.diff(ids) == 1) < 0.5, "the rows are not shuffled")
    return Pass(len(ids), seconds)


def check_batch(workload, batch):
    require(len(batch["id"]) == len(batch["label"]) == len(batch["x"]), "a batch's columns differ in length")
    check_row(workload, {name: column[-1] for name, column in batch.items()})


def check_row(workload, row):
    require(_same(row, workload.row(int(row["id"]))), "a row differs from the one that was written")


def _same(got, written):
    """A tool may give text as bytes, and a list as an array."""
    if isinstance(written, dict):
        return got.keys() == written.keys() and all(_same(got[key], value) for key, value in written.items())
    if isinstance(written, list) and isinstance(written[0], dict):
        return len(got) == len(written) and all(map(_same, got, written))
    if isinstance(written, np.ndarray) or isinstance(got, np.ndarray):
        return np.array_equal(got, written)
    return got == (written.encode() if isinstance(written, str) and isinstance(got, bytes) else written)


def _not_restarting(rows):
    """LitData's iterator starts again whenever `iter` is called on it."""
    return itertools.chain(rows)
