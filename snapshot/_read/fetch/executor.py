"""The executor: it reads a plan's spans, a window ahead, and cuts them where the plan says. It knows no order."""

import bisect
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import pyarrow as pa

from snapshot._format.batches import join
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._prefetch import ThreadPool, ahead, thread_pool
from snapshot._read.fetch.blocks import THREADS_ON_DISK
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.memory import WORTH_GIVING_BACK, give_back_memory
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.readable import Readable
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.spans import Picks, RankSpan, Wait, as_array
from snapshot._storage.clock import RANGES_AT_ONCE
from snapshot.errors import SaveFailedError

_SMALL_COPY = 16 << 20

# The buffers that hold a span's picks, one after another. They are asked for on the reading thread.
# The last may be a function that reads it, if the next span can be read meanwhile.
Load = Callable[[RankSpan, ReadContext], Iterator[Buffer | Callable[[], Buffer]]]


class Batches(NamedTuple):
    """One whole batch or more, end to end."""

    table: pa.RecordBatch  # see `Buffer.draw`
    row_type: RowType
    private: bool  # see `decode_columns`
    picks: Picks
    edges: Sequence[int]  # each batch's first row, and then the number of rows
    positions: Sequence[int]  # after each batch's step


# A `Wait` comes before each wait, so that whoever holds results can hand them on first.
Execution = Generator[Batches | Wait]


class _Loaded(NamedTuple):
    span: RankSpan
    start: int  # the first of its picks that the buffer holds
    buffer: Buffer | None
    is_sealed: bool = False


def execute(
    plan: Iterator[RankSpan | Wait], sources: Sequence[Readable], load: Load, is_final: bool, is_in_order: bool
) -> Execution:
    """It holds two windows: one in use and one being read, or two being read. For the flags, see `ReadContext`."""
    with (
        thread_pool(THREADS_ON_DISK) as drawing,
        thread_pool(THREADS_ON_DISK) as disk,
        thread_pool(RANGES_AT_ONCE) as remote,
        thread_pool(2) as windows,
        thread_pool(1) as thread,
    ):
        reading = ReadContext(is_final, disk_threads=disk, is_in_order=is_in_order, remote_threads=remote)
        reads, cutter, is_last_sealed = _reads(plan, load, reading, windows), _Cutter(drawing), False
        spent: list[Buffer] = []  # the last window, for the reading thread to free

        def read_next(spent: list[Buffer]) -> _Loaded | Future[_Loaded] | Wait | None:
            is_large = any(map(_is_large, spent))
            spent.clear()
            if is_large:
                give_back_memory()
            return next(reads, None)

        try:
            coming = thread.start(read_next, [])
            while (read := coming.result()) is not None:
                if isinstance(read, Wait):
                    spent.clear()
                    yield from _waiting(read, sources[read.source], cutter)
                    coming = thread.start(read_next, [])
                    continue
                # A loop that waits for a window has no use for the last, so its room goes to the one after.
                following = thread.start(read_next, spent) if isinstance(read, Future) and is_last_sealed else None
                read = read.result() if isinstance(read, Future) else read
                if read.buffer and not read.is_sealed:  # it takes the last window's place, so two are held at most
                    spent.clear()
                    read.buffer.seal()
                # The loop waits for this draw, which giving memory back and planning the next read would hold up.
                batches = cutter.add(read)
                first = list(itertools.islice(batches, not following and any(map(_is_large, [*spent, read.buffer]))))
                coming, is_last_sealed = following or thread.start(read_next, spent), read.is_sealed
                while first:
                    yield first.pop()
                yield from batches
                spent = [read.buffer] if read.buffer else []
        finally:
            reading.cancel.set()


def _is_large(window: Buffer | None) -> bool:
    return window is not None and window.is_one_of_many and not window.is_in_order and window.size > WORTH_GIVING_BACK


def _reads(
    plan: Iterator[RankSpan | Wait], load: Load, reading: ReadContext, windows: ThreadPool
) -> Iterator[_Loaded | Future[_Loaded] | Wait]:
    for span in plan:
        if isinstance(span, Wait):
            yield span
        elif not len(span.picks.rows):
            yield _Loaded(span, 0, None)
        else:
            start, buffers = 0, load(span, reading)
            while held := list(itertools.islice(buffers, 1)):  # and popped, or it would outlive the next read
                loaded = functools.partial(_loaded, span._replace(stocked=None), start)
                if isinstance(held[0], Buffer):
                    start += held[0].rows
                    yield loaded(held.pop())
                else:
                    yield windows.start(loaded, held.pop())
                del loaded
        del span


def _loaded(span: RankSpan, start: int, read: Buffer | Callable[[], Buffer]) -> _Loaded:
    """It is sealed here, or the loop would stand still at a window's edge. But the last window is still held."""
    buffer = read if isinstance(read, Buffer) else read()
    small = _SMALL_COPY * buffer.rows // len(span.picks.rows)  # so that a part of a window says how the whole will be
    if is_cheap := buffer.size <= small or buffer.bytes_to_seal() <= max(buffer.size // 8, small):
        buffer.seal()
    return _Loaded(span, start, buffer, is_cheap)


def _waiting(wait: Wait, source: Readable, cutter: "_Cutter") -> Execution:
    try:
        if source.poll()[0] < wait.rows:
            yield wait
        source.wait_for(wait.rows)
    except GeneratorExit:  # at exit, the name in the next clause may be gone already
        raise
    except SaveFailedError:
        if wait.if_it_fails:
            yield from cutter.add(_Loaded(wait.if_it_fails, 0, None))
        raise


class _Cutter:
    """Holds the rows of a batch that began in an earlier draw."""

    def __init__(self, threads: ThreadPool) -> None:
        self._threads = threads
        self._tables: list[pa.RecordBatch] = []
        self._picks: list[Picks] = []
        self._kind: tuple[RowType, bool] | None = None

    def add(self, loaded: _Loaded) -> Iterator[Batches]:
        span, done, buffer, _ = loaded
        if buffer is None:
            if self._tables:
                yield self._take(span, slice(None), 0)
            return
        self._kind, given = (buffer.row_type, not buffer.is_in_order), bisect.bisect_right(span.ends, done)
        ends = span.ends[given : bisect.bisect_right(span.ends, done + buffer.rows)]
        for tables in _in_order(buffer, len(ends)) if buffer.is_in_order else self._drawn(buffer, ends, done):
            start, done = done, done + sum(map(len, tables))
            self._tables += tables
            self._picks.append(span.picks.cut(start, done))
            if (ended := bisect.bisect_right(span.ends, done, given)) > given:
                yield self._take(span, slice(given, ended), done)
                given = ended

    def _take(self, span: RankSpan, batches: slice, done: int) -> Batches:
        """The rows that it holds end before the span's pick number `done`."""
        assert self._kind is not None
        (row_type, private), tables, picks = self._kind, self._tables, Picks.joined(self._picks)
        table = tables[0] if len(tables) == 1 else join([conform_batch(each, row_type.schema) for each in tables])
        ends, positions, shift = span.ends[batches], span.positions[batches], len(table) - done
        if isinstance(ends, range) and ends.start + shift == ends.step:  # with single rows, a list would cost much
            edges: Sequence[int] = range(0, ends[-1] + shift + 1, ends.step)
        else:
            edges = [0, *(as_array(ends) + shift).tolist()]
        if not isinstance(positions, range) or positions[-1] > span.limit:
            positions = as_array(positions).clip(max=span.limit).tolist()
        self._tables, self._picks = [], []
        if (count := edges[-1]) < len(table):
            self._tables, self._picks = [table.slice(count)], [picks.cut(count, None)]
            table, picks = table.slice(0, count), picks.cut(0, count)
        return Batches(table, row_type, private, picks, edges, positions)

    def _drawn(self, buffer: Buffer, ends: range | Numbers, start: int) -> Iterator[list[pa.RecordBatch]]:
        """Cuts fall between batches, which saves joining them. So the rest of one that has begun is drawn alone."""
        batches = max(buffer.rows_in_a_draw() * len(ends) // buffer.rows, 1)
        cuts = (as_array(ends[0 if self._tables else batches - 1 :: batches]) - start).tolist()
        spans = list(itertools.pairwise(dict.fromkeys([0, *cuts, buffer.rows])))

        def draw(span: tuple[int, int]) -> list[pa.RecordBatch]:
            return [buffer.draw_run(*span)]

        return ahead(draw, spans, self._threads, 2) if len(spans) > 2 else map(draw, spans)


def _in_order(buffer: Buffer, batches: int) -> Iterator[list[pa.RecordBatch]]:
    """Single rows need no blocks joined, and so no copy."""
    enough = 1 if batches == buffer.rows else buffer.rows_in_a_draw() * 4
    group, rows = [], 0
    for block in buffer.batches():
        group.append(block)
        rows += block.num_rows
        if rows >= enough:
            yield group
            group, rows = [], 0
    if group:
        yield group
