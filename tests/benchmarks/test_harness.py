"""The benchmark's own logic. Nothing here depends on how fast anything is."""

import json

import pytest

from tests.benchmarks.__main__ import main
from tests.benchmarks.cells import Cell
from tests.benchmarks.checked_reads import WrongRowsError, read_in_order, read_shuffled
from tests.benchmarks.ratios import judge_cells
from tests.benchmarks.run import Run, Target, measures
from tests.benchmarks.tables import peers_table
from tests.benchmarks.tools.base import batch_of, groups_of
from tests.benchmarks.workloads import Workload

WORKLOAD = Workload("text", count=12, batch_size=4, values=list("abcdefghijkl"))
ROWS = list(WORKLOAD.rows())


def test_a_tiny_run_reports_ratios_of_its_own_figures(tmp_path, capsys):
    results, scratch = tmp_path / "results.json", tmp_path / "scratch"
    scratch.mkdir()
    options = ["--tools", "snapshot,parquet", "--scale", "0.002", f"--json={results}", f"--scratch={scratch}"]
    for workload in ("text", "nested"):
        assert main(["peers", "--workloads", workload, *options]) == 0
    capsys.readouterr()
    assert main(["--show", "--rates", f"--json={results}"]) == 0

    saved, printed = json.loads(results.read_text()), capsys.readouterr().out
    figures = {(cell["tool"], cell["workload"]): cell["figures"] for cell in saved["cells"]}
    outcomes = {outcome["target"]["what"]: outcome for outcome in saved["outcomes"]["peers"]}
    ratio = figures["snapshot", "text"]["rows"] / figures["parquet", "text"]["rows"]
    outcome = outcomes["Rows in order, text, against Parquet"]
    assert (outcome["value"], outcome["verdict"]) == (ratio, "met" if ratio >= 1.2 else "missed")
    assert "shuffled" in figures["snapshot", "nested"] and "shuffled" not in figures["parquet", "nested"]
    assert not any(what.startswith("Shuffled") or "tf.data" in what for what in outcomes)
    assert "| Tool | text | nested |" in printed and all(f"| {what} |" in printed for what in outcomes)
    assert not list(scratch.iterdir())
    with pytest.raises(SystemExit):
        main(["peers", *options, "--scale", "0.001"])
    assert "name another file" in capsys.readouterr().err


def test_each_target_gets_the_median_of_three_runs(tmp_path):
    figures = iter([(9, "high"), (1, "low"), (2, "middle")])

    @measures(Target("only", "under", 3))
    def measure(run, folder):
        yield next(figures)

    (outcome,) = measure(Run(1, [], [], tmp_path, tmp_path))
    assert (outcome.value, outcome.verdict, outcome.detail) == (2, "met", "middle")


def _tokens(tool, **figures):
    return Cell(tool, "gpt2", figures, payload_bytes=100)


def _blobs(tool, failures=(), **figures):
    return Cell(tool, "blobs", figures, dict(failures), payload_bytes=100)


def _judged(*cells):
    return {outcome.target.what: (outcome.value, outcome.verdict) for outcome in judge_cells(cells)}


def test_ratios_are_to_the_best_peer_that_qualifies():
    judged = _judged(
        _tokens("snapshot", rows=20, shuffled=12, size=60),
        _tokens("snapshot-raw", rows=90, shuffled=50, size=100),
        *(_blobs(tool, shuffled=rate, size=100) for tool, rate in [("snapshot", 9), ("lance", 10), ("grain", 5)]),
        _tokens("lance", rows=80, shuffled=10, size=100),
        _tokens("grain", rows=10, shuffled=5, size=55),
        _tokens("parquet", rows=8, size=50),
    )
    assert judged["Rows in order, GPT-2 tokens, against the best peer that compresses"] == (2, "met")
    assert judged["Shuffled batches, blobs, against the best peer"] == (0.9, "missed")


def test_a_peer_that_failed_is_not_taken_as_beaten():
    broken = _blobs("lance", {"shuffled": "it crashed"}, write=9, size=100)
    cells = _blobs("snapshot", shuffled=99, size=50), _blobs("grain", shuffled=1, size=50), broken
    assert _judged(*cells)["Shuffled batches, blobs, against the best peer"] == (None, "failed")
    assert "Lance failed on blobs: it crashed" in peers_table(cells)


def test_a_failing_measurement_keeps_what_it_had_measured(tmp_path):
    @measures(Target("first", "under", 1), Target("second", "under", 1))
    def measure(run, folder):
        yield 1, ""
        raise OSError("no room")

    outcomes = measure(Run(1, [], [], tmp_path, tmp_path))
    assert [(outcome.verdict, outcome.detail) for outcome in outcomes] == [("missed", ""), ("failed", "no room")]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows[:-1],
        lambda rows: [*rows[:-1], rows[0]],
        lambda rows: [row | {"x": "?"} for row in rows],
        lambda rows: rows[::-1],
    ],
    ids=["lost", "repeated", "changed", "misordered"],
)
def test_wrong_rows_fail_a_read(spoil):
    def batches(rows):
        return map(batch_of, groups_of(rows, WORKLOAD.batch_size))

    assert read_in_order(WORKLOAD, lambda: ROWS).rows == read_shuffled(WORKLOAD, lambda: batches(ROWS[::-1])).rows == 12
    with pytest.raises(WrongRowsError):
        read_in_order(WORKLOAD, lambda: spoil(ROWS))
    with pytest.raises(WrongRowsError):
        read_shuffled(WORKLOAD, lambda: batches(spoil(ROWS[::-1])))


def test_a_read_past_its_time_counts_only_the_rows_seen():
    assert read_in_order(WORKLOAD, lambda: ROWS, limit=0).rows == WORKLOAD.batch_size
