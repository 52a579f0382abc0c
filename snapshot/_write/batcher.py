"""Rows to chunks: buffers rows, turns them into columns in bulk, and ends each chunk at a known position."""

import bisect
import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import pyarrow as pa
from msgspec.structs import replace

from snapshot._format.capture import Room, capture_into
from snapshot._format.chunk import MAX_BLOCK_BYTES, serialize_blocks
from snapshot._format.conform import conform_batch
from snapshot._format.declared import fit_batch
from snapshot._format.encode import encode_rows
from snapshot._format.kinds import size_of
from snapshot._format.rowtype import Conflict, RowType, check_names, same_schema
from snapshot._protocol.records import Chunk, Failure, Output, Position
from snapshot._sources.digest import digest
from snapshot._write.signals import undisturbed
from snapshot._write.stream import OpenChunk, Stream
from snapshot._write.trail import Mark, Trail

_BATCH_BYTES = 2 << 20
_MARK_BYTES = 64
_MOST_SKIPPED_IN_A_COMMIT = 1000

Commit = Callable[[Output, Position, bool], object]  # the flag says that it is the last


class Origin(Protocol):
    """What the batcher needs to know of where its rows come from."""

    units_are_items: bool
    is_stream: bool
    lenient: bool

    def locate(self, start: int, item: int) -> str: ...


class Halt(BaseException):
    """Unwinds a producer, past any `except Exception`, once its rows are no longer wanted."""


class Batcher:
    """Rows may be added from any thread while another flushes. Marks come from one producer only."""

    def __init__(self, stream: Stream, origin: Origin, start: Position, commit: Commit) -> None:
        self._stream, self._origin, self._commit = stream, origin, commit
        self._trail = Trail(start, origin.units_are_items)
        self._lock = threading.RLock()
        self._rows: list[Any] = []
        self._room = Room(min(_BATCH_BYTES, stream.settings.chunk_bytes))  # for `_rows`; none once halted
        self._batches: list[pa.RecordBatch] = []
        self._batches_size = 0
        self._chunk: OpenChunk | None = None
        self._taken = 0  # rows that have left `_rows`
        self._position = self._committed = start
        self._skipped: list[Failure] = []
        self._item_began = 0.0
        self._closed = False  # the last commit is made, or an interrupt left the buffers in an unknown state
        self.failure: Failure | None = None  # a row that cannot be stored; those before it are kept
        self.raw_size = 0

    @property
    def rows(self) -> int:
        """How many have been added."""
        with self._lock:
            return self._taken + len(self._rows)

    def position(self) -> Position:
        with self._lock:
            return self._trail.position(self.rows)

    def halt(self) -> None:
        self._room.limit = 0

    def add_rows(self, rows: Iterable[Any]) -> None:
        rows = iter(rows)
        while capture_into(self._rows, rows, self._room):
            self._make_room()

    def add_batch(self, batch: pa.RecordBatch) -> None:
        step = max(batch.num_rows * self._room.limit // max(size_of(batch), 1), 1)
        for start in range(0, batch.num_rows, step):
            piece = batch.slice(start, step)
            with self._changing():
                self._take_rows(len(self._rows))
                self._take(piece.num_rows, lambda count, piece=piece: piece.slice(0, count))  # type: ignore[misc]
            self._wait_for_room()

    def mark(
        self, position: Position, *, after_next_row: bool = False, within_item: bool = False, skipped: Any = ()
    ) -> None:
        with self._lock:
            self._trail.add(Mark(self._taken + len(self._rows) + after_next_row, position, within_item, skipped))
        if within_item:
            self._item_began = time.monotonic()
        self._room.used += _MARK_BYTES
        if self._room.used >= self._room.limit and not after_next_row:
            self._make_room()

    def flush(self, last: bool = False, item_grace: float = 0) -> bool:
        """Start to commit all that was added, and say whether there was any.

        The rows of an item that began less than `item_grace` seconds ago may stay, so that chunks end between items.
        """
        with self._lock:
            if self._closed:
                return False
            with self._changing():
                young = time.monotonic() - self._item_began < item_grace
                self._take_rows(self._whole_items() if young else len(self._rows))
                sealed = self._seal(last and not self.failure)
            self._closed = last
            return sealed

    def flush_then(self, call: Callable[[], object]) -> None:
        """Have `call` made after all that was added is committed, and before anything added later is."""
        with self._lock:
            self.flush()
            if not self.failure:
                self._stream.seal(None, lambda _: call())

    def drain(self) -> None:
        self.flush()
        self._stream.drain()

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock, undisturbed():
            if self._closed:
                raise Halt
            self._closed = True
            yield
            self._closed = False

    def _make_room(self) -> None:
        with self._changing():
            self._take_rows(self._whole_items() or len(self._rows))
        self._wait_for_room()

    def _wait_for_room(self) -> None:
        self._stream.wait_for_room()
        self.raise_if_halted()

    def raise_if_halted(self) -> None:
        if not self._room.limit or self._stream.error:
            raise Halt

    def _whole_items(self) -> int:
        last = self._trail.last
        return max(last.row - self._taken, 0) if last.within_item else len(self._rows)

    def _take_rows(self, count: int) -> None:
        rows = self._rows[:count]
        del self._rows[:count]
        self._room.used = 0
        self._take(count, lambda count: encode_rows(rows[:count], self._origin.lenient), rows)

    def _take(self, count: int, first: Callable[[int], pa.RecordBatch], rows: list[Any] | None = None) -> None:
        """Accept `count` rows, or those before the first that cannot be stored. `first(n)` gives the first n."""
        if self.failure:
            return
        attempt = self._fitted(first, count) if count else None
        if isinstance(attempt, Conflict):
            count = bisect.bisect_left(
                range(1, count + 1), True, key=lambda n: isinstance(self._fitted(first, n), Conflict)
            )
            self._refuse(self._taken + count, self._fitted(first, count + 1))
            attempt = self._fitted(first, count) if count else None
        if isinstance(attempt, tuple):
            batch, row_type = attempt
            if self._chunk and not same_schema(self._chunk.schema, row_type.schema):
                self._seal(last=False)
            self._stream.row_type = row_type
            self._chunk = self._chunk or OpenChunk(row_type.schema)
            self._batches.append(batch)
            self._batches_size += size_of(batch)
            self._taken += count
        self._advance(rows[count - 1 : count] if rows else [])
        if self._batches_size >= self._room.limit // 2:
            self._cut_blocks()
        full = self._chunk and self._chunk.raw_size >= self._stream.settings.chunk_bytes
        if full or len(self._skipped) >= _MOST_SKIPPED_IN_A_COMMIT:
            self._seal(last=False)

    def _advance(self, last_row: list[Any]) -> None:
        position, skipped = self._trail.advance(self._taken)
        self._skipped += skipped
        if self._origin.is_stream and position.witness is None:  # with no map between them, a row is its item
            moved = position != replace(self._position, witness=None)
            witness = (digest(last_row[0]) if last_row and not skipped else None) if moved else self._position.witness
            position = replace(position, witness=witness)
        self._position = position

    def _fitted(self, first: Callable[[int], pa.RecordBatch], count: int) -> tuple[pa.RecordBatch, RowType] | Conflict:
        declared, running = self._stream.settings.schema, self._stream.row_type
        try:
            batch = first(count)
            if running is None or not same_schema(batch.schema, running.schema):
                check_names(pa.struct(list(batch.schema)))
            batch = batch if declared is None else fit_batch(batch, declared)
            if size_of(batch) > MAX_BLOCK_BYTES - _BATCH_BYTES:  # leaving room for the rows that join it
                raise Conflict((), f"is past the limit of {MAX_BLOCK_BYTES >> 20} MiB", "Cut it into several rows.")
            row_type = RowType.of(batch)
            row_type = row_type if running is None else running.widen(row_type, self._origin.lenient)
            return conform_batch(batch, row_type.schema), row_type
        except Conflict as conflict:
            return conflict
        except pa.ArrowInvalid as error:
            return Conflict((), f"does not fit the type of the rows before it ({error})")

    def _refuse(self, row: int, conflict: Any) -> None:
        at = self._trail.position(row)
        item = self._origin.locate(at.unit, at.items)
        self.failure = Failure("SchemaError", conflict.at(f"the row from {item}"), item)
        self.halt()

    def _cut_blocks(self) -> None:
        batches, self._batches, self._batches_size = self._batches, [], 0
        if len(batches) > 1 and batches[0].num_columns:
            with contextlib.suppress(pa.ArrowException):  # some dictionaries cannot be joined
                batches = [pa.concat_batches(batches)]
        if batches and self._chunk:
            self._stream.add_blocks(self._chunk, [block for batch in batches for block in serialize_blocks(batch)])

    def _seal(self, last: bool) -> bool:
        self._cut_blocks()
        chunk, position, skipped, row_type = self._chunk, self._position, self._skipped, self._stream.row_type
        if not (last or chunk or skipped or position != self._committed):
            return False
        self._chunk, self._committed, self._skipped = None, position, []
        self.raw_size += chunk.raw_size if chunk else 0

        def commit(stored: Chunk | None) -> object:
            stored_type = row_type.to_json() if stored and row_type else None
            return self._commit(Output(stored, stored_type, self._origin.lenient, skipped), position, last)

        self._stream.seal(chunk, commit)
        return True
