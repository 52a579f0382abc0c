"""Runs a change's staging on an engine, as any save is run."""

import collections
import dataclasses
import math
from collections.abc import Callable
from typing import Any

from snapshot._format.codecs import AUTO, NONE, ZSTD, codec_of
from snapshot._read.fetch.blocks import BlockReader
from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from snapshot._table.records import Head
from snapshot._table.rewrite import Change, rewrite
from snapshot._table.splits import read_plan
from snapshot._table.staging import ChunkGroup
from snapshot._table.version import Version
from snapshot._table.waiting import wait_while_open
from snapshot._write.engines.runner import SaveRunner
from snapshot._write.rewrite.source import GroupSource
from snapshot._write.save.progress import progress_bar
from snapshot._write.workers.exiting import delaying_exit
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.signals import stopping_on_signals
from snapshot._write.workers.worker import Assignment, Work

SourceOf = Callable[[BlockReader, list[ChunkGroup]], GroupSource]


def reader_of(catalog: Catalog, head: Head) -> BlockReader:
    return BlockReader(Version(catalog, head, follows=False, timeout=math.inf))


def run_change(
    catalog: Catalog, change: Change, source_of: SourceOf, options: SaveOptions, engine: Any
) -> tuple[Head, Head]:
    """As `rewrite`. `source_of` gives the rows of some groups, as of the change's last plan."""

    def stage(staging: Manifest, head: Head, groups: list[ChunkGroup]) -> None:
        store, save, reader = staging.store, staging.head.save, reader_of(catalog, head)
        source = source_of(reader, groups)
        fitted = dataclasses.replace(_fitted(options, reader.version, groups), exact=source.row_type.exact)
        work = Work(store, source, None, fitted)
        assignment = Assignment(staging.id, save, read_plan(store, save.id).spans, 1)
        with progress_bar(store, staging.id, options.progress):
            SaveRunner(work, engine, detached=False).run(assignment)
            wait_while_open(staging, save, math.inf)

    with delaying_exit(), stopping_on_signals():
        return rewrite(catalog, change, stage)


def _fitted(options: SaveOptions, version: Version, groups: list[ChunkGroup]) -> SaveOptions:
    """The codec that most of those bytes have, and room for a group to grow as its rows are widened."""
    tables = [version.chunks[group.start : group.stop] for group in groups]
    sizes = collections.Counter[str]()
    for table in tables if any(map(len, tables)) else [version.chunks[-1:]]:
        for file, size in table[["file", "raw_size"]].tolist():
            sizes[codec_of(file.decode()).name] += size
    compression = max(sizes, key=sizes.__getitem__, default=AUTO)
    if compression == ZSTD.name and NONE.name in sizes:
        compression = AUTO
    room = max(options.chunk_bytes, 2 * max(int(table["raw_size"].sum()) for table in tables))
    return dataclasses.replace(options, compression=compression, chunk_bytes=room)
