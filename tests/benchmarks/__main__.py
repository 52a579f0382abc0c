"""Measure snapshot beside its peers and against its targets. Tables go to stdout. See docs/performance.md."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from tests.benchmarks import venvs
from tests.benchmarks.cells import measure_cells
from tests.benchmarks.chart import chart
from tests.benchmarks.ratios import judge_cells
from tests.benchmarks.run import Run
from tests.benchmarks.sections import (
    commits,
    latency,
    manifest,
    memory,
    planning,
    queue,
    ranks,
    release,
    s3,
    views,
    workers,
)
from tests.benchmarks.tables import describe_machine, peers_table, targets_table
from tests.benchmarks.tools import TOOLS
from tests.benchmarks.workloads import WORKLOADS

MEASUREMENTS = {
    "s3": [s3.shuffled_tokens, s3.shuffled_blobs],
    "latency": [latency.smallest_save, latency.first_row, latency.row_to_reader, latency.start_up],
    "workers": [workers.two_against_one],
    "memory": [memory.large_snapshot],
    "growth": [memory.ten_times_the_rows],
    "commits": [commits.late_against_early],
    "manifest": [manifest.million_chunks],
    "planning": [planning.million_files],
    "views": [views.filter_against_scan, views.billion_rows, views.joined_against_plain, views.stock_data_loader],
    "ranks": [ranks.many_ranks],
    "release": [release.every_cell],
    "queue": [queue.between_processes, queue.three_passes],
}
SECTIONS = ["peers", *MEASUREMENTS]


def _some_of(known):
    def parse(text):
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(known)}")
        return [name for name in known if name in text.split(",")]

    return parse


def _absolute(text):
    return Path(text).absolute()


def _parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", type=_some_of(SECTIONS), help=f"all by default: {' '.join(SECTIONS)}")
    add("--tools", type=_some_of(TOOLS), default=list(TOOLS), help=f"for peers: {','.join(TOOLS)}")
    add("--workloads", type=_some_of(WORKLOADS), default=list(WORKLOADS), help=f"for peers: {','.join(WORKLOADS)}")
    add("--scale", type=float, default=1.0, help="multiplies every size; the targets are meant for 1")
    add("--json", type=Path, metavar="FILE", help="also write every figure here")
    add("--chart", type=Path, metavar="FILE", help="also write the peers' rates here, as SVG")
    add("--venvs", type=_absolute, default=venvs.DEFAULT_FOLDER, metavar="FOLDER", help="default: %(default)s")
    add("--scratch", type=_absolute, metavar="FOLDER", help="on the disk to measure; default: the temporary folder")
    options = parser.parse_args(arguments)
    options.sections = [name for names in options.sections for name in names] or SECTIONS
    if not options.scale > 0:
        parser.error("--scale must be more than 0")
    if options.chart and "peers" not in options.sections:
        parser.error("--chart needs the peers section")
    return options


def main(arguments=None):
    """Returns 1 if a measurement failed. A missed target is a result, not a failure."""
    options = _parse(arguments)
    run = Run(options.scale, options.tools, options.workloads, options.venvs, options.scratch)
    machine, cells = describe_machine(), []
    print(f"Measured on {machine}, at scale {run.scale:g}.\n")
    if "peers" in options.sections:
        cells = measure_cells(run)
        print(peers_table(cells) + "\n", flush=True)
    outcomes = judge_cells(cells)
    outcomes += [each for name in options.sections for measure in MEASUREMENTS.get(name, ()) for each in measure(run)]
    print(targets_table(outcomes))
    if options.json:
        results = {"machine": machine, "scale": run.scale, "cells": cells, "outcomes": outcomes}
        options.json.write_text(json.dumps(results, default=dataclasses.asdict, indent=1) + "\n")
    if options.chart:
        options.chart.write_text(chart(cells))
    return int(any(cell.failures for cell in cells) or any(each.verdict == "failed" for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
