"""A producer that publishes its own chunks: what `Writer`, `Queue` and `save(finish=False)` share."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from snapshot._notices import show_warning
from snapshot._table.heartbeat import Heartbeat, Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.pushing import push
from snapshot._table.records import Failure, Output, Position, Save
from snapshot._table.streams import new_stream
from snapshot._write.workers.background import beating, flushing
from snapshot._write.workers.chunk_writer import ChunkWriter, RowSource, Stopped
from snapshot._write.workers.exiting import before_exit
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.stream import Stream
from snapshot._write.workers.tracer import Tracer
from snapshot.errors import FailedPreconditionError, InvalidArgumentError, SaveFailedError, SnapshotError


class _Caller:
    units_are_items = units_are_chunks = is_stream = lenient = False

    def locate(self, start: int, item: int) -> str:
        return f"this writer's row {item}"


_open_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Session:
    def __init__(self, manifest: Manifest, save: Save, options: SaveOptions, origin: RowSource | None = None) -> None:
        store = manifest.store
        self.manifest, self.save, self._options = manifest, save, options
        self._stream = Stream(store, new_stream(store, save), options)
        self.chunk_writer = ChunkWriter(self._stream, origin or _Caller(), Position(0), self._commit)
        self.tracer: Tracer | None = None
        self._pid = os.getpid()
        self._rows_confirmed = 0
        self.closed_by_exit = False
        self._threads_ended = False
        heartbeat = Heartbeat(Pulses.of_save(store, save.id), self._stream.name, options.lease)
        with contextlib.ExitStack() as stack:
            stack.callback(self._stream.close)
            stack.enter_context(beating(heartbeat, self._stream))
            stack.enter_context(flushing(self._stream, lambda: self.chunk_writer))
            self._background = stack.pop_all()
        self._closing = threading.Lock()
        _open_sessions.add(self)

    @property
    def name(self) -> str:
        """Of its stream, and of its heartbeat."""
        return self._stream.name

    @property
    def closed(self) -> bool:
        return self._threads_ended or self.chunk_writer.state == "closed"

    def _commit(self, output: Output, position: Position, last: bool) -> None:
        for message in output.warnings.values():
            show_warning(message)
        if self.tracer:
            output = self.tracer.traced(output, position)
        if output.chunk or output.skipped or output.warnings:
            push(self.manifest, self.save, output, max_errors=self._options.max_errors)

    def add_rows(self, rows: Iterable[Any]) -> None:
        self._check_usable()
        try:
            self.chunk_writer.add_rows(rows)
        except Stopped:
            self._explain_stop()

    def add_batch(self, batch: pa.RecordBatch) -> None:
        self._check_usable()
        try:
            self.chunk_writer.add_batch(batch)
        except Stopped:
            self._explain_stop()

    def unpublished(self) -> int:
        return self.chunk_writer.rows - self._stream.totals["rows"]

    def flush(self) -> None:
        self._check_usable()
        self.chunk_writer.flush()
        self.check_stored()

    def close(self) -> None:
        """Flush, and stop the threads. A call that is interrupted can be made again."""
        with self._closing:
            if self._pid != os.getpid():
                return
            if self._threads_ended:
                if self.closed_by_exit:  # its owner has yet to hear how that went
                    self.check_stored()
                return
            try:
                self.chunk_writer.close()
            finally:
                if self.chunk_writer.state != "open":
                    self._stream.wait()
                    self._background.close()
                    self._threads_ended = True
                    _open_sessions.discard(self)
            self.check_stored()

    def check_stored(self) -> None:
        """Wait for the rows that are flushed, and raise unless all are published."""
        if self._pid != os.getpid():
            return
        rows = self.chunk_writer.rows
        self._stream.wait()
        self._raise_if_broken()
        if rows > self._rows_confirmed:  # a commit succeeds in whatever has taken a removed snapshot's place
            self.manifest.check_still_there()
            self._rows_confirmed = rows

    def _check_usable(self) -> None:
        if self.chunk_writer.state != "open":
            self._explain_stop()
        if self._pid != os.getpid():
            raise FailedPreconditionError(
                "A Writer cannot be used after a fork. Open one in each process, with mode='append', finish=False."
            )

    def _raise_if_broken(self) -> None:
        fault = self.chunk_writer.fault
        if isinstance(fault, Failure):
            raise fault.error()
        if isinstance(fault, SnapshotError):
            with self.manifest.blaming_removal():
                raise fault
        if fault is not None:
            raise SaveFailedError(
                f"The writer of {self.manifest.store.url} was cut short by {fault!r}, and has stored only its first "
                f"{self._stream.totals['rows']:,} rows. Open another with mode='resume', and write the rest again."
            ) from fault

    def _explain_stop(self) -> None:
        if self.closed_by_exit and threading.current_thread().daemon:
            raise SystemExit  # it ends the thread quietly, a moment before Python would
        self._raise_if_broken()
        if self.closed_by_exit:
            raise InvalidArgumentError(
                f"The writer of {self.manifest.store.url} was closed because the main thread ended. Have the main "
                "thread join the threads that write."
            )
        raise InvalidArgumentError(
            f"The writer of {self.manifest.store.url} is closed. Open another with mode='append'."
        )


def _flush_forgotten() -> None:
    for session in list(_open_sessions):
        session.closed_by_exit = True
        try:
            session.close()
        except SnapshotError as error:
            show_warning(f"a writer that was never closed lost its last rows: {error}")


before_exit(_flush_forgotten)
