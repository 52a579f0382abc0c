"""Rows picked by number, reading only their blocks. Every read of rows is planned here."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.batches import take
from snapshot._format.columns import copy_batch
from snapshot._prefetch import ThreadPool, ahead
from snapshot._read.fetch.blocks import REQUEST_BYTES, BlockReader, Blocks, Columns, Fetched
from snapshot._read.fetch.decoded import FOR_INDEXING, DecodedBlocks
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._storage.clock import RANGES_AT_ONCE

_KEPT_BY_A_LOOP = 16 << 20
_BYTES_UNDER_WAY = 64 << 20
_NEARLY_ALL = 0.7  # of a block's rows
_EDGES = 2  # the blocks that a run of rows begins and ends in


class Cancelled(Exception):
    """The loop that a read was for has ended."""


@dataclasses.dataclass(frozen=True)
class ReadContext:
    """What the reads of one loop share."""

    is_final: bool  # whether the end was known when it began; if not, rows have the schema as of their chunk
    cancel: threading.Event = dataclasses.field(default_factory=threading.Event)
    # Blocks of which only a part was wanted: the rest is often wanted next.
    decoded: DecodedBlocks = dataclasses.field(default_factory=lambda: DecodedBlocks(_KEPT_BY_A_LOOP))
    disk_threads: ThreadPool | None = None  # windows on a disk are small, and new threads for each would be slow
    is_in_order: bool = False  # the loop takes whole blocks one after another, and opens them itself
    remote_threads: ThreadPool | None = None
    keeps_every_block: bool = False  # in `decoded`, for a read that follows
    has_gaps: bool = False  # rows are left out, so hardly a block of a window is wanted whole


INDEXING = ReadContext(is_final=True, decoded=FOR_INDEXING)


class _BlockRows(NamedTuple):
    """The wanted rows of one block."""

    place: int  # among the blocks that are wanted
    chunk: int
    block: int
    size: int
    share: float  # of its rows
    rows: slice | Numbers


class Unopened(NamedTuple):
    """Whole blocks that are fetched, or soon will be, but not checked."""

    open: Fetched
    size: int


_Request = list[_BlockRows]  # neighbours in one chunk


def pick(
    reader: BlockReader, wanted: Numbers, columns: Columns, reading: ReadContext
) -> list[pa.RecordBatch | Unopened]:
    """One ascending row or more, which `opened` gives as a batch for each block, in its chunk's own schema."""
    is_indexing = reading is INDEXING
    parts: dict[int, pa.RecordBatch | Unopened] = {}
    missing = []
    for needed in _blocks_with(reader, wanted, columns):
        block = reading.decoded.get(reader.number, (needed.chunk, needed.block, columns))
        if block is None:
            missing.append(needed)
        else:
            parts[needed.place] = _cut(block, needed, may_share=is_indexing or needed.share >= 0.5)
    in_part = [needed for needed in missing if needed.share < 1]
    if reading.is_in_order and reading.disk_threads and not reader.version.store.remote and len(in_part) <= _EDGES:
        parts |= _started(reader, [needed for needed in missing if needed.share == 1], columns, reading.disk_threads)
        missing, reading = in_part, dataclasses.replace(reading, disk_threads=None)  # or they would queue behind
    with contextlib.closing(_fetched(reader, missing, columns, reading)) as results:
        for request, fetched in itertools.chain.from_iterable(results):
            if reading.cancel.is_set():
                raise Cancelled
            # A request's blocks share their memory, so a few of its rows must not keep it.
            may_share = is_indexing or 2 * sum(needed.share for needed in request) > len(request)
            kept = sum(needed.share < 1 or reading.keeps_every_block for needed in request)
            size = None if is_indexing or not kept else sum(needed.size for needed in request) // kept
            if reading.is_in_order and not kept:
                parts[request[0].place] = Unopened(fetched, sum(needed.size for needed in request))
                continue
            for needed, block in zip(request, fetched(), strict=True):
                if is_indexing or needed.share < 1 or reading.keeps_every_block:
                    reading.decoded.put(reader.number, (needed.chunk, needed.block, columns), block, size)
                parts[needed.place] = _cut(block, needed, may_share)
    return [parts[place] for place in sorted(parts)]


def opened(parts: list[pa.RecordBatch | Unopened]) -> Iterator[pa.RecordBatch]:
    for part in parts:
        yield from part.open() if isinstance(part, Unopened) else [part]


def with_gaps_closed(reader: BlockReader, wanted: Numbers, columns: Columns) -> Numbers:
    """And the other rows of each block that is nearly all wanted: to hold them costs less than to copy the rest."""
    blocks = _blocks_around(reader, wanted, columns)
    counts = np.diff(np.searchsorted(wanted, blocks.firsts), append=len(wanted))
    is_whole = counts >= _NEARLY_ALL * blocks.rows
    closed = [runs(blocks.firsts[is_whole], blocks.rows[is_whole]), wanted[np.repeat(~is_whole, counts)]]
    return np.sort(np.concatenate(closed), kind="stable")


def _blocks_around(reader: BlockReader, wanted: Numbers, columns: Columns) -> Blocks:
    """All those of the chunks that have these rows."""
    starts = reader.version.starts
    low, high = np.searchsorted(starts, wanted[[0, -1]], "right") - 1
    if high - low < len(wanted):
        chunks = low + np.flatnonzero(np.diff(np.searchsorted(wanted, starts[low : high + 2])))
    else:
        chunks = np.unique(np.searchsorted(starts, wanted, "right") - 1)
    counts = np.searchsorted(wanted, starts[chunks + 1]) - np.searchsorted(wanted, starts[chunks])
    return reader.blocks_to_read(chunks, counts, columns)


def _blocks_with(reader: BlockReader, wanted: Numbers, columns: Columns) -> Iterator[_BlockRows]:
    blocks = _blocks_around(reader, wanted, columns)
    edges = np.append(np.searchsorted(wanted, blocks.firsts), len(wanted))
    needed = np.flatnonzero(edges[1:] > edges[:-1])
    begins, ends = edges[needed], edges[needed + 1]
    table = (*(column[needed] for column in blocks), begins, ends, wanted[begins], wanted[ends - 1])
    for place, row in enumerate(zip(*(column.tolist() for column in table), strict=True)):
        chunk, block, first, rows, size, begin, end, lowest, highest = row
        is_run = highest - lowest == end - begin - 1
        picks = slice(lowest - first, highest - first + 1) if is_run else wanted[begin:end] - first
        yield _BlockRows(place, chunk, block, size, (end - begin) / rows, picks)


def _cut(block: pa.RecordBatch, needed: _BlockRows, may_share: bool) -> pa.RecordBatch:
    rows = needed.rows
    if not isinstance(rows, slice):
        return take(block, rows)
    run = block if needed.share == 1 else block.slice(rows.start, rows.stop - rows.start)
    return run if may_share else copy_batch(run)


def _started(reader: BlockReader, blocks: list[_BlockRows], columns: Columns, pool: ThreadPool) -> dict[int, Unopened]:
    """By place. They are still being fetched, so the loop waits for one request and not for a whole window."""

    def start(run: _Request) -> Unopened:
        coming = pool.start(functools.partial(_fetch, reader, columns), run)
        return Unopened(lambda: coming.result()(), sum(needed.size for needed in run))

    return {run[0].place: start(run) for task in _coalesced(blocks, is_remote=False) for run in task}


def _fetch(reader: BlockReader, columns: Columns, run: _Request, decompressors: ThreadPool | None = None) -> Fetched:
    return reader.fetch(run[0].chunk, run[0].block, run[-1].block + 1, columns, decompressors)


def _fetched(
    reader: BlockReader, blocks: list[_BlockRows], columns: Columns, reading: ReadContext
) -> Generator[list[tuple[_Request, Fetched]]]:
    def fetch(task: list[_Request]) -> list[tuple[_Request, Fetched]]:
        return [(run, _fetch(reader, columns, run, decompressors)) for run in task]

    threads: int | ThreadPool
    decompressors = None
    if reader.version.store.remote:
        size = sum(needed.size for needed in blocks)
        tasks = _coalesced(blocks, True)
        depth = min(max(_BYTES_UNDER_WAY * len(tasks) // (size + 1), reader.threads), 2 * RANGES_AT_ONCE)
        threads = reading.remote_threads or min(depth, RANGES_AT_ONCE)
        # Arrow's pool keeps megabytes for each thread that uses it, so the many that wait on requests must not.
        decompressors = reading.disk_threads if len(tasks) > 1 else None
    else:
        tasks, threads, depth = _coalesced(blocks, False), reading.disk_threads or reader.threads, reader.threads + 2
    return ahead(fetch, tasks, threads, depth) if len(tasks) > 1 else (fetch(task) for task in tasks)


def _coalesced(blocks: list[_BlockRows], is_remote: bool) -> list[list[_Request]]:
    """Neighbouring blocks share a request. On a disk, where there is no latency to hide, requests share a task."""
    tasks: list[list[_Request]] = []
    room, expected = -1, None
    for needed in blocks:
        follows = (needed.chunk, needed.block) == expected
        if needed.size > room or (is_remote and not follows):
            tasks.append([])
            room = REQUEST_BYTES
        if not (follows and tasks[-1]):
            tasks[-1].append([])
        tasks[-1][-1].append(needed)
        room, expected = room - needed.size, (needed.chunk, needed.block + 1)
    return tasks
