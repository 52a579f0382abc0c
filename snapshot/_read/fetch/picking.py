"""Rows picked by number, reading only their blocks. Every read of rows is planned here."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections.abc import Generator, Iterator
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from snapshot._format.batches import take
from snapshot._format.columns import copy_batch
from snapshot._prefetch import ThreadPool, ahead
from snapshot._read.fetch.blocks import REQUEST_BYTES, BlockReader, Blocks, Columns, Fetched
from snapshot._read.fetch.decoded import FOR_INDEXING, DecodedBlocks
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._storage.clock import RANGES_AT_ONCE

T = TypeVar("T")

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

    place: int  # the number of its first row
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
    chunks, counts = _chunks_with(reader, wanted)
    parts: dict[int, pa.RecordBatch | Unopened] = {}
    missing = []
    if not is_indexing and not reader.cache and (is_small := reader.are_small(chunks)).any():  # those keep blocks
        is_small &= counts == reader.version.chunks["rows"][chunks]
        parts = _small_chunks(reader, chunks[is_small], columns, reading)
        wanted, chunks, counts = wanted[np.repeat(~is_small, counts)], chunks[~is_small], counts[~is_small]
    for needed in _blocks_with(reader.blocks_to_read(chunks, counts, columns), wanted) if len(wanted) else ():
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
            size = None if is_indexing or not kept else _size(request) // kept
            if reading.is_in_order and not kept:
                parts[request[0].place] = Unopened(fetched, _size(request))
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
    blocks = reader.blocks_to_read(*_chunks_with(reader, wanted), columns)
    counts = np.diff(np.searchsorted(wanted, blocks.firsts), append=len(wanted))
    is_whole = counts >= _NEARLY_ALL * blocks.rows
    closed = [runs(blocks.firsts[is_whole], blocks.rows[is_whole]), wanted[np.repeat(~is_whole, counts)]]
    return np.sort(np.concatenate(closed), kind="stable")


def _chunks_with(reader: BlockReader, wanted: Numbers) -> tuple[Numbers, Numbers]:
    """And how many of these rows each has."""
    starts = reader.version.starts
    low, high = np.searchsorted(starts, wanted[[0, -1]], "right") - 1
    if high - low < len(wanted):
        chunks = low + np.flatnonzero(np.diff(np.searchsorted(wanted, starts[low : high + 2])))
    else:
        chunks = np.unique(np.searchsorted(starts, wanted, "right") - 1)
    return chunks, np.searchsorted(wanted, starts[chunks + 1]) - np.searchsorted(wanted, starts[chunks])


def _small_chunks(
    reader: BlockReader, chunks: Numbers, columns: Columns, reading: ReadContext
) -> dict[int, pa.RecordBatch | Unopened]:
    """By place. To plan the read of each block would take longer than to read it."""
    version, fetch = reader.version, functools.partial(reader.fetch_small, columns=columns)
    results = (fetch(chunk) for chunk in chunks.tolist())
    if len(chunks) > 1 and version.store.backend.may_hang(has_deadline=False):  # it is across a network
        results = ahead(fetch, chunks.tolist(), reading.remote_threads or reader.threads, 2 * RANGES_AT_ONCE)
    parts: dict[int, pa.RecordBatch | Unopened] = {}
    places, sizes = version.starts[chunks].tolist(), version.chunks["raw_size"][chunks].tolist()
    with contextlib.closing(results):
        for place, size, fetched in zip(places, sizes, results, strict=True):
            if reading.cancel.is_set():
                raise Cancelled
            parts |= {place: Unopened(fetched, size)} if reading.is_in_order else enumerate(fetched(), place)
    return parts


def _blocks_with(blocks: Blocks, wanted: Numbers) -> Iterator[_BlockRows]:
    edges = np.append(np.searchsorted(wanted, blocks.firsts), len(wanted))
    needed = np.flatnonzero(edges[1:] > edges[:-1])
    begins, ends = edges[needed], edges[needed + 1]
    table = (*(column[needed] for column in blocks), begins, ends, wanted[begins], wanted[ends - 1])
    for row in zip(*(column.tolist() for column in table), strict=True):
        chunk, block, first, rows, size, begin, end, lowest, highest = row
        is_run = highest - lowest == end - begin - 1
        picks = slice(lowest - first, highest - first + 1) if is_run else wanted[begin:end] - first
        yield _BlockRows(first, chunk, block, size, (end - begin) / rows, picks)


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
        return Unopened(lambda: coming.result()(), _size(run))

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
        size = _size(blocks)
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
    neighbours: list[_Request] = []
    for needed in blocks:
        if not neighbours or (neighbours[-1][-1].chunk, neighbours[-1][-1].block + 1) != (needed.chunk, needed.block):
            neighbours.append([])
        neighbours[-1].append(needed)
    requests = [request for run in neighbours for request in _evenly(run, [needed.size for needed in run])]
    return [[request] for request in requests] if is_remote else _evenly(requests, list(map(_size, requests)))


def _evenly(items: list[T], sizes: list[int]) -> list[list[T]]:
    """In parts of about `REQUEST_BYTES`. A little that is left over is not worth a request of its own."""
    total, parts, before = sum(sizes), dict[int, list[T]](), 0
    if (count := round(total / REQUEST_BYTES)) <= 1:
        return [items] if items else []
    for item, size in zip(items, sizes, strict=True):
        parts.setdefault((before + size // 2) * count // (total + 1), []).append(item)
        before += size
    return list(parts.values())


def _size(blocks: list[_BlockRows]) -> int:
    return sum(needed.size for needed in blocks)
