"""A run's results as Markdown."""

import contextlib
import math
import os
import pathlib
import platform

from tests.benchmarks.cells import FIGURES, SECONDS_ALLOWED
from tests.benchmarks.tools import TOOLS


def number(value):
    """Three significant digits, but never an exponent."""
    places = 2 - math.floor(math.log10(abs(value))) if value and not isinstance(value, int) else 0
    return f"{value:,.{max(places, 0)}f}"


def describe_machine():
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = pathlib.Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    software = f"{platform.system()}, Python {platform.python_version()}"
    return f"{os.cpu_count()} cores of {processor}, {memory:.0f} GiB, {software}"


def peers_table(cells):
    workloads = list(dict.fromkeys(cell.workload for cell in cells))
    lines = []
    for tool in dict.fromkeys(cell.tool for cell in cells):
        own = {cell.workload: cell for cell in cells if cell.tool == tool}
        version = next((f" ({cell.version})" for cell in own.values() if cell.version), "")
        lines.append([TOOLS[tool].label + version, *(_cell(own[name]) if name in own else "" for name in workloads)])
    legend = "Thousands of rows a second: write / rows in order / shuffled batches (MB on disk). A dash: not offered."
    if any(cell.cut_short for cell in cells):
        legend += f" A star: the rate of the first {SECONDS_ALLOWED} s."
    failures = [
        f"- {TOOLS[cell.tool].label} failed on {cell.workload}: {reason}"
        for cell in cells
        for reason in dict.fromkeys(cell.failures.values())
    ]
    return "\n\n".join(filter(None, [legend, _table(["Tool", *workloads], lines), "\n".join(failures)]))


def _cell(cell):
    write, rows, shuffled, size = (_figure(cell, name) for name in FIGURES)
    return f"{write} / {rows} / {shuffled} ({size})"


def _figure(cell, name):
    if name not in cell.figures:
        return "failed" if name in cell.failures else "-"
    return number(cell.figures[name] / (1e6 if name == "size" else 1e3)) + "\\*" * (name in cell.cut_short)


def targets_table(sections):
    """Of the outcomes under each section's name."""
    lines = []
    for name, outcomes in sections.items():
        lines += [[f"**`{name}`**", "", "", ""], *map(_line, outcomes)]
    return _table(["Measurement", "Target", "Measured", "Notes"], lines)


def _line(outcome):
    target = outcome.target
    measured = "" if outcome.value is None else number(outcome.value)
    if outcome.verdict != "met":
        measured = f"{measured} **{outcome.verdict}**".strip()
    return [target.what, f"{target.relation} {target.limit:g} {target.unit}", measured, outcome.detail]


def _table(header, lines):
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(text.replace("|", "\\|") for text in row) + " |" for row in rows)
