"""The worker loop, which every engine runs."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from snapshot._protocol import identity
from snapshot._protocol.heartbeat import Heartbeat, Pulses
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.member import Member
from snapshot._protocol.records import Failure, Output, Position, Save, Span
from snapshot._protocol.terms import Held, Terms
from snapshot._sources.source import Source
from snapshot._storage.store import Store
from snapshot._ticker import Ticker
from snapshot._write.background import beating, flushing
from snapshot._write.batcher import Batcher, Halt
from snapshot._write.deaths import WorkerDied, are_too_many, blame
from snapshot._write.feed import Feed, Spread, locate_call
from snapshot._write.mapping import Raised, Transform
from snapshot._write.settings import Settings
from snapshot._write.signals import stopping_on_signals
from snapshot._write.stream import Stream
from snapshot.errors import FailedPreconditionError, StorageError

_LOOK_EVERY_ON_DISK = 0.25


@dataclass(frozen=True)
class Work:
    """What a save does. It is sent to each worker once."""

    store: Store
    source: Source
    transform: Transform | None
    settings: Settings
    force: bool

    def boundary(self, unit: int) -> int:
        size = self.transform and self.transform.batch_size
        return self.source.batch_boundary(unit, size) if size else self.source.boundary(unit)


@dataclass(frozen=True)
class Assignment:
    """Which save it is done for, and by whom."""

    snapshot: str
    save: Save
    spans: list[Span]
    workers: int
    stream: str = ""
    parent: str | None = None  # the process that will report this worker's death
    supervisor: str | None = None  # a heartbeat whose end tells the worker to stop, where no signal can


def check_visible(work: Work, snapshot: str) -> None:
    if identity.read_id(work.store) != snapshot:
        raise FailedPreconditionError(
            f"A worker cannot see {work.store.url}. Save to a bucket, or to a folder that every machine mounts at "
            "the same path."
        )


def run_worker(work: Work, assignment: Assignment, spread: Spread | None = None) -> None:
    """Work until the save is no longer open, or until told to stop."""
    check_visible(work, assignment.snapshot)
    pulses = Pulses.of_save(work.store, assignment.save.id)
    if assignment.supervisor and pulses.read(assignment.stream):  # Dask runs a dead worker's task again by itself
        raise WorkerDied("its process was lost")
    manifest = Manifest(work.store, assignment.snapshot)
    with stopping_on_signals() as hold_signals, manifest.blaming_removal():
        _Worker(work, assignment, manifest, pulses, spread).run(hold_signals)


class _Worker:
    def __init__(
        self, work: Work, assignment: Assignment, manifest: Manifest, pulses: Pulses, spread: Spread | None
    ) -> None:
        self._work, self._assignment, self._pulses, self._spread = work, assignment, pulses, spread
        settings, source = work.settings, work.source
        manifest.refresh()
        terms = Terms(
            assignment.save,
            assignment.stream,
            assignment.spans,
            work.boundary,
            source.first_split,
            assignment.workers,
            settings.lease,
            settings.flush_interval,
            settings.chunk_bytes,
            settings.max_errors,
            lambda: settings.empty_type(None if work.transform else source.empty_schema()),
        )
        self._member = Member(manifest, terms)
        self._stream = Stream(work.store, assignment.stream, settings)
        self._stopping = threading.Event()
        self._held: Held | None = None
        self._batcher: Batcher | None = None

    def run(self, hold_signals: Callable[[], None]) -> None:
        settings, stream = self._work.settings, self._stream
        heartbeat = Heartbeat(self._pulses, stream.name, settings.lease, self._assignment.parent)
        with contextlib.closing(stream), beating(heartbeat, stream):
            failure = None
            try:
                with flushing(stream, lambda: self._batcher), Ticker(self._look, self._look_every, self._stop_with):
                    while not failure and not self._stopping.is_set() and self._claim():
                        failure = self._run_split()
            finally:
                hold_signals()
                self._let_go(failure)

    def _claim(self) -> bool:
        self._held = None
        self._held = self._member.next_split(lambda delay: self._stopping.wait(delay) or bool(self._stream.error))
        return self._held is not None

    def _run_split(self) -> Failure | None:
        held, work = self._held, self._work
        assert held is not None
        record, began = held.record, time.monotonic()
        if are_too_many(record.deaths):
            return Raised("SaveFailedError", blame(record.deaths), None, fatal=True).failure(
                locate_call(work.source, work.transform, record.span.start)
            )
        batcher = self._batcher = Batcher(
            self._stream, work.source, record.span.start, functools.partial(self._commit, held)
        )
        skipped = self._member.manifest.head.skipped
        feed = Feed(work.source, work.transform, batcher, work.force, work.settings.max_errors, skipped, self._spread)
        feed.careful = record.crashes >= 2
        try:
            if self._stopping.is_set():
                return None
            if failure := feed.run(record.span):
                return failure
        except Halt:
            if self._stream.error or not held.lost:
                self._stopping.set()
                return None
        batcher.flush(last=True)
        if batcher.failure and not held.lost:
            return batcher.failure
        self._batcher = None
        if not record.span.start.inside_unit:
            self._member.dealer.observe(record.span.units, time.monotonic() - began, batcher.raw_size)
        # The commit overlaps the next split, unless a crash there could be blamed on this one.
        self._stream.drain() if feed.careful else self._stream.wait_for_room()
        return None

    def _commit(self, held: Held, output: Output, position: Position, done: bool) -> bool:
        kept = self._member.commit(held, output, position, done)
        batcher = self._batcher
        if not self._member.is_open:
            self._stop_with(None)
        elif not kept and batcher and held is self._held:
            batcher.halt()
        return kept

    def _let_go(self, failure: Failure | None) -> None:
        """Commit what is buffered, and hand back the split."""
        batcher, held = self._batcher, self._held
        if batcher:
            batcher.flush()
            failure = batcher.failure or failure  # it is the earlier of the two
        self._stream.drain()
        if failure and failure.kind != "StorageError":
            self._member.fail(held, failure)
        elif held:
            with contextlib.suppress(StorageError):  # the end of our heartbeat says the same
                self._member.release(held)
        if failure and failure.kind == "StorageError":
            raise failure.error()

    @property
    def _look_every(self) -> float:
        lease = self._work.settings.lease
        crowded = self._member.dealer.workers > 64
        return min(lease, (lease if crowded else 2) if self._work.store.remote else _LOOK_EVERY_ON_DISK)

    def _look(self) -> float:
        self._member.look_around()
        supervisor = self._assignment.supervisor
        if not self._member.is_open or self._stream.error or (supervisor and not self._pulses.read(supervisor)):
            self._stop_with(None)
        return self._look_every

    def _stop_with(self, error: Exception | None) -> None:
        self._stream.error = self._stream.error or error
        self._stopping.set()
        if batcher := self._batcher:
            batcher.halt()
