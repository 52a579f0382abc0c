"""What it costs to find that nothing has changed."""

import os
import time

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.run import Target, measures, medians_in_turn

FILES = 10_000


@measures(
    Target("A cache hit over 10,000 files, against listing them with their sizes and dates", "at most", 3), runs=1
)
def hit_against_listing(run, folder):
    inputs, count = folder / "inputs", run.scaled(FILES)
    inputs.mkdir()
    for number in range(count):
        (inputs / f"{number:05}.jsonl").write_text(f'{{"id": {number}}}\n')

    def save():
        status = snapshot.save(inputs, folder / "snapshot", map=lambda row: row["id"], mode="cache")
        require((status.version, status.rows) == (1, count), "the save was not a hit")

    def listing():
        with os.scandir(inputs) as entries:
            return sorted((entry.name, entry.stat()) for entry in entries)

    save()
    hit, listed = medians_in_turn(lambda: _seconds(save), lambda: _seconds(listing))
    yield hit / listed, f"{hit * 1e3:.0f} ms against {listed * 1e3:.0f} ms"


def _seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began
