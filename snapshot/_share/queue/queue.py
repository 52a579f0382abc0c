"""`Queue`."""

import contextlib
import math
import multiprocessing.util
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

from snapshot._arguments import PathLike, StorageOptions, timeout_seconds, whole_number
from snapshot._share.claimant import Claimant
from snapshot._share.queue.consumer import Consumer, Pass
from snapshot._share.queue.loops import Loops
from snapshot._share.queue.producer import Producer, closed_error
from snapshot._share.queue.state import QueueConfig, QueueState
from snapshot._storage.store import Store, open_store
from snapshot._table import identity, ranges
from snapshot._table.begin import begin
from snapshot._table.manifest import Manifest
from snapshot._table.records import QUEUE_PRODUCERS
from snapshot._table.request import Request
from snapshot._table.waiting import has_live_writer
from snapshot._write.workers.mapping import Raised
from snapshot.errors import AlreadyExistsError, InvalidArgumentError, SnapshotError

_WAIT_FOR_A_NEW_RUN = 2.0

_forks: list[None] = []  # one for each of this process, since a fork copies every queue
os.register_at_fork(before=lambda: _forks.append(None))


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
        passes, rows_left_read = _passes_over(config, manifest)
        self._config = replace(config, rows_left_read=rows_left_read)
        self._original_pid: int | None = os.getpid()
        self._start(passes)

    def _start(self, passes: int) -> None:
        self._pid, self._passes = os.getpid(), passes
        self._lock, self._local = threading.Lock(), threading.local()
        self._producer: Producer | None = None
        self._closed = False
        self._creator, self._forks_before, self._is_pickled = threading.current_thread(), len(_forks), False
        self._loops = Loops(self._weak_is_closed())

    def __getstate__(self) -> tuple[QueueConfig, int]:
        self._is_pickled = True
        return self._config, self._passes

    def __setstate__(self, state: tuple[QueueConfig, int]) -> None:
        self._config, self._original_pid, self._remove_folder = state[0], None, None
        self._start(state[1])

    @property
    def path(self) -> str:
        return self._config.store.url

    def put(self, row: Any, timeout: float | None = None) -> None:
        """Add a row. It blocks while about `capacity` rows are unread, for `timeout` seconds at most."""
        self._own_producer().put(row, None if timeout is None else timeout_seconds(timeout))

    def end(self) -> None:
        """Flush, and end this producer's part of the pass. It ends for the consumers once `producers` have."""
        handed_out = self._original_pid == os.getpid() and (self._remove_folder is not None or self._is_copied())
        self._own_producer().end(handed_out)

    def fail(self, error: BaseException) -> None:
        """Pass a producer's exception on: consumers get the rows put so far, and then `SaveFailedError`."""
        if not isinstance(error, BaseException):
            raise InvalidArgumentError(f"fail takes an exception, not {error!r}.")
        self._after_any_fork()
        if self._is_closed():  # the error is most likely the one by which `put` said so
            return
        with contextlib.suppress(SnapshotError):  # the rows matter less than the news
            self._own_producer().flush()
        QueueState(self._config).manifest.fail(self._config.save, Raised.by("a producer", error).failure("the queue"))

    def __iter__(self) -> Iterator[Any]:
        """The rest of this thread's current pass."""
        self._after_any_fork()
        if self._closed or self._is_removed():
            return iter(())
        if not hasattr(self._local, "consumer"):
            self._local.consumer = Consumer(self._config, max(self._passes, _passes_of_an_earlier_run(self._config)))
        consumer = self._local.consumer  # the loop may go on in another thread
        pass_ = Pass(consumer, self._is_closed, self._sole_producer)
        return self._loops.rows(Claimant(pass_.member, pass_), lambda: self._after_loop(consumer, pass_))

    def _after_loop(self, consumer: Consumer, pass_: Pass) -> None:
        if pass_.ended:
            consumer.number += 1
            self._passes = max(self._passes, consumer.number)

    def close(self) -> None:
        """Flush, and wake whoever is blocked on this queue or a copy of it: loops end, and `put` raises."""
        self._close(failed=False)

    def _close(self, failed: bool) -> None:
        self._after_any_fork()
        with self._lock:
            if self._closed:
                return
            self._closed = True
        original = self._original_pid == os.getpid()
        try:
            is_discarded = self._remove_folder is not None or self._is_removed()
            with contextlib.suppress(*[SnapshotError] * is_discarded), contextlib.ExitStack() as stack:
                if self._producer:
                    stack.callback(self._producer.close)
                self._loops.close(failed)
        finally:
            if original and self._remove_folder:
                self._remove_folder()
            elif original:
                self._config.store.put(self._config.closed_mark, [b"closed"], durable=False)

    def __enter__(self) -> Self:
        self._after_any_fork()
        self._loops.in_block = True
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*[SnapshotError] * (kind is not None)):  # the caller's error is the one to show
            self._close(failed=kind is not None)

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
                self._producer = self._producer or Producer(self._config, self._creator, self._weak_is_closed())
        return self._producer

    def _is_copied(self) -> bool:
        return self._is_pickled or len(_forks) > self._forks_before

    def _sole_producer(self) -> str | None:
        """This queue's own producer, if no copy can be another."""
        is_alone = self._original_pid == os.getpid() and not self._is_copied()
        return self._producer.name if self._producer and is_alone else None

    def _weak_is_closed(self) -> Callable[[], bool]:
        """It does not keep the queue alive, and one that is dropped counts as closed."""
        method = weakref.WeakMethod(self._is_closed)
        return lambda: (is_closed := method()) is None or is_closed()

    def _is_removed(self) -> bool:
        return self._config.store.size(identity.NAME) is None

    def _is_closed(self) -> bool:
        if self._closed or self._original_pid == os.getpid():
            return self._closed
        return self._is_removed() or self._config.store.size(self._config.closed_mark) is not None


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


def _passes_over(config: QueueConfig, manifest: Manifest) -> tuple[int, int]:
    """Whoever opens a queue that was left alone starts at its unread rows. In a busy one, all count from the first.

    Returns the passes to skip, and `rows_left_read`.
    """
    if not manifest.head.ends or has_live_writer(manifest):
        return 0, 0
    state, rows = QueueState(config), manifest.head.rows
    done, passes = state.done(), state.passes()
    over = 0
    for number, limit in enumerate(passes.limits):
        early = passes.early_rows(number)
        if ranges.gaps([*done, *early], limit) or ranges.count(ranges.gaps(early, limit)) == rows:
            break
        over += 1
    return over, rows if ranges.count(done) == rows else 0


def _passes_of_an_earlier_run(config: QueueConfig) -> int:
    """A consumer that comes too late for the last pass must see it end. One of a new run, with producers, must not."""
    if not config.rows_left_read:
        return 0
    state, deadline = QueueState(config), time.monotonic() + min(_WAIT_FOR_A_NEW_RUN, config.timeout)
    manifest, delays = state.manifest, config.store.poll_delays()
    while True:
        is_busy = has_live_writer(manifest)
        manifest.refresh()
        if is_busy or manifest.head.rows > config.rows_left_read:
            return sum(end <= config.rows_left_read for end in state.passes().limits)
        if time.monotonic() >= deadline:
            return 0
        time.sleep(next(delays))
