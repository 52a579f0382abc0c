"""One version of a snapshot, which may still be growing."""

import functools
import os
import threading
from typing import Any

import numpy as np

from snapshot._format.rowtype import RowType
from snapshot._storage.store import Store
from snapshot._storage.timer import AbandonedError
from snapshot._table import retention
from snapshot._table.catalog import Catalog
from snapshot._table.id_files import read_ids
from snapshot._table.log import paged_name
from snapshot._table.manifest import COPYING, Manifest
from snapshot._table.records import QUEUE_PRODUCERS, Head, corrupt
from snapshot._table.row_ids import Numbering, RowIds
from snapshot._table.summaries import ChunkTable
from snapshot._table.waiting import Waiter
from snapshot.errors import FailedPreconditionError, NotFinishedError, NotFoundError, SaveFailedError


class Version:
    """Thread-safe and picklable. Its chunks only ever grow at the end.

    One that does not follow the save keeps the rows that it was opened with.
    """

    chunks: ChunkTable

    def __init__(self, catalog: Catalog, head: Head, follows: bool, timeout: float) -> None:
        self.catalog, self.head, self.follows, self.timeout = catalog, head, follows, timeout
        self.store, self.id = catalog.manifest.store, catalog.manifest.id
        self._starts = np.zeros(1, np.int64)
        self._lock = threading.Lock()
        self._lock_pid = os.getpid()
        self._adopt(head)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.store, self.id, self.head, self.follows, self.timeout)

    @property
    def complete(self) -> bool:
        """Whether the end is known."""
        return not self.follows or self.head.state == "finished"

    @property
    def rows(self) -> int:
        return self.head.rows

    @property
    def starts(self) -> np.ndarray[Any, Any]:
        """The number of each chunk's first row, and then the number of rows."""
        head = self.head
        return self._starts[: head.chunks - head.first_chunk + 1]

    @property
    def row_type(self) -> RowType:
        return self.catalog.manifest.row_type(self.head.type_at)

    @property
    def row_ids(self) -> RowIds:
        """Of the rows so far. Nothing is read for them until a rewrite has deleted or changed a row."""
        return self._stored_ids.with_rows(self.rows)

    @functools.cached_property
    def _stored_ids(self) -> RowIds:
        return read_ids(self.catalog.manifest, self.head)

    @functools.cached_property
    def numbering(self) -> Numbering:
        return self.catalog.numbering_of(self.head)

    def row_type_at(self, chunk: int) -> RowType:
        """The type of the rows as of when a chunk was published."""
        return self.catalog.manifest.row_type(int(self.chunks[chunk]["type_at"]))

    def poll(self, thorough: bool = False) -> bool:
        """Look once for news of the save, and say whether there was any."""
        if self._lock_pid != os.getpid():  # a thread that the fork left behind may hold it
            self._lock, self._lock_pid = threading.Lock(), os.getpid()
        with self._lock:
            if self.complete:
                return False
            self.catalog.poll(thorough)
            return self._catch_up()

    def _catch_up(self) -> bool:
        """The catalog may be ahead without any news, as it is when a version has been unpickled."""
        head = self.catalog.heads[self.head.save.lineage]
        if head is self.head:
            return False
        self._adopt(head)
        return True

    def _adopt(self, head: Head) -> None:
        chunks = self.catalog.chunks_of(head)
        rows, known = chunks["rows"], len(self.starts) if self._starts.size > 1 else 1
        if len(rows) >= len(self._starts):
            self._starts = np.concatenate([self._starts[:known], np.zeros(2 * len(rows) + 1 - known, np.int64)])
        self._starts[known : len(rows) + 1] = self._starts[known - 1] + np.cumsum(rows[known - 1 :], dtype=np.int64)
        if self._starts[len(rows)] != head.rows:
            log = self.catalog.manifest.log
            raise corrupt(self.store, paged_name(log.folder, log.length - 1), "it miscounts the rows before it")
        self.chunks, self.head = chunks, head

    def wait_for(self, rows: float, stop: threading.Event | None = None) -> bool:
        """Wait until there are this many rows. False if the version ends with fewer, or once `stop` is set.

        Raises `SaveFailedError` if the save stops short, and `WaitTimeoutError`.
        """
        if self.rows >= rows or self.complete:
            return self.rows >= rows
        waiter = Waiter(self.store, self.timeout, stop)
        try:
            with waiter.limiting():
                return self._wait_for(rows, waiter)
        except AbandonedError:
            if stop and stop.is_set():
                return False
            raise

    def _wait_for(self, rows: float, waiter: Waiter) -> bool:
        while self.rows < rows and not self.complete:
            checking = waiter.is_time_to_check()
            if self.poll(thorough=checking):
                waiter.progressed()
            elif self.rows < rows and not self.complete:
                error = self.stopped_short()
                if error and self.rows < rows:
                    raise error
                if checking:
                    self.check_on(waiter)
                if not waiter.pause(self.waited_for(), is_found=True):
                    return False
        return self.rows >= rows

    def stopped_short(self) -> SaveFailedError | None:
        """Why the rows that it follows will not come, as of the last `poll`."""
        with self._lock:
            return None if self.complete else self.catalog.stopped_short(self.head.save.lineage)

    def check_on(self, waiter: Waiter) -> None:
        with waiter.limiting(), self._lock:  # it moves the manifest, which must not happen in the middle of a poll
            waiter.check_on(self.catalog.manifest)
            if self.catalog.catch_up() and self._catch_up():
                waiter.progressed()

    def check_not_pruned(self) -> None:
        """For a reader that misses a chunk."""
        retention.check_not_pruned(self.catalog.manifest, self.catalog.heads[self.head.save.lineage])

    def waited_for(self) -> str:
        return f"version {self.head.version} of {self.store.url}, which has {self.rows:,} rows"


def _reopen(store: Store, id_: str, head: Head, follows: bool, timeout: float) -> Version:
    manifest = Manifest(store, id_)
    if not manifest.refresh():
        raise NotFoundError(f"The snapshot at {store.url} is gone, or this process cannot see it.")
    return Version(Catalog(manifest, since=head), head, follows, timeout)


def refuse_a_queue(manifest: Manifest) -> None:
    if QUEUE_PRODUCERS in manifest.head.save.fingerprint:
        raise FailedPreconditionError(
            f"{manifest.store.url} is a queue, which deletes the rows that it hands out. Open it with snapshot.Queue."
        )


def _wait_for_manifest(store: Store, timeout: float) -> Manifest:
    waiter = Waiter(store, timeout)
    with waiter.limiting():
        while (manifest := Manifest.find(store, read_ahead=True)) is None:
            waiter.pause(f"a snapshot to appear at {store.url}", say_after=0)
    return manifest


def _tagged(manifest: Manifest, name: str, waiter: Waiter | None) -> int:
    state = retention.read(manifest)
    while waiter and name not in state.tags:
        waiter.pause(f"the tag {name!r} of {manifest.store.url}", say_after=0)
        state = retention.read(manifest)
    manifest.refresh()  # the tag may be newer than our look at the manifest
    return retention.version_tagged(manifest, name, state)


def _whole_version(manifest: Manifest, version: int | None, waiter: Waiter | None, partial: bool) -> int | None:
    """A copy brings the records of pruned versions too, so while it runs, the newest may be one of those."""
    state = retention.read(manifest)
    while waiter and version is None and state.has_pruned(manifest.head.version):
        waiter.pause(f"the copy to {manifest.store.url}")
        manifest.refresh()
    catalog = Catalog(manifest)
    if version is None and (waiter or partial) and not state.has_pruned(manifest.head.version):
        return None
    if version is None:
        return max((number for number in catalog.finished() if not state.has_pruned(number)), default=None)
    if heads := [head for head in catalog.heads.values() if head.version == version]:
        retention.check_not_pruned(manifest, heads[-1], state)
    return version


def open_version(store: Store, version: int | str | None, wait: bool, partial: bool, timeout: float) -> Version:
    """From here on, `timeout` also limits each request to the store."""
    store = store.with_timeout(timeout)
    manifest = _wait_for_manifest(store, timeout) if wait else Manifest.open(store, read_ahead=True)
    refuse_a_queue(manifest)
    opened = _version_in(manifest, version, wait, partial, timeout)
    if opened.head.type_at in manifest.log.read_ahead:
        manifest.row_type(opened.head.type_at)  # which keeps it
    if opened.head.began_at in manifest.log.read_ahead:
        manifest.metadata(opened.head)  # this too, for `mix` and `concat`
    manifest.log.read_ahead = {}
    return opened


def _version_in(manifest: Manifest, version: int | str | None, wait: bool, partial: bool, timeout: float) -> Version:
    store, waiter = manifest.store, Waiter(manifest.store, timeout)
    if isinstance(version, str):
        with waiter.limiting():
            version = _tagged(manifest, version, waiter if wait else None)
    if COPYING in manifest.log.listed:
        with waiter.limiting():
            version = _whole_version(manifest, version, waiter if wait else None, partial)
    head = manifest.head
    catalog = Catalog(manifest, since=head if version is None or version >= head.version else None)
    with waiter.limiting():
        while wait and version and version > manifest.head.version:
            waiter.pause(f"version {version} of {store.url} to begin", say_after=0)
            if catalog.poll():
                waiter.progressed()
    newest, finished = manifest.head, catalog.finished()
    if version in finished:
        if version != max(finished):
            retention.check_not_pruned(manifest, finished[version])
        return Version(catalog, finished[version], False, timeout)
    if version not in (None, newest.version):
        raise NotFoundError(f"{store.url} has no version {version}. Its newest is version {newest.version}.")
    if wait or partial:
        return Version(catalog, newest, not partial, timeout)
    if version is None and finished:
        return Version(catalog, finished[max(finished)], False, timeout)
    if newest.failure:
        state = f"its save failed ({newest.failure.message.splitlines()[0]}) Finish it with mode='resume' (--resume)"
    else:
        state = "it is still being saved. Follow it with wait=True (--wait)"
    raise NotFinishedError(
        f"Version {newest.version} of {store.url} is not finished: {state}, or read the {newest.rows:,} rows so far "
        "with partial=True (--partial)."
    )
