"""This checkout beside the last release, cell by cell. The release is taken from git."""

import pathlib
import subprocess
import sys

from tests.benchmarks.cells import FIGURES, measure_here
from tests.benchmarks.processes import ROOT, in_fresh_process
from tests.benchmarks.run import Target, progress, report_failure
from tests.benchmarks.tools import OURS

RELEASE = "8495d70"
ROUNDS = 2  # the sides take turns, and each counts by its best


def every_cell(run):
    return [each for workload in run.workloads for tool in OURS for each in _beside_the_release(run, tool, workload)]


def _beside_the_release(run, tool, workload):
    setting = tool.label.removeprefix("snapshot")
    targets = {
        figure: Target(f"{FIGURES[figure]}, {workload}{setting}, against the last release", "at least", 0.9)
        for figure in ("write", "rows", "shuffled")
    }
    try:
        with progress(f"{tool.name} on {workload}, beside the release"), run.folder() as release:
            archive = subprocess.run(["git", "archive", RELEASE, "snapshot"], cwd=ROOT, check=True, capture_output=True)
            subprocess.run(["tar", "-x"], input=archive.stdout, cwd=release, check=True)
            rounds = [[_figures(run, code, tool, workload) for code in (ROOT, release)] for _ in range(ROUNDS)]
    except Exception as error:
        reason = report_failure(error)
        return [target.failed(reason) for target in targets.values()]
    outcomes = []
    for figure, target in targets.items():
        ours, theirs = (max(each[figure] for each in side) for side in zip(*rounds, strict=True))
        outcomes.append(target.measured(ours / theirs, f"{ours:,.0f} and {theirs:,.0f} rows a second"))
    return outcomes


def _figures(run, code, tool, workload):
    with run.folder() as folder:
        return in_fresh_process(measure_with, code, tool.name, workload, run.scale, folder)


def measure_with(code, *arguments):
    sys.path.insert(0, code)
    import snapshot

    if not pathlib.Path(snapshot.__file__).is_relative_to(code):
        raise RuntimeError(f"{snapshot.__file__} was imported in place of the package in {code}")
    cell = measure_here(*arguments)
    if cell["failures"]:
        raise RuntimeError(cell["failures"])
    return cell["figures"]
