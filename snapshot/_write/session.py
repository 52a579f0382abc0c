"""A producer that publishes its own chunks: what `Writer`, `Queue` and `save(finish=False)` share."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from snapshot._notices import notice
from snapshot._protocol.heartbeat import Heartbeat, Pulses
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.pushing import push
from snapshot._protocol.records import Output, Position, Save
from snapshot._write.background import beating, flushing
from snapshot._write.batcher import Batcher, Halt, Origin
from snapshot._write.exiting import before_exit
from snapshot._write.settings import Settings
from snapshot._write.stream import Stream, stream_name
from snapshot.errors import FailedPreconditionError, InvalidArgumentError, SnapshotError


class _Caller:
    units_are_items = is_stream = lenient = False

    def locate(self, start: int, item: int) -> str:
        return f"this writer's row {item}"


_open_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()


class Session:
    def __init__(self, manifest: Manifest, save: Save, settings: Settings, origin: Origin | None = None) -> None:
        store = manifest.store
        self.manifest, self.save, self._settings = manifest, save, settings
        self._stream = Stream(store, stream_name(store, save), settings)
        self.batcher = Batcher(self._stream, origin or _Caller(), Position(0), self._commit)
        self._pid = os.getpid()
        self._rows_confirmed = 0
        self.closed = self.closed_by_exit = False
        heartbeat = Heartbeat(Pulses.of_save(store, save.id), self._stream.name, settings.lease)
        with contextlib.ExitStack() as stack:
            stack.callback(self._stream.close)
            stack.enter_context(beating(heartbeat, self._stream))
            stack.enter_context(flushing(self._stream, lambda: self.batcher))
            self._background = stack.pop_all()
        self._closing = threading.Lock()
        _open_sessions.add(self)

    def _commit(self, output: Output, position: Position, last: bool) -> None:
        if output.chunk or output.skipped:
            push(self.manifest, self.save, output, max_errors=self._settings.max_errors)

    def add_rows(self, rows: Iterable[Any]) -> None:
        self._check_usable()
        try:
            self.batcher.add_rows(rows)
        except Halt:
            self._explain_halt()
        if self.closed:  # by another thread, perhaps just before the row went in
            self._explain_halt()

    def add_batch(self, batch: pa.RecordBatch) -> None:
        self._check_usable()
        try:
            self.batcher.add_batch(batch)
        except Halt:
            self._explain_halt()

    def unpublished(self) -> int:
        return self.batcher.rows - self._stream.totals["rows"]

    def flush(self, end_pass: bool = False) -> None:
        self._check_usable()
        if end_pass:
            self.batcher.flush_then(lambda: push(self.manifest, self.save, Output(), end_pass=True))
        self.batcher.flush()
        self._drain()

    def close(self) -> None:
        """Flush, and stop the threads."""
        with self._closing:
            if self._pid != os.getpid():
                return
            if self.closed:
                if self.closed_by_exit:  # its owner has yet to hear how that went
                    self._raise_if_broken()
                return
            self.closed = True
            with self._background:
                self.batcher.flush(last=True)
                self._drain()

    def _drain(self) -> None:
        rows = self.batcher.rows
        with self.manifest.blaming_removal():
            self._stream.drain()
        self._raise_if_broken()
        if rows > self._rows_confirmed:  # a commit succeeds in whatever has taken a removed snapshot's place
            self.manifest.check_still_there()
            self._rows_confirmed = rows

    def _check_usable(self) -> None:
        if self.closed or self._stream.error or self.batcher.failure:
            self._explain_halt()
        if self._pid != os.getpid():
            raise FailedPreconditionError(
                "A Writer cannot be used after a fork. Open one in each process, with mode='append', finish=False."
            )

    def _raise_if_broken(self) -> None:
        if self._stream.error:
            with self.manifest.blaming_removal():
                raise self._stream.error
        if self.batcher.failure:
            raise self.batcher.failure.error()

    def _explain_halt(self) -> None:
        if self.closed_by_exit and threading.current_thread().daemon:
            raise SystemExit  # it ends the thread quietly, a moment before Python would
        self._raise_if_broken()
        if self.closed_by_exit:
            raise InvalidArgumentError(
                f"The writer of {self.manifest.store.url} was closed because the main thread ended. Have the main "
                "thread join the threads that write."
            )
        raise InvalidArgumentError(f"The writer of {self.manifest.store.url} is closed, or was interrupted.")


def _flush_forgotten() -> None:
    for session in list(_open_sessions):
        if session.closed:
            continue
        session.closed_by_exit = True
        try:
            session.close()
        except SnapshotError as error:
            notice(f"a writer that was never closed lost its last rows: {error}")


before_exit(_flush_forgotten)
