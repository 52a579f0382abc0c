"""Mending some neighbouring rows of many, against Lance. Neither has an index of the key.

Lance's process imports this module too, so it imports nothing of snapshot at the top.
"""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, median_of, seconds_for
from tests.benchmarks.tools import TOOLS
from tests.benchmarks.venvs import python_for

ROWS, MENDED = 10_000_000, 1000


@measures(Target("Upserting 1,000 neighbouring rows of 10 million, against Lance's time", "at most", 1), runs=1)
def against_lance(run, folder):
    count = run.scaled(ROWS, 10 * MENDED)
    ours = in_fresh_process(with_snapshot, folder / "ours", count)
    theirs = in_fresh_process(with_lance, folder / "lance", count, python=python_for(TOOLS["lance"], run.venvs))
    yield ours / theirs, f"{ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ms"


def table(start, stop, label):
    ids = pa.array(np.arange(start, stop))
    text = pc.binary_join_element_wise("the text of row", ids.cast(pa.string()), " ")
    scores = np.random.default_rng(start).random(stop - start, np.float32)
    return pa.table({"id": ids, "text": text, "score": scores, "label": np.full(stop - start, label)})


def median_seconds(upsert, count):
    os.sync()
    starts = iter(range(count // 8, count, count // 4))

    def once():
        start = next(starts)
        return seconds_for(upsert, table(start, start + MENDED, 1))

    once()  # it loads what the call needs
    return median_of(once)


def with_snapshot(path, count):
    import snapshot

    snapshot.save(table(0, count, 0), path)
    seconds = median_seconds(lambda rows: snapshot.upsert(path, rows, "id"), count)
    assert (len(ds := snapshot.load(path)), np.asarray(ds["label"]).sum()) == (count, 4 * MENDED)
    return seconds


def with_lance(path, count):
    import lance

    def upsert(rows):
        lance.dataset(path).merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(rows)

    lance.write_dataset(table(0, count, 0), path)
    seconds = median_seconds(upsert, count)
    assert ((ds := lance.dataset(path)).count_rows(), ds.count_rows("label = 1")) == (count, 4 * MENDED)
    return seconds
