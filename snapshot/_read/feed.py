"""One rank's rows of one epoch, read a window ahead and cut into whole steps."""

import contextlib
import itertools
import threading
import warnings
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._order.layout import Layout
from snapshot._order.partition import Partition
from snapshot._order.randomness import Numbers
from snapshot._read.epoch import Epoch
from snapshot._read.layout import Rows
from snapshot._read.picking import Part, Picker, is_ascending, join
from snapshot._read.pool import Pool
from snapshot._read.prefetch import ahead, thread_pool
from snapshot.errors import SaveFailedError

# A slab is large enough to spread the cost of each call, and small enough to stay in the processor's cache.
_SLAB_BYTES, _SLAB_ROWS = 4 << 20, 8192
_LEAST_SLABS_IN_A_POOL = 16  # those under way must not outweigh it


class Slab(NamedTuple):
    """This rank's rows of one or more steps. Only the last of them can be short."""

    batch: pa.RecordBatch  # see `Pool.draw`
    row_type: RowType
    start: int  # the position of its first step
    stop: int  # the position after its last
    private: bool  # see `decode_columns`

    def ends(self, period: int) -> list[int]:
        """The position after each of its steps, which start `period` apart."""
        return [*range(self.start + period, self.stop, period), self.stop]


class _Parts(NamedTuple):
    """Rows that follow each other, in batches of any size."""

    batches: list[pa.RecordBatch]
    row_type: RowType
    private: bool = False


class Feed:
    def __init__(self, epoch: Epoch, partition: Partition) -> None:
        self._epoch, self._partition, self._view = epoch, partition, epoch.reader.view
        self._rows = Rows(epoch.reader, epoch.selection, bool(epoch.shuffle))
        self._picker = Picker(epoch.reader, remember=True)
        self._cancel = threading.Event()
        self._known = 0  # rows, when last looked at
        # One reader of the stored order can take rows as they come: no step's split depends on what follows.
        self._is_plain = not epoch.shuffle and partition.world_size == partition.stride == 1

    def slabs(self) -> Generator[Slab | None]:
        """It yields None before each wait."""
        partition = self._partition
        held: list[pa.RecordBatch] = []
        count, position, private = 0, partition.start, False

        def slab(rows: int) -> Slab:
            nonlocal held, count, position
            joined = held[0] if len(held) == 1 else join([conform_batch(batch, row_type.schema) for batch in held])
            held, count, start = [joined.slice(rows)] if rows < count else [], count - rows, position
            position += -(-rows // partition.batch) * partition.step * partition.stride
            stop = min(position, self._known) if partition.stride == 1 else position
            return Slab(joined.slice(0, rows), row_type, start, stop, private)

        try:
            with contextlib.closing(self._batches()) as batches:
                for found in batches:
                    if found is None:
                        yield None
                        continue
                    row_type, private = found.row_type, found.private
                    held += found.batches
                    count += sum(map(len, found.batches))
                    if count >= partition.batch:
                        yield slab(count - count % partition.batch)
        except GeneratorExit:  # at exit, the name in the next clause may be gone already
            raise
        except SaveFailedError:
            if count and self._is_plain and partition.remainder != "drop":
                yield slab(count)
            raise
        if count and partition.remainder != "drop":
            yield slab(count)

    def _batches(self) -> Generator[_Parts | None]:
        """The rank's rows in order. While one window's are drawn, a thread reads the next."""
        if self._epoch.must_wait:
            yield None
            self._epoch.wait_for_the_end()
        reads, drawn = self._reads(), 0
        with thread_pool(1) as thread:
            try:
                coming = thread.submit(next, reads, None)
                while (read := coming.result()) is not None:
                    if isinstance(read, int):
                        if not (self._view.poll() and self._view.rows >= read):
                            yield None
                        self._view.wait_for(read)
                        coming = thread.submit(next, reads, None)
                        continue
                    if isinstance(read, Pool):
                        read.seal()  # it may copy, so the next read waits for that: two windows are held at most
                    coming = thread.submit(next, reads, None)
                    slabs = _drawn(read, self._partition.batch, drawn) if isinstance(read, Pool) else _grouped(read)
                    drawn += read.rows if isinstance(read, Pool) else sum(map(len, read.batches))
                    del read
                    yield from slabs
            finally:
                self._cancel.set()

    def _reads(self) -> Iterator[Pool | _Parts | int]:
        """The rank's part of each window; or, where that must wait, how many rows to wait for."""
        final = self._view.complete or self._epoch.selection is not None
        for rows in self._plan():
            if isinstance(rows, int):
                yield rows
            elif self._cancel.is_set():
                return
            elif len(rows):
                rows = self._rows.in_view(rows)
                row_type = self._epoch.row_type(None if final else rows)
                if is_ascending(rows):
                    yield _Parts(self._picker.read(rows, row_type.schema, _batch_of, self._cancel), row_type)
                else:
                    yield Pool(self._picker, rows, row_type, self._cancel)

    def _plan(self) -> Iterator[Numbers | int]:
        partition, layout = self._partition, self._look()
        order, position = self._epoch.order(layout, partition.world_size), partition.start
        while position < layout.rows or not layout.complete:
            window = order.window_at(position, layout) if position < layout.rows else None
            stop = window.stop if window else position
            if window and not layout.complete and not self._is_plain:
                # Whether a step is the short last one decides who gets its rows.
                stop = min(stop, partition.end_of_step(layout.rows) - partition.step)
            if window is None or stop <= position or (self._epoch.shuffle and stop < window.stop):
                yield layout.rows + 1
                layout = self._look()
                continue
            if self._is_plain:
                positions = np.arange(position, stop)
            else:
                positions = partition.positions(position, stop, layout.rows)
            rows = window.rows_at(positions) if len(positions) else positions
            if layout.complete and stop == layout.rows and (padding := partition.padding(stop)) is not None:
                padded = order.window_at(padding, layout)
                assert padded is not None
                rows = np.append(rows, padded.rows_at(np.array([padding])))
            del positions
            yield rows
            position = stop

    def _look(self) -> Layout:
        layout = self._rows.layout()
        self._known = layout.rows
        return layout


def _batch_of(part: Part) -> pa.RecordBatch:
    return part.batch


def _drawn(pool: Pool, batch: int, drawn: int) -> Iterator[_Parts]:
    """`drawn` rows came before the pool's. Cuts fall between batches, which saves joining them."""
    size = min(max(pool.size // _LEAST_SLABS_IN_A_POOL, _SLAB_BYTES // 4), _SLAB_BYTES)
    rows = max(min(size * pool.rows // (pool.size + 1), _SLAB_ROWS) // batch, 1) * batch
    edges = [0, *range(-drawn % batch or rows, pool.rows, rows), pool.rows]

    def draw(span: tuple[int, int]) -> _Parts:
        return _Parts([pool.draw(*span)], pool.row_type, private=True)

    spans = itertools.pairwise(edges)
    yield from ahead(draw, spans, 1, 2) if len(edges) > 3 else map(draw, spans)


def _grouped(parts: _Parts) -> Iterator[_Parts]:
    group, size, rows = [], 0, 0
    for batch in parts.batches:
        group.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + batch.num_rows
        if size >= _SLAB_BYTES or rows >= _SLAB_ROWS or batch is parts.batches[-1]:
            yield _Parts(group, parts.row_type)
            group, size, rows = [], 0, 0


def warn_if_uneven(partition: Partition, rows: int) -> None:
    if partition.is_uneven(rows):
        warnings.warn(
            f"With {rows:,} rows on {partition.world_size} ranks, some ranks get one batch more than others, which "
            'hangs a job that synchronises at each step. remainder="pad" or "drop" makes the step counts equal.',
            stacklevel=3,
        )
