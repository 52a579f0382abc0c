"""The driver: one rank's rows of one pass, cut into whole steps. Every loop over rows goes through it."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.batches import join
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._prefetch import ahead
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import INDEXING
from snapshot._read.loading.orders import stored_order
from snapshot._read.loading.windows import LoadedWindow, Pass, Waiting, read_windows, takes_rows_as_they_come
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot.errors import SaveFailedError


class Steps(NamedTuple):
    """This rank's rows of one or more steps. Only the last of them can be short."""

    batch: pa.RecordBatch  # see `Buffer.draw`
    row_type: RowType
    start: int  # the position of its first step
    stop: int  # the position after its last
    private: bool  # see `decode_columns`
    numbers: Numbers  # of its rows in the dataset
    padding: int  # how many of them, at the end, are repeats

    def ends(self, period: int) -> list[int]:
        """The position after each of its steps, which start `period` apart."""
        return [*range(self.start + period, self.stop, period), self.stop]

    def cut(self, first: int, after: int, start: int, stop: int) -> "Steps":
        """Its rows [first, after), as the steps at the positions [start, stop)."""
        numbers = self.numbers[first:after]
        padding = min(max(first + len(numbers) - (len(self.numbers) - self.padding), 0), len(numbers))
        batch = self.batch.slice(first, len(numbers))
        return Steps(batch, self.row_type, start, stop, self.private, numbers, padding)


def read_steps(pass_: Pass) -> Generator[Steps | Waiting]:
    partition = pass_.partition
    cutter = _StepCutter(partition)
    try:
        with contextlib.closing(read_windows(pass_)) as windows:
            for window in windows:
                if isinstance(window, Waiting):
                    yield window
                else:
                    yield from cutter.add(window)
                del window
    except GeneratorExit:  # at exit, the name in the next clause may be gone already
        raise
    except SaveFailedError:
        if takes_rows_as_they_come(partition):
            yield from cutter.finish()
        raise
    yield from cutter.finish()


def read_in_order(rows: Rows, start: int = 0, stop: int | None = None) -> Generator[pa.RecordBatch]:
    """The rows [start, stop), following a running save. While it runs, each has the schema as of its chunk."""
    partition = Partition(1, 0, 1, "keep", shuffled=False, start=start)
    with contextlib.closing(read_steps(Pass(rows, stored_order(rows), partition, stop))) as read:
        for steps in read:
            if isinstance(steps, Steps):
                yield conform_batch(steps.batch, steps.row_type.schema)
    rows.check()


def read_rows(rows: Rows, numbers: Numbers) -> pa.RecordBatch:
    """One known row or more, by number. Their blocks are kept for the next call."""
    return rows.load(numbers, None, INDEXING).draw(np.arange(len(numbers)))


class _StepCutter:
    """Holds the rows of a step that began in an earlier draw."""

    def __init__(self, partition: Partition) -> None:
        self._partition, self._position = partition, partition.start
        self._held: list[pa.RecordBatch] = []
        self._numbers = np.empty(0, np.int64)
        self._last: tuple[RowType, bool, int, int] | None = None

    def add(self, window: LoadedWindow) -> Iterator[Steps]:
        buffer, size, done = window.buffer, self._partition.batch, 0
        draws = _in_order(buffer, size) if buffer.is_in_order else _drawn(buffer, size, len(self._numbers))
        for batches in draws:
            numbers = window.numbers[done : done + sum(map(len, batches))]
            done += len(numbers)
            self._held += batches
            self._numbers = np.concatenate([self._numbers, numbers]) if len(self._numbers) else numbers
            padding = max(done - (buffer.rows - window.padding), 0)
            self._last = buffer.row_type, not buffer.is_in_order, padding, window.known
            if len(self._numbers) >= size:
                yield self._take(len(self._numbers) - len(self._numbers) % size)

    def finish(self) -> Iterator[Steps]:
        if len(self._numbers) and self._partition.remainder != "drop":
            yield self._take(len(self._numbers))

    def _take(self, count: int) -> Steps:
        assert self._last is not None
        partition, held, (row_type, private, padding, known) = self._partition, self._held, self._last
        joined = held[0] if len(held) == 1 else join([conform_batch(batch, row_type.schema) for batch in held])
        start = self._position
        self._position += -(-count // partition.batch) * partition.step * partition.stride
        stop = min(self._position, known) if partition.stride == 1 else self._position
        steps = Steps(joined, row_type, start, stop, private, self._numbers, padding)
        self._numbers = self._numbers[count:]
        self._held = [joined.slice(count)] if len(self._numbers) else []
        return steps.cut(0, count, start, stop) if self._held else steps


def _drawn(buffer: Buffer, batch: int, held: int) -> Iterator[list[pa.RecordBatch]]:
    """`held` rows of a step came before the buffer's. Cuts fall between batches, which saves joining them."""
    rows = max(buffer.rows_in_a_draw() // batch, 1) * batch
    edges = [0, *range(-held % batch or rows, buffer.rows, rows), buffer.rows]

    def draw(span: tuple[int, int]) -> list[pa.RecordBatch]:
        return [buffer.draw_run(*span)]

    spans = itertools.pairwise(edges)
    yield from ahead(draw, spans, 1, 2) if len(edges) > 3 else map(draw, spans)


def _in_order(buffer: Buffer, batch: int) -> Iterator[list[pa.RecordBatch]]:
    """Single rows need no blocks joined, and so no copy."""
    enough = 1 if batch == 1 else buffer.rows_in_a_draw() * 4
    group, rows = [], 0
    for block in buffer.batches():
        group.append(block)
        rows += block.num_rows
        if rows >= enough:
            yield group
            group, rows = [], 0
    if group:
        yield group
