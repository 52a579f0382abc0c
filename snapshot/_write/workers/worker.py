"""The worker loop, which every engine runs."""

import contextlib
import functools
import threading
import time
from dataclasses import dataclass

from snapshot._storage.store import Store
from snapshot._table import identity, streams
from snapshot._table.config import ClaimedSplit, WorkerConfig
from snapshot._table.heartbeat import Heartbeat, Pulses
from snapshot._table.manifest import STAGED, Manifest
from snapshot._table.member import SaveMember
from snapshot._table.records import Failure, Output, Position, Save, Span
from snapshot._ticker import Ticker
from snapshot._write.sources.source import Source
from snapshot._write.workers.background import beating, flushing
from snapshot._write.workers.chunk_writer import ChunkWriter, Stopped
from snapshot._write.workers.copier import MapRunner, ReturnCheck, SpanCopier, locate_call
from snapshot._write.workers.deaths import are_too_many, blame
from snapshot._write.workers.gauge import WorkGauge
from snapshot._write.workers.host import closing_check
from snapshot._write.workers.mapping import Raised, Transform
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.signals import stopping_on_signals, undisturbed
from snapshot._write.workers.stream import Stream
from snapshot.errors import FailedPreconditionError, StorageError

_LOOK_EVERY_ON_DISK = 0.25


@dataclass(frozen=True)
class Work:
    """What a save does. It is sent to each worker once."""

    store: Store
    source: Source
    transform: Transform | None
    options: SaveOptions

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
    task: str | None = None  # its name with the supervisor, if it has one
    parent: str | None = None  # the process that will report this worker's death
    supervisor: str | None = None  # a heartbeat whose end tells the worker to stop, where no signal can


def check_visible(work: Work, snapshot: str) -> None:
    if identity.read_id(work.store) != snapshot.partition(STAGED)[0]:
        raise FailedPreconditionError(
            f"A worker cannot see {work.store.url}. Save to a bucket, or to a folder that every machine mounts at "
            "the same path."
        )


def run_worker(work: Work, assignment: Assignment, map_runner: MapRunner | None = None) -> None:
    """Work until the save is no longer open, or until told to stop."""
    check_visible(work, assignment.snapshot)
    pulses = Pulses.of_save(work.store, assignment.save.id)
    manifest = Manifest(work.store, assignment.snapshot)
    with stopping_on_signals(supervised=assignment.parent is not None), manifest.blaming_removal():
        _Worker(work, assignment, manifest, pulses, map_runner).run()


def _refusal(chunk_writer: ChunkWriter) -> Failure | None:
    """The row that it could not store. Whatever else broke it is raised."""
    if isinstance(fault := chunk_writer.fault, BaseException):
        raise fault
    return fault


class _Worker:
    def __init__(
        self, work: Work, assignment: Assignment, manifest: Manifest, pulses: Pulses, map_runner: MapRunner | None
    ) -> None:
        self._work, self._assignment, self._pulses, self._map_runner = work, assignment, pulses, map_runner
        options, source = work.options, work.source
        manifest.refresh()
        name = streams.begin_run(pulses, assignment.save, assignment.task)
        config = WorkerConfig(
            assignment.save,
            name,
            assignment.spans,
            work.boundary,
            source.first_split,
            assignment.workers,
            options.lease,
            options.flush_interval,
            options.chunk_bytes,
            options.max_errors,
            lambda: options.empty_type(None if work.transform else source.empty_schema()),
        )
        self._member = SaveMember(manifest, config)
        self._stream = Stream(work.store, name, options, manifest.head.format)
        self._stopping, self._host_is_closing = threading.Event(), closing_check()
        self._heartbeat = Heartbeat(pulses, name, options.lease, assignment.parent)
        self._gauge, self._worked = WorkGauge(source), dict[int, int]()
        self._return_check: ReturnCheck | None = None
        self._claimed: ClaimedSplit | None = None
        self._chunk_writer: ChunkWriter | None = None

    def run(self) -> None:
        stream, failure, background = self._stream, None, contextlib.ExitStack()
        background.callback(stream.close)
        try:
            background.enter_context(beating(self._heartbeat, stream))
            with flushing(stream, self._flushable), Ticker(self._look, self._look_every, self._stop):
                while not failure and not self._stopping.is_set() and self._claim():
                    failure = self._run_split()
        finally:
            with undisturbed(), background:
                self._release(failure)

    def _flushable(self) -> ChunkWriter | None:
        return None if self._work.source.units_are_chunks else self._chunk_writer

    def _claim(self) -> bool:
        self._claimed = None
        self._claimed = self._member.next_split(lambda delay: self._stopping.wait(delay) or bool(self._stream.error))
        return self._claimed is not None

    def _run_split(self) -> Failure | None:
        claimed, work = self._claimed, self._work
        assert claimed is not None
        record, began = claimed.record, time.monotonic()
        if are_too_many(record.deaths):
            return Raised("SaveFailedError", blame(record.deaths), None, fatal=True).failure(
                locate_call(work.source, work.transform, record.span.start)
            )
        chunk_writer = self._chunk_writer = ChunkWriter(
            self._stream, work.source, record.span.start, functools.partial(self._commit, claimed)
        )
        skipped = self._member.manifest.head.skipped
        copier = SpanCopier(
            work.source,
            work.transform,
            chunk_writer,
            work.options.force,
            work.options.max_errors,
            skipped,
            self._map_runner,
        )
        if claimed.split == 0:  # only then are this worker's first items the save's
            self._return_check = ReturnCheck()
        copier.careful, copier.return_check = record.crashes >= 2, self._return_check
        self._gauge.begin(claimed, chunk_writer)
        try:
            if self._stopping.is_set():
                return None
            if failure := copier.run(record.span):
                return failure
        except Stopped:
            if self._stream.error or not claimed.lost:
                self._stopping.set()
                return None
        chunk_writer.close()
        if (failure := _refusal(chunk_writer)) and not claimed.lost:
            return failure
        self._chunk_writer = None
        self._gauge.end()
        if not record.span.start.inside_unit:
            self._member.assigner.observe(record.span.units, time.monotonic() - began, chunk_writer.raw_size)
        # The commit overlaps the next split, unless a crash there could be blamed on this one.
        self._stream.drain() if copier.careful else self._stream.wait_for_room()
        return None

    def _commit(self, claimed: ClaimedSplit, output: Output, position: Position, done: bool) -> bool:
        kept = self._member.commit(claimed, output, position, done)
        chunk_writer = self._chunk_writer
        if not self._member.is_open:
            self._stop()
        elif not kept and chunk_writer and claimed is self._claimed:
            chunk_writer.stop()
        return kept

    def _release(self, failure: Failure | None) -> None:
        """Commit what is buffered, and hand back the split."""
        chunk_writer, claimed = self._chunk_writer, self._claimed
        if flushable := self._flushable():
            flushable.flush()
        self._stream.drain()
        if chunk_writer:
            failure = _refusal(chunk_writer) or failure  # it is the earlier of the two
        if self._host_is_closing():
            failure = None
        if failure and failure.kind != "StorageError":
            self._member.fail(claimed, failure)
        elif claimed:
            with contextlib.suppress(StorageError):  # the end of our heartbeat says the same
                self._member.release(claimed)
        if failure and failure.kind == "StorageError":
            raise failure.error()

    @property
    def _look_every(self) -> float:
        lease = self._work.options.lease
        crowded = self._member.assigner.workers > 64
        return min(lease, (lease if crowded else 2) if self._work.store.remote else _LOOK_EVERY_ON_DISK)

    def _look(self) -> float:
        self._member.refresh()
        supervisor = self._assignment.supervisor
        dismissed = self._host_is_closing() or (supervisor and not self._pulses.read(supervisor))
        if not self._member.is_open or self._stream.error or dismissed:
            self._stop()
        elif (worked := self._gauge.read(self._member.manifest.head.progress)) != self._worked:
            with contextlib.suppress(StorageError):  # it is only for show
                self._heartbeat.beat(worked=worked)
                self._worked = worked
        return self._look_every

    def _stop(self, error: Exception | None = None) -> None:
        if error:
            self._stream.fail(error)
        self._stopping.set()
        if chunk_writer := self._chunk_writer:
            chunk_writer.stop()
