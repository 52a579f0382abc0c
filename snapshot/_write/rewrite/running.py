"""Runs a change's staging on an engine, as any save is run."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from snapshot._format.codecs import AUTO, NONE, ZSTD, codec_of
from snapshot._read.fetch.blocks import BlockReader
from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from snapshot._table.records import Head
from snapshot._table.rewrite import Change, rewrite
from snapshot._table.splits import read_plan
from snapshot._table.staging import Group
from snapshot._table.version import Version
from snapshot._table.waiting import wait_while_open
from snapshot._write.engines.runner import SaveRunner
from snapshot._write.rewrite.source import GroupSource, Removal
from snapshot._write.save.progress import progress_bar
from snapshot._write.workers.exiting import delaying_exit
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.signals import stopping_on_signals
from snapshot._write.workers.worker import Assignment, Work


def reader_of(catalog: Catalog, head: Head) -> BlockReader:
    return BlockReader(Version(catalog, head, follows=False, timeout=math.inf))


def run_change(
    catalog: Catalog, change: Change, removals: Mapping[int, Removal], options: SaveOptions, engine: Any
) -> tuple[Head, Head]:
    """As `rewrite`. `removals` are by chunk, and are read after each time that the change plans."""

    def stage(staging: Manifest, head: Head, groups: list[Group]) -> None:
        store, save, reader = staging.store, staging.head.save, reader_of(catalog, head)
        work = Work(store, GroupSource(reader, groups, removals), None, _fitted(options, reader.version, groups))
        assignment = Assignment(staging.id, save, read_plan(store, save.id).spans, 1)
        with progress_bar(store, staging.id, options.progress):
            SaveRunner(work, engine, detached=False).run(assignment)
            wait_while_open(staging, save, math.inf)

    with delaying_exit(), stopping_on_signals():
        return rewrite(catalog, change, stage)


def _fitted(options: SaveOptions, version: Version, groups: list[Group]) -> SaveOptions:
    """The codec that most of those bytes have, and room for a group to grow as its rows are widened."""
    tables = [version.chunks[group.start : group.stop] for group in groups]
    sizes = collections.Counter[str]()
    for table in tables:
        for file, size in table[["file", "raw_size"]].tolist():
            sizes[codec_of(file.decode()).name] += size
    compression = max(sizes, key=sizes.__getitem__)
    if compression == ZSTD.name and NONE.name in sizes:
        compression = AUTO
    room = max(options.chunk_bytes, 2 * max(int(table["raw_size"].sum()) for table in tables))
    return dataclasses.replace(options, compression=compression, chunk_bytes=room, exact=version.row_type.exact)
