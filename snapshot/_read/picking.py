"""Rows picked by number, reading only their blocks."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.columns import copy_batch
from snapshot._format.conform import conform_batch
from snapshot._order.randomness import Numbers
from snapshot._read.prefetch import ahead
from snapshot._table.blocks import REQUEST_BYTES, BlockReader, Fetched

T = TypeVar("T")

_REQUESTS_KEPT = 8


class Part(NamedTuple):
    """The wanted rows of one block."""

    batch: pa.RecordBatch
    is_mapped: bool


class _Request(NamedTuple):
    chunk: int
    first: int
    picks: list[Numbers | None]  # the rows wanted of each block from `first` on; None for all

    @property
    def is_whole(self) -> bool:
        return all(rows is None for rows in self.picks)


class Picker:
    """With `remember`, it keeps the last few blocks that it took only a part of: the rest is often wanted next."""

    def __init__(self, reader: BlockReader, remember: bool = False) -> None:
        self.view, self._reader = reader.view, reader
        self._fetch_for_a_part: Callable[[int, int, int], Fetched] = reader.fetch
        if remember:  # the blocks too, so that they are checked and parsed once
            self._fetch_for_a_part = functools.lru_cache(_REQUESTS_KEPT)(
                lambda *request: functools.cache(reader.fetch(*request))
            )

    def read(
        self,
        wanted: Numbers,
        schema: pa.Schema,
        keep: Callable[[Part], T],
        cancel: threading.Event | None = None,
    ) -> list[T]:
        """`keep` of each block's part of some ascending rows.

        There must be at least one row. Once `cancel` is set, what it returns is incomplete.
        """
        tasks, threads = self._tasks(wanted), self._reader.threads
        kept: list[T] = []
        results = ahead(self._fetch, tasks, threads, threads + 2) if len(tasks) > 1 else (self._fetch(t) for t in tasks)
        with contextlib.closing(results):
            for request, fetched in itertools.chain.from_iterable(results):
                if cancel and cancel.is_set():
                    break
                kept += map(keep, self._parts(request, fetched, schema))
        return kept

    def _tasks(self, wanted: Numbers) -> list[list[_Request]]:
        """Neighbouring blocks share a request. On a disk, where there is no latency to hide, requests share a task."""
        view = self.view
        low, high = np.searchsorted(view.starts, wanted[[0, -1]], "right") - 1
        if high - low < len(wanted):
            chunks = low + np.flatnonzero(np.diff(np.searchsorted(wanted, view.starts[low : high + 2])))
        else:
            chunks = np.unique(np.searchsorted(view.starts, wanted, "right") - 1)
        blocks = self._reader.blocks_of(chunks)
        starts, stops = np.searchsorted(wanted, blocks.firsts), np.searchsorted(wanted, blocks.firsts + blocks.rows)
        needed = stops > starts
        tasks: list[list[_Request]] = []
        room, expected = 0, None
        for chunk, block, first, rows, size, start, stop in np.stack([*blocks, starts, stops], 1)[needed].tolist():
            follows = (chunk, block) == expected
            if size > room or (view.store.remote and not follows):
                tasks.append([])
                room = REQUEST_BYTES
            if not (follows and tasks[-1]):
                tasks[-1].append(_Request(chunk, block, []))
            tasks[-1][-1].picks.append(None if stop - start == rows else wanted[start:stop] - first)
            room, expected = room - size, (chunk, block + 1)
        return tasks

    def _fetch(self, requests: list[_Request]) -> list[tuple[_Request, Fetched]]:
        fetched = []
        for request in requests:
            fetch = self._reader.fetch if request.is_whole else self._fetch_for_a_part
            fetched.append((request, fetch(request.chunk, request.first, request.first + len(request.picks))))
        return fetched

    def _parts(self, request: _Request, fetched: Fetched, schema: pa.Schema) -> Iterator[Part]:
        is_whole = request.is_whole
        is_mapped = is_whole and self._reader.is_mapped(request.chunk)
        for block, rows in zip(fetched(), request.picks, strict=True):
            if not is_whole:  # a request's blocks share their memory, so either all are kept or none
                block = copy_batch(block) if rows is None else take(block, rows)
            yield Part(conform_batch(block, schema), is_mapped)


def gather(reader: BlockReader, schema: pa.Schema, rows: Numbers) -> pa.RecordBatch:
    """The rows with these numbers, in that order. There must be at least one."""
    wanted, order = (rows, None) if is_ascending(rows) else distinct(rows)
    joined = join(Picker(reader).read(wanted, schema, lambda part: part.batch))
    return joined if order is None else take(joined, order)


def is_ascending(rows: Numbers) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def join(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    if not batches[0].num_columns:
        return kinds.batch_of(kinds.empty_structs(sum(map(len, batches))), batches[0].schema)
    return pa.concat_batches(batches)


def take(batch: pa.RecordBatch, rows: Numbers) -> pa.RecordBatch:
    """A copy, so that a few rows do not keep a whole block in memory."""
    if not batch.num_columns:
        return kinds.batch_of(kinds.empty_structs(len(rows)), batch.schema)
    try:
        return batch.take(kinds.numbers(np.ascontiguousarray(rows)))
    except pa.ArrowNotImplementedError:  # views and run-end encodings have no such kernel
        edges = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        return copy_batch(join([batch.slice(int(rows[a]), b - a) for a, b in itertools.pairwise(edges)]))


def distinct(rows: Numbers) -> tuple[Numbers, Numbers]:
    """As `np.unique` with its inverse. Sorting rows and places as one number is several times as fast."""
    bits, low, high = len(rows).bit_length(), int(rows.min()), int(rows.max())
    if high - low + 1 == len(rows):  # perhaps a whole run of rows, which needs no sort
        order, seen = rows - low, np.zeros(len(rows), bool)
        seen[order] = True
        if seen.all():
            return np.arange(low, high + 1), order
    if high.bit_length() + bits > 63:
        return np.unique(rows, return_inverse=True)
    packed = rows << bits
    packed |= np.arange(len(rows))
    packed.sort()
    places = packed & ((1 << bits) - 1)
    packed >>= bits
    is_new = np.append(True, packed[1:] != packed[:-1])
    order = np.empty(len(rows), np.int64)
    order[places] = np.cumsum(is_new)
    order -= 1
    return packed if is_new.all() else packed[is_new], order
