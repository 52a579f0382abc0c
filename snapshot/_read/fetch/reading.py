"""Reading one dataset."""

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Iterator

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import least_row_bytes
from snapshot._format.conform import conform_batch
from snapshot._notices import notice
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.executor import Batches, Execution, execute
from snapshot._read.fetch.leading import load_by_need
from snapshot._read.fetch.picking import INDEXING, ReadContext
from snapshot._read.fetch.readable import Readable, is_remote
from snapshot._read.plan.dealing import deal
from snapshot._read.plan.orders import DatasetOrder
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.spans import RankSpan, Wait
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import StoredOrder
from snapshot.errors import CorruptError

_READ_AHEAD_ON_DISK, _READ_AHEAD_REMOTE = 16 << 20, 64 << 20  # for each rank
_NUMBER_BYTES = 8  # each row of a window has one
_SCATTERED_BYTES = 256 << 20  # rows that are not in stored order: each window may read every block


def read_in_order(rows: Readable, start: int = 0, stop: int | None = None) -> Generator[pa.RecordBatch]:
    """The rows [start, stop), following a running save. While it runs, each has the schema as of its chunk."""
    partition = Partition(1, 0, 1, "keep", shuffled=False, start=start)
    plan = deal(DatasetOrder(rows, stored_order(rows)), partition, end=stop)
    with contextlib.closing(read_dataset(rows, plan, is_in_order=True)) as read:
        for batches in read:
            if isinstance(batches, Batches):
                yield conform_batch(batches.table, batches.row_type.schema)


def read_rows(rows: Readable, numbers: Numbers) -> pa.RecordBatch:
    """One known row or more, by number. Their blocks are kept for the next call."""
    return rows.load(numbers, None, INDEXING).draw(np.arange(len(numbers)))


def read_dataset(rows: Readable, plan: Iterator[RankSpan | Wait], is_in_order: bool) -> Execution:
    spans, has_latency = itertools.count(), is_remote(rows)

    def in_order(span: RankSpan, reading: ReadContext) -> Iterator[Buffer]:
        numbers = span.picks.rows
        while len(numbers):
            count = len(numbers) if reading.is_final else _of_one_type(rows, numbers)
            yield from _up_to_any_damage(rows, numbers[:count], reading)
            numbers = numbers[count:]

    def shuffled(span: RankSpan, reading: ReadContext) -> Iterator[Buffer | Callable[[], Buffer]]:
        read: Callable[[], Buffer] = functools.partial(rows.load, span.picks.rows, None, reading)
        if not next(spans) and reading.is_final:
            read = yield from load_by_need(rows, span, reading)
        yield read if has_latency and reading.is_final else read()

    yield from execute(plan, [rows], in_order if is_in_order else shuffled, rows.extent()[1], is_in_order)
    rows.check()


def _up_to_any_damage(rows: Readable, numbers: Numbers, reading: ReadContext) -> Iterator[Buffer]:
    """The rows before a damaged block still come first."""
    try:
        loaded = [rows.load(numbers, None, reading)]
    except CorruptError:
        if len(numbers) < 2:
            raise
        yield from _up_to_any_damage(rows, numbers[: len(numbers) // 2], reading)
        yield from _up_to_any_damage(rows, numbers[len(numbers) // 2 :], reading)
    else:
        yield loaded.pop()  # or this frame would keep it while the next is read


def _of_one_type(rows: Readable, numbers: Numbers) -> int:
    """How many come before the schema next widens, so that each row has it as of its own chunk."""
    first = rows.row_type(int(numbers[0]))
    if rows.row_type(int(numbers[-1])) == first:
        return len(numbers)
    return bisect.bisect_left(numbers, True, key=lambda row: rows.row_type(int(row)) != first)


def stored_order(rows: Readable, world_size: int = 1) -> StoredOrder:
    if not rows.is_in_stored_order():
        return StoredOrder(_SCATTERED_BYTES * world_size, _SCATTERED_BYTES)
    most_bytes = (_READ_AHEAD_REMOTE if is_remote(rows) else _READ_AHEAD_ON_DISK) * world_size
    return StoredOrder(most_bytes, row_bytes=_fixed_row_bytes(rows))


def _fixed_row_bytes(rows: Readable) -> int | None:
    """For rows of plain numbers that are read without the columns beside them, as labels are without their images."""
    for version in rows.versions():
        if version.head.format == 1 or not version.complete or kinds.kind_of(version.row_type.schema) == kinds.VALUE:
            return None
    schema = rows.row_type().schema
    return least_row_bytes(schema) + _NUMBER_BYTES if all(map(pa.types.is_primitive, schema.types)) else None


def wait_for_every_row(rows: Readable, shuffle: Shuffle) -> None:
    if rows.poll()[1]:
        return
    way_out = "" if shuffle == "live" else '; shuffle="live" (--shuffle-live) starts at once'
    what = f"a shuffle of all of {rows.name()}" if shuffle else f"contiguous=True on {rows.name()}"
    notice(f"{what} needs every row, so it waits for the save to finish{way_out if shuffle else ''}")
    rows.wait_for(math.inf)
