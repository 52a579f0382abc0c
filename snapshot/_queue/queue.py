"""`Queue`."""

import contextlib
import functools
import math
import multiprocessing.util
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from snapshot._arguments import PathLike, StorageOptions, timeout_seconds, whole_number
from snapshot._protocol import identity
from snapshot._protocol.begin import Request, begin
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import QUEUE_PRODUCERS, Save
from snapshot._queue.consumer import Pass
from snapshot._queue.producer import Producer, closed_error
from snapshot._queue.state import QueueState
from snapshot._share.claimant import Claimant
from snapshot._storage.store import Store, open_store
from snapshot._table.waiting import has_live_writer
from snapshot._write.mapping import Raised
from snapshot.errors import AlreadyExistsError, InvalidArgumentError, SnapshotError

_WAIT_FOR_A_NEW_RUN = 2.0


@dataclass(frozen=True)
class _Address:
    store: Store
    snapshot: str
    save: Save
    capacity: float
    producers: int
    closed_mark: str  # the file by which the original tells its copies in other processes that it has closed
    rows_left_read: int = 0  # all there were, if it was opened with every row read and no producer alive

    def state(self) -> QueueState:
        return QueueState(self.store, self.snapshot, self.save, self.producers)


class Queue:
    """Rows from any threads and processes to any others, in passes. Pickle it, or open its path again."""

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        capacity: int | None = None,
        producers: int = 1,
        storage_options: StorageOptions = None,
    ) -> None:
        limit = math.inf if capacity is None else whole_number("capacity", capacity, 1)
        self._remove_folder = None
        if path is None:
            path = tempfile.mkdtemp(prefix="snapshot-queue-")
            # Copies may outlive this object. At exit this runs only here, after child processes have been joined.
            self._remove_folder = multiprocessing.util.Finalize(None, _remove, (path,), exitpriority=-100)
        store = open_store(path, storage_options)
        manifest = _open(store, whole_number("producers", producers, 1))
        save = manifest.head.save
        mark = f"groups/.closed/{store.clock.token()}"
        address = _Address(store, manifest.id, save, limit, int(save.fingerprint[QUEUE_PRODUCERS]), mark)
        passes, rows_left_read = _passes_over(address, manifest)
        self._address = replace(address, rows_left_read=rows_left_read)
        self._original_pid: int | None = os.getpid()
        self._start(passes)

    def _start(self, passes: int) -> None:
        self._pid, self._passes = os.getpid(), passes
        self._lock, self._local = threading.Lock(), threading.local()
        self._producer: Producer | None = None
        self._closed = False

    def __getstate__(self) -> tuple[_Address, int]:
        return self._address, self._passes

    def __setstate__(self, state: tuple[_Address, int]) -> None:
        self._address, self._original_pid, self._remove_folder = state[0], None, None
        self._start(state[1])

    @property
    def path(self) -> str:
        return self._address.store.url

    def put(self, row: Any, timeout: float | None = None) -> None:
        """Add a row. It blocks while about `capacity` rows are unread, for `timeout` seconds at most."""
        self._own_producer().put(row, math.inf if timeout is None else timeout_seconds(timeout))

    def end(self) -> None:
        """Flush. The pass ends, for every consumer, after `producers` of these."""
        self._own_producer().flush(end_pass=True)

    def fail(self, error: BaseException) -> None:
        """Pass a producer's exception on: consumers get the rows put so far, and then `SaveFailedError`."""
        if not isinstance(error, BaseException):
            raise InvalidArgumentError(f"fail takes an exception, not {error!r}.")
        self._after_any_fork()
        if self._is_closed():  # the error is most likely the one by which `put` said so
            return
        with contextlib.suppress(SnapshotError):  # the rows matter less than the news
            self._own_producer().flush(end_pass=False)
        self._address.state().manifest.fail(self._address.save, Raised.by("a producer", error).failure("the queue"))

    def __iter__(self) -> Iterator[Any]:
        """The rest of this thread's current pass."""
        self._after_any_fork()
        if self._closed or self._is_removed():
            return iter(())
        if not hasattr(self._local, "passes"):
            self._local.state = self._address.state()
            self._local.reader, self._local.passes = self._local.state.reader(), self._passes
            self._local.passes = max(self._local.passes, _passes_of_an_earlier_run(self._address))
        local = vars(self._local)  # the loop may go on in another thread
        return self._rows(
            Pass(local["state"], local["reader"], local["passes"], self._address.capacity, self._is_closed), local
        )

    def _rows(self, pass_: Pass, local: dict[str, Any]) -> Iterator[Any]:
        claimant = Claimant(local["state"].member(), pass_)
        # A loop that is still open at exit is closed too late to use the store.
        at_exit = weakref.finalize(claimant, claimant.abandon, last_is_done=True)
        try:
            for row in claimant.items():
                yield row
                if self._closed:
                    return
        except SnapshotError:
            if not self._is_closed():  # closing may have removed the folder
                raise
        finally:
            if at_exit.detach():
                with contextlib.suppress(*[SnapshotError] * self._is_closed()):
                    claimant.close(last_is_done=True)
        if pass_.ended:
            local["passes"] += 1
            self._passes = max(self._passes, local["passes"])

    def close(self) -> None:
        """Flush, and wake whoever is blocked on this queue or a copy of it: loops end, and `put` raises."""
        self._after_any_fork()
        with self._lock:
            if self._closed:
                return
            self._closed = True
        original = self._original_pid == os.getpid()
        try:
            if self._producer:
                with contextlib.suppress(*[SnapshotError] * (self._remove_folder is not None or self._is_removed())):
                    self._producer.close()
        finally:
            if original and self._remove_folder:
                self._remove_folder()
            elif original:
                self._address.store.put(self._address.closed_mark, [b"closed"], durable=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*[SnapshotError] * (kind is not None)):  # the caller's error is the one to show
            self.close()

    def __repr__(self) -> str:
        return f"<Queue at {self.path}>"

    def _after_any_fork(self) -> None:
        if self._pid != os.getpid():
            self._start(self._passes)

    def _own_producer(self) -> Producer:
        self._after_any_fork()
        if self._producer is None or self._closed:
            with self._lock:
                if self._closed or self._is_removed():
                    raise closed_error(self.path)
                address, is_closed = self._address, functools.partial(_is_closed_or_dropped, weakref.ref(self))
                self._producer = self._producer or Producer(
                    address.state, address.save, address.capacity, address.producers, is_closed
                )
        return self._producer

    def _is_removed(self) -> bool:
        return self._address.store.size(identity.NAME) is None

    def _is_closed(self) -> bool:
        if self._closed or self._original_pid == os.getpid():
            return self._closed
        return self._is_removed() or self._address.store.size(self._address.closed_mark) is not None


def _remove(folder: str) -> None:
    """It is moved first, so that nobody who is still at work can add files to it."""
    with contextlib.suppress(OSError):
        os.rename(folder, f"{folder}-closed")
        folder += "-closed"
    shutil.rmtree(folder, ignore_errors=True)


def _is_closed_or_dropped(reference: "weakref.ref[Queue]") -> bool:
    queue = reference()
    return queue is None or queue._is_closed()


def _open(store: Store, producers: int) -> Manifest:
    manifest = Manifest.find(store)
    if manifest is None:
        with contextlib.suppress(AlreadyExistsError):
            begin(store, Request("create", "pushed", fingerprint={QUEUE_PRODUCERS: str(producers)}))
        manifest = Manifest.find(store)
    stored = manifest.head.save.fingerprint.get(QUEUE_PRODUCERS) if manifest else None
    if manifest is None or stored is None:  # a queue deletes what it has handed out
        raise AlreadyExistsError(f"{store.url} holds something that is not a queue. Choose a new or empty path.")
    if producers not in (1, int(stored)):
        raise InvalidArgumentError(f"The queue at {store.url} has producers={stored}, not {producers}.")
    return manifest


def _passes_over(address: _Address, manifest: Manifest) -> tuple[int, int]:
    """Whoever opens a queue that was left alone starts at its unread rows. In a busy one, all count from the first.

    Returns the passes to skip, and `rows_left_read`.
    """
    if not manifest.head.ends or has_live_writer(manifest):
        return 0, 0
    state, rows = address.state(), manifest.head.rows
    read = state.rows_read()
    over = sum(end <= read and end < rows for end in state.pass_ends(state.reader().view.catalog))
    return over, rows if read == rows else 0


def _passes_of_an_earlier_run(address: _Address) -> int:
    """A consumer that comes too late for the last pass must see it end. One of a new run, with producers, must not."""
    if not address.rows_left_read:
        return 0
    state, deadline = address.state(), time.monotonic() + _WAIT_FOR_A_NEW_RUN
    manifest, delays = state.manifest, address.store.poll_delays()
    while True:
        is_busy = has_live_writer(manifest)
        manifest.refresh()
        if is_busy or manifest.head.rows > address.rows_left_read:
            return sum(end <= address.rows_left_read for end in state.pass_ends(state.reader().view.catalog))
        if time.monotonic() >= deadline:
            return 0
        time.sleep(next(delays))
