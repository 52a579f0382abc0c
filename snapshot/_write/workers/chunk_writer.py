"""Rows to chunks: buffers rows, turns them into columns in bulk, and ends each chunk at a known position."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal, Protocol, TypeVar

import pyarrow as pa
from msgspec.structs import replace

from snapshot._format.capture import ByteBudget, capture_each
from snapshot._format.encode import encode_rows
from snapshot._format.features import features_of
from snapshot._format.kinds import size_of
from snapshot._format.plain import plain_batch, rows_after, rows_in
from snapshot._format.rowtype import Conflict
from snapshot._format.shredding import RowCapturer, assembled, encode_captured
from snapshot._notices import Warnings, collecting
from snapshot._table.gate import require
from snapshot._table.records import Chunk, Failure, Output, Position
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.observing.observer import ObservedIterator
from snapshot._write.sources.source import WholeChunk
from snapshot._write.workers.encoder import bytes_to_cut, joined
from snapshot._write.workers.fitting import BATCH_BYTES, FirstRows, Fitted, Fitter
from snapshot._write.workers.positions import Mark, RowPositions
from snapshot._write.workers.signals import undisturbed
from snapshot._write.workers.stream import OpenChunk, Stream

T = TypeVar("T")

_MARK_BYTES = 64
_LEAST_BATCHES, _MANY_ROWS = 16, 256  # in a chunk, and in a batch, for the next to be larger than the first
MOST_BYTES_HELD = 128 << 20  # of a chunk that must stay whole
_MOST_SKIPPED_IN_A_COMMIT = 1000

Commit = Callable[[Output, Position, bool], object]  # the flag says that it is the last
State = Literal["open", "broken", "closed"]


class RowSource(Protocol):
    """What the chunk writer needs to know of where its rows come from."""

    units_are_items: bool
    units_are_chunks: bool
    is_stream: bool
    lenient: bool

    def locate(self, start: int, item: int) -> str: ...


class Stopped(BaseException):
    """Unwinds a producer, past any `except Exception`, once its rows are no longer wanted."""


class ChunkWriter:
    """Rows may be added from any thread while another flushes. Marks come from one producer only.

    It is open while every row that was added is buffered, on its way or committed, and closed once the last is on its
    way. Otherwise it is broken, for good: `fault` says why, and what was committed is a prefix of the rows.
    """

    def __init__(self, stream: Stream, origin: RowSource, start: Position, commit: Commit) -> None:
        self._stream, self._origin, self._commit = stream, origin, commit
        self._positions = RowPositions(start, origin.units_are_items)
        self._rules = stream.options.rules(origin.lenient).after(stream.row_type)
        self._lock = threading.RLock()
        self._state: State = "open"
        self._fault: Failure | BaseException | None = None
        self._rows: list[Any] = []
        self._capturer = RowCapturer()
        self._capturer.expect(stream.row_type)
        self._first_bytes = first = min(BATCH_BYTES, stream.options.chunk_bytes)
        later = max(min(2 * first, stream.options.chunk_bytes // _LEAST_BATCHES), first)
        self._budget = ByteBudget(later, used=later - first)  # for `_rows`; none once stopped
        self._batches: list[pa.RecordBatch] = []
        self._batches_size = 0
        self._has_taken_batches = False  # and not only rows
        self._chunk: OpenChunk | None = None
        self._taken = 0  # rows that have left `_rows`
        self._position = self._committed = start
        self._skipped: list[Failure] = []
        self._item_began = 0.0
        self.raw_size = 0
        self.warnings: Warnings = {}  # about its rows or their source; each goes out with the next commit
        self._warnings_committed = 0

    @property
    def state(self) -> State:
        return self._state if self._stream.error is None else "broken"

    @property
    def fault(self) -> Failure | BaseException | None:
        """What broke it: a row that cannot be stored, in which case those before it are kept, or an exception."""
        return self._fault if self._stream.error is None else self._stream.error

    @property
    def rows(self) -> int:
        """How many have been added."""
        with self._lock:
            return self._taken + len(self._rows)

    def position(self) -> Position:
        with self._lock:
            return self._positions.position(self.rows)

    def stop(self) -> None:
        """Have the producer unwind with `Stopped`. What it has added can still be flushed."""
        self._budget.limit = 0

    def raise_if_stopped(self) -> None:
        if not self._budget.limit or self.state != "open":
            raise Stopped

    def add_rows(self, rows: Iterable[Any]) -> None:
        if type(rows) is ObservedIterator:
            while rows.draw(lambda many: self._capturer.into(self._rows, many, self._budget)):
                self._make_room()
            return
        if type(rows) is list and self._origin.units_are_items:
            rows = rows[self._add_without_copies(rows) :]
        rows = iter(rows)
        while self._capturer.into(self._rows, rows, self._budget):
            self._make_room()

    def _add_without_copies(self, rows: list[Any]) -> int:
        """In batches, for as long as they are plain. Returns how many rows that was."""
        done, size, wanted = 0, self._budget.limit, rows_in(self._first_bytes, rows)
        while done < len(rows) and not self._rows:
            with collecting(self.warnings):
                batch = plain_batch(rows, done, wanted, size, self._rules)
            if batch is None:
                break

            def first(count: int, batch: pa.RecordBatch = batch, start: int = done) -> pa.RecordBatch:
                is_all = count == len(batch)
                return batch if is_all else encode_rows(capture_each(rows[start : start + count]), self._rules)

            with self._lock, undisturbed():
                self._take(len(batch), first, [])
            self._wait_for_room()
            done += len(batch)
            wanted = rows_after(batch, rows, done, size)
        return done

    def add_chunk(self, whole: WholeChunk) -> None:
        with self._lock, undisturbed():
            self._take_rows(len(self._rows))
            self._change(self._accept_whole, whole)
        self._wait_for_room()

    def add_batch(self, batch: pa.RecordBatch) -> None:
        self._has_taken_batches = True
        step = max(batch.num_rows * self._batch_bytes(batch.schema) // max(size_of(batch), 1), 1)
        for start in range(0, batch.num_rows, step):
            piece = batch.slice(start, step)
            with self._lock, undisturbed():
                if self._rows:
                    self._take_rows(len(self._rows))
                self._take(piece.num_rows, lambda count, piece=piece: piece.slice(0, count), [])  # type: ignore[misc]
            self._wait_for_room()

    def mark(
        self, position: Position, *, after_next_row: bool = False, within_item: bool = False, skipped: Any = ()
    ) -> None:
        with self._lock:
            row = self._taken + len(self._rows) + after_next_row
            self._positions.add(tuple.__new__(Mark, (row, position, within_item, skipped)))  # in half the time
        if within_item:
            self._item_began = time.monotonic()
        self._budget.used += _MARK_BYTES
        if self._budget.used >= self._budget.limit and not after_next_row:
            self._make_room()

    def flush(self, item_grace: float = 0) -> bool:
        """Start to commit all that was added, and say whether there was any. Unless it is open, this does nothing.

        The rows of an item that began less than `item_grace` seconds ago may stay, so that chunks end between items.
        """
        with self._lock, undisturbed():
            young = time.monotonic() - self._item_began < item_grace
            self._take_rows(self._whole_items() if young else len(self._rows))
            return bool(self._change(self._seal))

    def close(self) -> None:
        """Start the last commit, unless it is broken."""
        self.stop()  # first, so that another thread's row is either taken or refused
        with self._lock, undisturbed():
            self._take_rows(len(self._rows))
            self._change(self._seal_last)

    def drain(self) -> None:
        self.flush()
        self._stream.drain()

    def _change(self, change: Callable[..., T], *arguments: Any) -> T | None:
        """Every change to the buffers is made here: after one that is cut short, nobody knows what they hold."""
        if self.state != "open":
            return None
        try:
            return change(*arguments)
        except BaseException as error:
            self._state, self._fault = "broken", error
            raise

    def _batch_bytes(self, schema: pa.Schema) -> int:
        wide = min(bytes_to_cut(len(schema)), self._stream.options.chunk_bytes)
        return max(self._first_bytes, wide)

    def _make_room(self) -> None:
        with self._lock, undisturbed():
            self._take_rows(self._whole_items() or len(self._rows))
        self._wait_for_room()

    def _wait_for_room(self) -> None:
        self._stream.wait_for_room()
        self.raise_if_stopped()

    def _whole_items(self) -> int:
        last = self._positions.last
        return max(last.row - self._taken, 0) if last.within_item else len(self._rows)

    def _take_rows(self, count: int) -> None:
        rows = self._rows[:count]
        self._take(count, lambda count: encode_captured(rows[:count], self._rules), rows)

    def _take(self, count: int, first: FirstRows, rows: list[Any]) -> None:
        """`rows` stay in the buffer while they are encoded, which takes longest, so an interrupt there costs none."""
        if self.state == "open":
            with collecting(self.warnings):
                fitted, conflict = Fitter(self._rules, self._stream.row_type).fit(first, count)
            self._change(self._accept, fitted, conflict, rows)

    def _accept(self, fitted: Fitted | None, conflict: Conflict | None, rows: list[Any]) -> None:
        del self._rows[: len(rows)]
        self._budget.used = count = 0
        if fitted:
            schema, count = fitted.batch.schema, fitted.batch.num_rows
            if self._chunk and not self._chunk.holds(fitted.batch):
                self._seal()
            if fitted.row_type != self._stream.row_type:
                self._rules = self._rules.after(fitted.row_type)
                self._capturer.expect(fitted.row_type)
            self._stream.row_type = fitted.row_type
            self._chunk = self._chunk or OpenChunk(schema)
            self._batches.append(fitted.batch)
            self._batches_size += fitted.size
            self._taken += count
        if count < _MANY_ROWS:  # a larger one would save no time, and several are under way
            self._budget.used = max(self._budget.limit - self._first_bytes, 0)
        self._advance(rows[count - 1 : count])
        if self._chunk and self._batches_size >= self._bytes_to_cut(self._chunk):
            self._cut_blocks()
        full = self._chunk and self._chunk.raw_size >= self._stream.options.chunk_bytes
        if full or conflict or len(self._skipped) >= _MOST_SKIPPED_IN_A_COMMIT:
            self._seal()
        if conflict:
            self._refuse_next_row(conflict)

    def _accept_whole(self, whole: WholeChunk) -> None:
        self._seal()
        so_far = self._stream.row_type
        self._stream.row_type = so_far.widen(whole.row_type) if so_far else whole.row_type
        self._chunk = OpenChunk(whole.row_type.schema, raw_size=whole.raw_size, whole=whole)
        self._taken += whole.rows
        self._advance([])

    def _bytes_to_cut(self, chunk: OpenChunk) -> int:
        """The first cut settles a chunk's types, so one that must stay whole waits to see all its rows."""
        waits = self._origin.units_are_chunks and chunk.file is None
        return MOST_BYTES_HELD if waits else self._batch_bytes(chunk.schema) // 2

    def _advance(self, last_row: list[Any]) -> None:
        position, skipped = self._positions.advance(self._taken)
        self._skipped += skipped
        if self._origin.is_stream and position.witness is None:  # with no map between them, a row is its item
            moved = position != replace(self._position, witness=None)
            witness = digest(assembled(last_row[0])) if moved and last_row and not skipped else None
            position = replace(position, witness=witness if moved else self._position.witness)
        self._position = position

    def _refuse_next_row(self, conflict: Conflict) -> None:
        item = self._origin.locate(self._position.unit, self._position.items)
        self._state, self._fault = "broken", Failure("SchemaError", conflict.at(f"the row from {item}"), item)
        self.stop()

    def _cut_blocks(self) -> None:
        batches, size, self._batches, self._batches_size = self._batches, self._batches_size, [], 0
        if batches and self._chunk:
            self._stream.add_batches(self._chunk, joined(batches, self._has_taken_batches), size)

    def _seal_last(self) -> None:
        self._seal(last=True)
        self._state = "closed"

    def _seal(self, last: bool = False) -> bool:
        self._cut_blocks()
        chunk, position, skipped, row_type = self._chunk, self._position, self._skipped, self._stream.row_type
        if not (last or chunk or skipped or position != self._committed):
            return False
        self._chunk, self._committed, self._skipped = None, position, []
        self.raw_size += chunk.raw_size if chunk else 0
        warnings = dict(list(self.warnings.items())[self._warnings_committed :])
        self._warnings_committed += len(warnings)

        def commit(stored: Chunk | None) -> object:
            stored_type = row_type.to_json() if stored and row_type else None
            output = Output(stored, stored_type, self._origin.lenient, skipped, warnings)
            return self._commit(require(output, features_of(row_type.schema)) if row_type else output, position, last)

        self._stream.seal(chunk, commit)
        return True
