"""Measure snapshot beside its peers and against its targets. The table goes to stdout. See docs/performance.md."""

import argparse
import sys
from pathlib import Path

from tests.benchmarks import venvs
from tests.benchmarks.cells import measure_cells
from tests.benchmarks.ratios import judge_cells
from tests.benchmarks.results import Results
from tests.benchmarks.run import Run
from tests.benchmarks.sections import (
    caching,
    columns,
    commits,
    images,
    kept,
    latency,
    looking,
    manifest,
    memory,
    mixing,
    moving,
    packing,
    planning,
    queue,
    ranks,
    refresh,
    rows,
    s3,
    scale,
    service,
    sizes,
    stages,
    stalls,
    tokenizing,
    trainer,
    unique,
    upkeep,
    upsert,
    views,
    whole,
    wide,
    workers,
)
from tests.benchmarks.tables import describe_machine, peers_table, targets_table
from tests.benchmarks.tools import TOOLS, USUAL_TOOLS
from tests.benchmarks.workloads import USUAL_WORKLOADS, WORKLOADS

MEASUREMENTS = {
    "sizes": [sizes.real_tokens],
    "columns": [columns.labels_from_s3, columns.one_of_a_hundred, columns.blobs_against_checksum],
    "wide": [wide.many_columns, wide.arrow_table, wide.few_keys_of_many],
    "rows": [rows.writing, rows.reading],
    "tokenize": [tokenizing.against_peers],
    "packing": [packing.mixture],
    "whole": [whole.million_documents],
    "stages": [stages.by_length, stages.locating, stages.excluding],
    "mixing": [mixing.hundred_sources, mixing.small_chunks, mixing.bytes_over_ranks],
    "views": [views.filter_against_scan, views.billion_rows, views.joined_against_plain, views.stock_data_loader],
    "ranks": [ranks.many_ranks],
    "scale": [scale.first_batch, scale.first_mixed_batch, scale.fewer_ranks, scale.counts_and_state],
    "latency": [latency.smallest_save, latency.first_row, latency.row_to_reader, latency.start_up],
    "upkeep": [upkeep.one_deleted_row, upkeep.manifest_of_a_delete, upkeep.compacted_against_fresh],
    "unique": [unique.against_duckdb],
    "kept": [kept.next_start],
    "upsert": [upsert.against_lance],
    "refresh": [refresh.after_an_append],
    "looking": [looking.info_of_a_terabyte, looking.rows_of_videos],
    "moving": [moving.copy_against_fsspec],
    "caching": [caching.hit_against_listing],
    "s3": [s3.shuffled_blobs, s3.packed_tokens],
    "images": [images.decode_and_crop],
    "stalls": [stalls.edge_of_a_window],
    "workers": [workers.two_against_one],
    "service": [service.async_map_against_gather],
    "memory": [memory.large_snapshot],
    "growth": [memory.ten_times_the_rows],
    "commits": [commits.late_against_early],
    "manifest": [manifest.million_chunks],
    "planning": [planning.million_files],
    "queue": [queue.between_processes, queue.three_passes],
    "trainer": [trainer.loading, trainer.resuming],
}
SECTIONS = ["peers", *MEASUREMENTS]
ON_REQUEST = [
    "refresh",
    "kept",
    "moving",
    "workers",
    "service",
    "memory",
    "growth",
    "commits",
    "manifest",
    "planning",
    "queue",
]
USUAL_SECTIONS = [name for name in SECTIONS if name not in ON_REQUEST]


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
    usual, others = " ".join(USUAL_SECTIONS), " ".join(ON_REQUEST)
    add("sections", nargs="*", type=_some_of(SECTIONS), help=f"by default: {usual}; only if named: {others}")
    add("--tools", type=_some_of(TOOLS), default=USUAL_TOOLS, help=f"for peers: {','.join(TOOLS)}")
    add("--workloads", type=_some_of(WORKLOADS), default=USUAL_WORKLOADS, help=f"for peers: {','.join(WORKLOADS)}")
    add("--scale", type=float, default=1.0, help="multiplies every size; the targets are meant for 1")
    add("--json", type=Path, metavar="FILE", help="keep the figures here, beside those of other sections that it has")
    add("--show", action="store_true", help="measure nothing, and print what --json has")
    add("--rates", action="store_true", help="also print every rate of every peer")
    add("--venvs", type=_absolute, default=venvs.DEFAULT_FOLDER, metavar="FOLDER", help="default: %(default)s")
    add("--scratch", type=_absolute, metavar="FOLDER", help="on the disk to measure; default: the temporary folder")
    options = parser.parse_args(arguments)
    options.sections = [name for names in options.sections for name in names] or USUAL_SECTIONS
    if not options.scale > 0:
        parser.error("--scale must be more than 0")
    results = fresh = Results(describe_machine(), options.scale)
    if options.json and options.json.exists():
        results = Results.read(options.json)
    elif options.show:
        parser.error("--show needs --json and the file of an earlier run")
    if not options.show and (results.machine, results.scale) != (fresh.machine, fresh.scale):
        parser.error(f"{options.json} is from {results.machine}, at scale {results.scale:g}: name another file")
    return options, results


def main(arguments=None):
    """Returns 1 if a measurement failed. A missed target is a result, not a failure."""
    options, results = _parse(arguments)
    run = Run(options.scale, options.tools, options.workloads, options.venvs, options.scratch)
    for name in [] if options.show else options.sections:
        if name == "peers":
            results.replace_cells(measure_cells(run))
            results.outcomes[name] = judge_cells(results.cells)
        else:
            results.outcomes[name] = [each for measure in MEASUREMENTS[name] for each in measure(run)]
        if options.json:
            results.write(options.json)
    print(f"Measured on {results.machine}, at scale {results.scale:g}.\n")
    print(targets_table({name: results.outcomes[name] for name in SECTIONS if name in results.outcomes}))
    if options.rates:
        print("\n" + peers_table(results.cells))
    return int(results.has_failures())


if __name__ == "__main__":
    sys.exit(main())
