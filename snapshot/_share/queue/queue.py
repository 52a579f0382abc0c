"""`Queue`."""

import collections
import contextlib
import itertools
import math
import multiprocessing.util
import os
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self

from snapshot._arguments import PathLike, StorageOptions, timeout_seconds, whole_number
from snapshot._share.claimant import Claimant
from snapshot._share.queue.consumer import Consumer, Pass
from snapshot._share.queue.loops import Loops
from snapshot._share.queue.producer import Producer
from snapshot._share.queue.runs import first_pass
from snapshot._share.queue.state import QueueConfig, QueueState
from snapshot._share.queue.writer import ProducerPlace, QueueWriter, closed_error
from snapshot._storage.store import Store, open_store
from snapshot._table.begin import begin
from snapshot._table.manifest import Manifest
from snapshot._table.records import QUEUE_PRODUCERS
from snapshot._table.request import Request
from snapshot._write.workers.outcomes import Raised
from snapshot.errors import AlreadyExistsError, InvalidArgumentError, SnapshotError


class _Local(threading.local):
    """What each thread has of each copy."""

    consumer: Consumer | None = None

    def __init__(self) -> None:
        self.place = ProducerPlace(f"thread {threading.current_thread().name!r}")


class Queue:
    """Rows from any threads and processes to any others, in passes. Pickle it, or open its path again."""

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        capacity: int | None = None,
        producers: int = 1,
        timeout: float | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        limit = math.inf if capacity is None else whole_number("capacity", capacity, 1)
        patience = timeout_seconds(timeout)
        self._remove_folder = None
        if path is None:
            path = tempfile.mkdtemp(prefix="snapshot-queue-")
            # Copies may outlive this object. At exit this runs only here, after child processes have been joined.
            self._remove_folder = multiprocessing.util.Finalize(None, _remove, (path,), exitpriority=-100)
        store = open_store(path, storage_options, patience)
        manifest = _open(store, whole_number("producers", producers, 1))
        save = manifest.head.save
        mark = f"groups/.closed/{store.clock.token()}"
        config = QueueConfig(store, manifest.id, save, limit, int(save.fingerprint[QUEUE_PRODUCERS]), patience, mark)
        self._config = config
        self._original_pid: int | None = os.getpid()
        self._start(first_pass(config, manifest))

    def _start(self, passes: int) -> None:
        self._pid, self._passes = os.getpid(), passes
        self._lock, self._local = threading.Lock(), _Local()
        self._writer: QueueWriter | None = None
        self._seats = collections.Counter[int]()  # for each pass, how many of our `producer`s began in it
        self._numbers = itertools.count(1)
        self._state: QueueState | None = None
        self._closed = False
        self._loops = Loops(self._weak_is_closed())

    def __getstate__(self) -> tuple[QueueConfig, int]:
        return self._config, self._passes

    def __setstate__(self, state: tuple[QueueConfig, int]) -> None:
        self._config, self._original_pid, self._remove_folder = state[0], None, None
        self._start(state[1])

    @property
    def path(self) -> str:
        return self._config.store.url

    def put(self, row: Any, timeout: float | None = None) -> None:
        """Add a row. It blocks while about `capacity` rows are unread, for `timeout` seconds at most."""
        self._own_writer().put(self._local.place, row, timeout)

    def end(self) -> None:
        """Flush, and end this thread's part of the pass. It ends for the consumers once `producers` have."""
        self._own_writer().end(self._local.place)

    def producer(self) -> Producer:
        """A producer of its own, for a pool's task or for one loop that plays several.

        It begins in the open pass, or in a later one if this copy has made `producers` of them for that.
        """
        self._after_any_fork()
        with self._lock:
            self._check_is_open()
            number = 0
            if self._config.producers > 1:
                self._state = self._state or QueueState(self._config)
                numbers = itertools.count(self._state.poll_passes().open)
                number = next(number for number in numbers if self._seats[number] < self._config.producers)
                self._seats[number] += 1
            return Producer(self, f"producer {next(self._numbers)}", number)

    def _free_seat(self, number: int) -> None:
        with self._lock:
            self._seats[number] = max(self._seats[number] - 1, 0)

    def fail(self, error: BaseException) -> None:
        """Pass a producer's exception on: consumers get the rows put so far, and then `SaveFailedError`."""
        if not isinstance(error, BaseException):
            raise InvalidArgumentError(f"fail takes an exception, not {error!r}.")
        self._after_any_fork()
        if self._is_closed():  # the error is most likely the one by which `put` said so
            return
        with contextlib.suppress(SnapshotError):  # the rows matter less than the news
            self._own_writer().flush()
        QueueState(self._config).manifest.fail(self._config.save, Raised.by("a producer", error).failure("the queue"))

    def __iter__(self) -> Iterator[Any]:
        """The rest of this thread's current pass."""
        self._after_any_fork()
        if self._closed or self._config.is_removed():
            return iter(())
        if self._local.consumer is None:
            self._local.consumer = Consumer(self._config, self._passes)
        consumer = self._local.consumer  # the loop may go on in another thread
        pass_ = Pass(consumer, self._weak_is_closed())
        return self._loops.rows(Claimant(pass_.member, pass_), lambda: self._after_loop(consumer, pass_))

    def _after_loop(self, consumer: Consumer, pass_: Pass) -> None:
        if pass_.ended:
            consumer.number += 1
            self._passes = max(self._passes, consumer.number)

    def close(self) -> None:
        """Flush, and wake whoever is blocked on this queue or a copy of it: loops end, and `put` raises."""
        at_exit = not threading.current_thread().is_alive()  # where nothing tells how the program ended
        self._close(failed=at_exit or sys.exception() is not None)  # as in a `finally`

    def _close(self, failed: bool) -> None:
        self._after_any_fork()
        with self._lock:
            if self._closed:
                return
            self._closed = True
        original = self._original_pid == os.getpid()
        try:
            is_discarded = self._remove_folder is not None or self._config.is_removed()
            with contextlib.suppress(*[SnapshotError] * is_discarded), contextlib.ExitStack() as stack:
                if self._writer:
                    stack.callback(self._writer.close)
                self._loops.close(failed)
        finally:
            if original and self._remove_folder:
                self._remove_folder()
            elif original:
                self._config.store.put(self._config.closed_mark, [b"closed"], durable=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*[SnapshotError] * (kind is not None)):  # the caller's error is the one to show
            self._close(failed=kind is not None)

    def __repr__(self) -> str:
        return f"<Queue at {self.path}>"

    def _after_any_fork(self) -> None:
        if self._pid != os.getpid():
            self._start(self._passes)

    def _own_writer(self) -> QueueWriter:
        self._after_any_fork()
        if self._writer is None or self._closed:
            with self._lock:
                self._check_is_open()
                self._writer = self._writer or QueueWriter(self._config, self._weak_is_closed())
        return self._writer

    def _check_is_open(self) -> None:
        if self._closed or self._config.is_removed():
            raise closed_error(self.path)

    def _weak_is_closed(self) -> Callable[[], bool]:
        """It does not keep the queue alive, and one that is dropped counts as closed."""
        method = weakref.WeakMethod(self._is_closed)
        return lambda: (is_closed := method()) is None or is_closed()

    def _is_closed(self) -> bool:
        if self._closed or self._original_pid == os.getpid():
            return self._closed
        return self._config.is_removed() or self._config.store.size(self._config.closed_mark) is not None


def _remove(folder: str) -> None:
    """It is moved first, so that nobody who is still at work can add files to it."""
    with contextlib.suppress(OSError):
        os.rename(folder, f"{folder}-closed")
        folder += "-closed"
    shutil.rmtree(folder, ignore_errors=True)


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
