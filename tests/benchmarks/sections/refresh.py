"""A derived cache after rows were appended to its source, against saving it whole."""

import time

import numpy as np

import snapshot
from tests.benchmarks.run import Target, measures, seconds_for

ROWS, SECONDS_A_ROW = 1_000_000, 100e-6


def slow(row):
    end = time.process_time() + SECONDS_A_ROW
    while time.process_time() < end:
        pass
    return {"id": row["id"], "words": len(row["text"].split())}


def posts(start, stop):
    return {"id": np.arange(start, stop), "text": [f"the text of row {n}" for n in range(start, stop)]}


@measures(Target("A refresh after 1% of a million rows were appended, against the full save", "at most", 0.03), runs=1)
def after_an_append(run, folder):
    count, raw, words = run.scaled(ROWS, 1000), folder / "raw", folder / "words"

    def refresh():
        snapshot.save(snapshot.load(raw), words, map=slow, mode="cache")

    snapshot.save(posts(0, count), raw)
    whole = seconds_for(refresh)
    snapshot.save(posts(count, grown := count + count // 100), raw, mode="append")
    some = seconds_for(refresh)
    assert snapshot.versions(words)[-1].mode == "refresh"
    assert np.array_equal(snapshot.load(words)["id"], np.arange(grown))
    yield some / whole, f"{some:.2f} s against {whole:.1f} s"
