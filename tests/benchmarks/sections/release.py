"""This checkout beside the last release, in each of the release's own cells."""

from tests.benchmarks.cells import FIGURES, measure_here
from tests.benchmarks.last_release import checkout, import_from
from tests.benchmarks.processes import ROOT, in_fresh_process
from tests.benchmarks.run import Target, measures

TOOLS, WORKLOADS = ("snapshot", "snapshot-raw"), ("text", "tokens", "blobs", "nested")
RATES = ("write", "rows", "shuffled")


@measures(*(Target(f"{FIGURES[rate]}, against the last release: the worst cell", "at least", 0.9) for rate in RATES))
def every_cell(run, _):
    with checkout(run) as release:
        cells = {
            f"{workload}{' uncompressed' * (tool != 'snapshot')}": [
                _rates(run, c, tool, workload) for c in (ROOT, release)
            ]
            for workload in WORKLOADS
            for tool in TOOLS
        }
    for rate in RATES:
        ratios = {name: ours[rate] / theirs[rate] for name, (ours, theirs) in cells.items()}
        yield min(ratios.values()), ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())


def _rates(run, code, tool, workload):
    with run.folder() as folder:
        return in_fresh_process(measure_with, code, tool, workload, run.scale, folder)


def measure_with(code, *arguments):
    import_from(code)
    cell = measure_here(*arguments)
    if cell["failures"]:
        raise RuntimeError(cell["failures"])
    return cell["figures"]
