"""This checkout beside the last release, cell by cell."""

from statistics import median

from tests.benchmarks.cells import FIGURES, measure_here
from tests.benchmarks.last_release import checkout, import_from
from tests.benchmarks.processes import ROOT, in_fresh_process
from tests.benchmarks.run import RUNS, Target, measures, progress
from tests.benchmarks.tools import OURS

_RATES = ("write", "rows", "shuffled")
_WORKLOADS = ("text", "tokens", "blobs", "nested")  # those that the release was measured on


@measures(
    *(Target(f"{FIGURES[rate]}, against the last release: the worst of 8 cells", "at least", 0.9) for rate in _RATES),
    runs=1,
)
def every_cell(run, folder):
    ratios = {}
    with checkout(run) as release:
        for workload in _WORKLOADS:
            for tool in OURS:
                name = workload + " raw" * (tool is not OURS[0])
                with progress(f"{tool.name} on {workload}, beside the release"):
                    turns = [[_figures(run, code, tool, workload) for code in (ROOT, release)] for _ in range(RUNS)]
                ratios[name] = {rate: median(ours[rate] / theirs[rate] for ours, theirs in turns) for rate in _RATES}
    for rate in _RATES:
        detail = ", ".join(f"{name} {each[rate]:.2f}" for name, each in ratios.items())
        yield min(each[rate] for each in ratios.values()), detail


def _figures(run, code, tool, workload):
    with run.folder() as folder:
        return in_fresh_process(measure_with, code, tool.name, workload, run.scale, folder)


def measure_with(code, *arguments):
    import_from(code)
    cell = measure_here(*arguments)
    if cell["failures"]:
        raise RuntimeError(cell["failures"])
    return cell["figures"]
