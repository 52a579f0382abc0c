"""Folded runs of the manifest, so that opening a long one takes few reads.

Level n has a summary for each aligned run of 16**n records. They are a cache: where one is missing, its parts serve.
"""

import functools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import zstandard
from msgspec import field

from snapshot._table.log import Log, create_record, paged_name
from snapshot._table.records import CHUNK_FILE, Count, Entry, Head, Record, Splice, Trace, corrupt, read_record
from snapshot._table.totals import TOTAL, Totals
from snapshot.errors import CorruptError

ChunkTable: TypeAlias = np.ndarray[Any, Any]

CHUNK = np.dtype(
    [("file", "S64")]
    + [
        (name, "<u8")
        for name in (
            "rows",
            "blocks",
            "size",
            "raw_size",
            "index_offset",
            "index_raw_size",
            "index_checksum",
            "type_at",
        )
    ]
)
FAN = 16
_SHORT_LOG = 64  # read whole, which also checks every record
_MOST_CHUNKS, _MOST_TOTALS = 1 << 18, 1 << 20


class Event(Record, frozen=True, array_like=True):
    """A record that readers must be able to find again."""

    type: Literal["begin", "end", "skipped"]
    number: Count
    save: str
    rows: Count


class Summary(Record, frozen=True):
    heads: list[Head]  # the last of each lineage
    events: list[Event]
    count: Count
    chunks: bytes  # `count` rows of CHUNK, in zstd
    columns: list[str] = field(default_factory=list)
    totals: bytes = b""  # rows of TOTAL, in zstd
    splices: list[Splice] = field(default_factory=list)
    traces: list[Trace] = field(default_factory=list)


class Run(NamedTuple):
    heads: list[Head]
    events: list[Event]
    chunks: ChunkTable
    totals: Totals
    splices: list[Splice]
    traces: list[Trace]


def summary_name(log: Log[Entry], start: int, size: int) -> str:
    return f"{log.folder}/summaries/{size}/{start:09d}.json"


def read_runs(log: Log[Entry], start: int, stop: int, summaries: bool = True) -> Iterator[Run]:
    """The records [start, stop), in order, in as few reads as their summaries allow."""
    pieces = []
    while start < stop:
        size = 1
        while summaries and stop > _SHORT_LOG and start % (size * FAN) == 0 and start + size * FAN <= stop:
            size *= FAN
        pieces.append((start, size))
        start += size
    for first in range(0, len(pieces), _SHORT_LOG):
        group = pieces[first : first + _SHORT_LOG]
        for (start, size), stored in zip(group, log.store.each(lambda p: _fetch(log, *p), group), strict=True):
            if isinstance(stored, Entry):
                yield _run_of_entry(log, start, stored)
            elif stored is None:
                yield from _parts(log, start, size)
            else:
                yield _run_of_summary(log, start, size, stored)


def _fetch(log: Log[Entry], start: int, size: int) -> Entry | Summary | None:
    if size > 1:
        try:
            return read_record(log.store, summary_name(log, start, size), Summary)
        except CorruptError as error:
            raise CorruptError(f"{error} It is only a summary, so deleting it is safe too.") from error
    return log.last if start == log.length - 1 else log.require(start)


def _parts(log: Log[Entry], start: int, size: int) -> Iterator[Run]:
    step = size // FAN
    yield from read_runs(log, start, start + size - step)
    yield from read_runs(log, start + size - step, start + size)


def _run_of_entry(log: Log[Entry], number: int, entry: Entry) -> Run:
    head = entry.head
    for chunk in entry.chunks:
        if not CHUNK_FILE.match(chunk.file):
            problem = f"it names {chunk.file!r}, which is outside the snapshot's streams"
            raise corrupt(log.store, paged_name(log.folder, number), problem)
    rows = [
        (
            *(c.file, c.rows, c.blocks, c.size, c.raw_size, c.index_offset, c.index_raw_size),
            *(int(c.index_checksum, 16), head.type_at or 0),
        )
        for c in entry.chunks
    ]
    events = [Event("skipped", number, head.save.id, head.rows)] if entry.skipped else []
    if entry.type in ("begin", "end"):
        events.append(Event(entry.type, number, head.save.id, head.rows))
    splices = [entry.splice] if entry.splice else []
    return Run([head], events, np.array(rows, CHUNK), Totals.of(entry.chunks), splices, entry.traces)


def _run_of_summary(log: Log[Entry], start: int, size: int, summary: Summary) -> Run:
    try:
        chunks = unpacked(summary.chunks, CHUNK, _MOST_CHUNKS)
        totals = unpacked(summary.totals, TOTAL, _MOST_TOTALS) if summary.totals else np.empty(0, TOTAL)
        if len(chunks) != summary.count:
            raise ValueError("it has the wrong size")
        if (totals["chunk"] >= len(chunks)).any() or (totals["column"] >= len(summary.columns)).any():
            raise ValueError("it has totals of an unknown chunk or column")
        all_totals = Totals(summary.columns, totals)
        return Run(summary.heads, summary.events, chunks, all_totals, summary.splices, summary.traces)
    except (zstandard.ZstdError, ValueError) as error:
        raise corrupt(log.store, summary_name(log, start, size), f"its chunk table is unreadable: {error}") from error


def unpacked(packed: bytes, dtype: np.dtype[Any], most: int) -> np.ndarray[Any, Any]:
    if not 0 <= zstandard.frame_content_size(packed) <= most * dtype.itemsize:
        raise ValueError("it has the wrong size")
    return np.frombuffer(zstandard.decompress(packed), dtype)


def write_newest(log: Log[Entry]) -> None:
    """Write the summaries that end with the log's newest record."""
    size = FAN
    while log.length % size == 0:
        start, runs, placed, count, total_count = log.length - size, [], [], 0, 0
        for run in _parts(log, start, size):
            runs.append(run)
            if run.totals.columns:
                placed.append((count, run.totals))
            count, total_count = count + len(run.chunks), total_count + len(run.totals.table)
            if count > _MOST_CHUNKS or total_count > _MOST_TOTALS:
                return
        heads = {head.save.lineage: head.without_text() for run in runs for head in run.heads}  # it may quote a row
        events = [event for run in runs for event in run.events]
        packed = zstandard.compress(b"".join(run.chunks.tobytes() for run in runs), 1)
        columns, totals = Totals.joined(placed)
        packed_totals = zstandard.compress(totals.tobytes(), 1) if columns else b""
        splices = [splice for run in runs for splice in run.splices]
        traces = [trace for run in runs for trace in run.traces]
        summary = Summary(list(heads.values()), events, count, packed, columns, packed_totals, splices, traces)
        create_record(log.store, summary_name(log, start, size), summary)
        size *= FAN


def drop_those_with_text(log: Log[Entry], start: int, stop: int) -> None:
    """Of the summaries that have any of these records. Those of format 1 kept the text of a failure."""

    def drop(size: int, first: int) -> None:
        stored = _fetch(log, first, size)
        if isinstance(stored, Summary) and any(head != head.without_text() for head in stored.heads):
            log.store.delete(summary_name(log, first, size))

    size = FAN
    while size <= log.length:
        log.store.each(functools.partial(drop, size), range(start - start % size, stop, size))
        size *= FAN


def check_all(log: Log[Entry]) -> None:
    size = FAN
    while size <= log.length:
        log.store.each(functools.partial(_check, log, size), range(0, log.length - size + 1, size))
        size *= FAN


def _check(log: Log[Entry], size: int, start: int) -> None:
    if isinstance(stored := _fetch(log, start, size), Summary):
        _run_of_summary(log, start, size, stored)
