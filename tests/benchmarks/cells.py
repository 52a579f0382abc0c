"""The figures of one tool on one workload, and the work that the tool's process does to get them."""

import importlib.metadata
import shutil
import tempfile
from dataclasses import dataclass, field

from tests.benchmarks.checked_reads import Pass, read_in_order, read_shuffled
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import RUNS, bytes_under, progress, report_failure, seconds_for
from tests.benchmarks.tools import TOOLS
from tests.benchmarks.venvs import python_for
from tests.benchmarks.workloads import make_workload

SECONDS_ALLOWED = 1.0  # a read stops here

FIGURES = {"write": "Write", "rows": "Rows in order", "shuffled": "Shuffled batches", "size": "Size on disk"}


@dataclass
class Cell:
    """A figure that is in neither `figures` nor `failures` is of something that the tool cannot do."""

    tool: str
    workload: str
    figures: dict = field(default_factory=dict)  # rows a second; the size is in bytes
    failures: dict = field(default_factory=dict)
    cut_short: list = field(default_factory=list)
    payload_bytes: int | None = None
    version: str | None = None


def measure_cells(run):
    """One workload at a time, so that the figures that get compared are taken close together."""
    pairs = [(tool, name) for name in run.workloads for tool in run.tools if name in TOOLS[tool].workloads]
    return [_cell(run, *pair) for pair in pairs]


def _cell(run, tool, workload):
    with progress(f"{tool} on {workload}"), run.folder() as folder:
        try:
            python = python_for(TOOLS[tool], run.venvs)
            return Cell(**in_fresh_process(measure_here, tool, workload, run.scale, folder, python=python))
        except Exception as error:
            return Cell(tool, workload, failures=dict.fromkeys(FIGURES, report_failure(error)))


def measure_here(tool_name, workload_name, scale, folder):
    tool, workload = TOOLS[tool_name], make_workload(workload_name, scale)
    adapter, path = tool.adapter_for(workload), None
    cell = Cell(tool_name, workload_name, payload_bytes=workload.payload_bytes())
    cell.version = tool.distribution and importlib.metadata.version(tool.distribution)

    def write():
        nonlocal path
        if path:
            shutil.rmtree(path)
        path = tempfile.mkdtemp(dir=folder)  # a new name, since some tools cache by path
        return Pass(workload.count, seconds_for(adapter.write, path))

    cell.figures["write"] = median_pass(write).rate
    cell.figures["size"] = bytes_under(path)

    def record(figure, read, opener):
        try:
            median = median_pass(lambda: read(workload, lambda: opener(path), SECONDS_ALLOWED))
        except Exception as error:
            cell.failures[figure] = report_failure(error)
        else:
            cell.figures[figure] = median.rate
            cell.cut_short += [figure] if median.rows < workload.count else []

    if adapter.rows:
        record("rows", read_in_order, adapter.rows)
    if adapter.shuffled:
        record("shuffled", read_shuffled, adapter.shuffled)
    return vars(cell)


def median_pass(one_pass):
    return sorted((one_pass() for _ in range(RUNS)), key=lambda each: each.rate)[RUNS // 2]
