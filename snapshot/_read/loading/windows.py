"""A rank's rows of each window of an order, read a window ahead."""

import bisect
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from snapshot._prefetch import thread_pool
from snapshot._read.fetch.blocks import THREADS_ON_DISK
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import Reading
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.window import Order, ShuffledWindow, Window
from snapshot._read.rows.rows import Rows
from snapshot.errors import CorruptError


class Pass(NamedTuple):
    """One rank's pass over some rows."""

    rows: Rows
    order: Order
    partition: Partition
    stop: int | None = None  # the position at which it ends, if before the rows do


class Waiting(NamedTuple):
    """Comes before each wait, so that whoever holds results can hand them on first."""

    rows: int  # how many it waits for


class LoadedWindow(NamedTuple):
    buffer: Buffer
    numbers: Numbers  # of its rows
    padding: int  # how many of them, at the end, are repeats
    known: int  # how many positions there were


class _Wanted(NamedTuple):
    numbers: Numbers
    padding: int
    known: int


def read_windows(pass_: Pass) -> Generator[LoadedWindow | Waiting]:
    """While one window's rows are drawn, a thread reads the next."""
    rows = pass_.rows
    with thread_pool(THREADS_ON_DISK) as disk_threads, thread_pool(1) as thread:
        reading = Reading(
            rows.extent().is_complete, disk_threads=disk_threads, is_in_order=not pass_.partition.shuffled
        )
        reads = _reads(pass_, reading)
        try:
            coming = thread.start(_next, reads)
            while (read := coming.result()) is not None:
                if isinstance(read, Waiting):
                    if rows.poll().rows < read.rows:
                        yield read
                    rows.wait_for(read.rows)
                    coming = thread.start(_next, reads)
                    continue
                read.buffer.seal()  # it may copy, so the next read waits for that: two windows are held at most
                coming = thread.start(_next, reads)
                yield read
        finally:
            reading.cancel.set()


def _next(reads: Iterator[LoadedWindow | Waiting]) -> LoadedWindow | Waiting | None:
    return next(reads, None)


def _reads(pass_: Pass, reading: Reading) -> Iterator[LoadedWindow | Waiting]:
    for wanted in _plan(pass_, reading):
        if isinstance(wanted, Waiting):
            yield wanted
        else:
            yield from _up_to_any_damage(pass_, wanted, reading)


def _up_to_any_damage(pass_: Pass, wanted: _Wanted, reading: Reading) -> Iterator[LoadedWindow]:
    """In stored order, the rows before a damaged block still come first."""
    numbers, padding, known = wanted
    try:
        loaded = [LoadedWindow(pass_.rows.load(numbers, None, reading), *wanted)]
    except CorruptError:
        if pass_.partition.shuffled or len(numbers) - padding < 2:
            raise
        half = (len(numbers) - padding) // 2
        yield from _up_to_any_damage(pass_, _Wanted(numbers[:half], 0, known), reading)
        yield from _up_to_any_damage(pass_, _Wanted(numbers[half:], padding, known), reading)
    else:
        yield loaded.pop()  # or this frame would keep it while the next is read


def takes_rows_as_they_come(partition: Partition) -> bool:
    """One reader of the stored order can: no step's split depends on what follows."""
    return not partition.shuffled and partition.world_size == partition.stride == 1 and partition.remainder != "mask"


def _plan(pass_: Pass, reading: Reading) -> Iterator[_Wanted | Waiting]:
    rows, order, partition, end = pass_
    layout, position, is_plain = rows.layout(), partition.start, takes_rows_as_they_come(partition)
    while (position < layout.rows or not layout.complete) and (end is None or position < end):
        window = order.window_at(position, layout) if position < layout.rows else None
        stop = window.stop if window else position
        if window and not layout.complete and not is_plain:
            # Whether a step is the short last one decides who gets its rows.
            stop = min(stop, partition.end_of_step(layout.rows) - partition.step)
        if window is None or stop <= position or (partition.shuffled and stop < window.stop):
            yield Waiting(layout.rows + 1)
            layout = rows.layout()
            continue
        if end is not None:
            stop = min(stop, end)
        if is_plain and not reading.is_final:
            stop = _end_of_type(rows, position, stop)
        positions = np.arange(position, stop) if is_plain else partition.positions(position, stop, layout.rows)
        numbers = rows_at(rows, window, positions) if len(positions) else positions
        del positions
        padding = partition.padded_rows(layout.rows) if layout.complete and stop == layout.rows else 0
        if padding:
            numbers = np.append(numbers, _repeated(pass_, layout).repeat(padding))
        if len(numbers):
            yield _Wanted(numbers, padding, layout.rows)
        del numbers
        position = stop


def rows_at(rows: Rows, window: Window, positions: Numbers) -> Numbers:
    numbers = window.rows_at(positions)
    return rows.from_stored_order(numbers) if isinstance(window, ShuffledWindow) else numbers


def _repeated(pass_: Pass, layout: Layout) -> Numbers:
    position = pass_.partition.padding(layout.rows)
    window = None if position is None else pass_.order.window_at(position, layout)
    assert window is not None
    return rows_at(pass_.rows, window, np.array([position]))


def _end_of_type(rows: Rows, start: int, stop: int) -> int:
    """Where the schema next widens, so that each row has it as of its own chunk."""
    first = rows.row_type(start)
    if rows.row_type(stop - 1) == first:
        return stop
    return start + bisect.bisect_left(range(start, stop), True, key=lambda row: rows.row_type(row) != first)
