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
from snapshot._table.observations import Observations, Sample, write_observations
from snapshot._table.records import Failure, Output, Position, Save, Span
from snapshot._ticker import Ticker
from snapshot._write.observing.observer import Observer
from snapshot._write.sources.source import Source
from snapshot._write.workers.background import beating, flushing
from snapshot._write.workers.chunk_writer import ChunkWriter, Stopped
from snapshot._write.workers.copier import MapRunner, ReturnCheck, SpanCopier, locate_call
from snapshot._write.workers.deaths import are_too_many, blame, needs_care
from snapshot._write.workers.gauge import WorkGauge
from snapshot._write.workers.host import closing_check
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.outcomes import Raised
from snapshot._write.workers.overlap import OverlappingSplits
from snapshot._write.workers.sampling import CallSampler
from snapshot._write.workers.signals import stopping_on_signals, undisturbed
from snapshot._write.workers.stream import Stream
from snapshot._write.workers.tracer import Tracer, tracer_for
from snapshot.errors import FailedPreconditionError, StorageError

_LOOK_EVERY_ON_DISK = 0.25


@dataclass(frozen=True)
class Work:
    """What a save does. It is sent to each worker once."""

    store: Store
    source: Source
    transform: Transform | None
    options: SaveOptions
    observer: Observer | None = None  # of `map`, and of a source that runs the user's code

    @property
    def first_split(self) -> int:
        """Enough to give a worker as many calls as it makes at once, or a chunk where that is known to be quick."""
        transform, least = self.transform, self.source.first_split
        if transform is None:
            return max(least, self.source.quick_units(self.options.chunk_bytes))
        return max(least, transform.batch_size or 1) * transform.at_once if transform.at_once > 1 else least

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
            work.first_split,
            assignment.workers,
            options.lease,
            options.flush_interval,
            options.chunk_bytes,
            options.max_errors,
            lambda: options.empty_type(None if work.transform else source.empty_schema()),
        )
        self._member = SaveMember(manifest, config)
        self._stream = Stream(work.store, name, options)
        self.stopping, self._host_is_closing = threading.Event(), closing_check()
        self._heartbeat = Heartbeat(pulses, name, options.lease, assignment.parent)
        self._gauge, self._worked = WorkGauge(source), dict[int, int]()
        self._return_check: ReturnCheck | None = None
        self._samplers: dict[int, CallSampler] = {}  # by split
        self._samples: list[Sample] = []
        self._has_recorded = False
        self._unended: dict[int, ClaimedSplit] = {}
        self._claimed: ClaimedSplit | None = None  # the one that is being written
        self._chunk_writer: ChunkWriter | None = None

    def run(self) -> None:
        stream, failure, background = self._stream, None, contextlib.ExitStack()
        background.callback(stream.close)
        try:
            background.enter_context(beating(self._heartbeat, stream))
            with flushing(stream, self._flushable), Ticker(self._look, self._look_every, self._stop):
                work = self._work
                if work.transform and work.transform.is_concurrent and not self._map_runner:
                    failure = OverlappingSplits(self, work.source, work.transform, work.options).run()
                else:
                    while not failure and (claimed := self.claim()):
                        failure = self.run_split(claimed)
        finally:
            with undisturbed(), background:
                self._release(failure)

    def _flushable(self) -> ChunkWriter | None:
        return None if self._work.source.units_are_chunks else self._chunk_writer

    def claim(self) -> ClaimedSplit | None:
        if self.stopping.is_set():
            return None
        if claimed := self._member.next_split(self._pause):
            self._unended[id(claimed)] = claimed
        return claimed

    def _pause(self, delay: float) -> bool:
        """Our own commit may be all that the save is waiting for, so its end cuts this short."""
        return self.stopping.wait(0 if self._stream.is_committing(delay) else delay) or bool(self._stream.error)

    def run_split(self, claimed: ClaimedSplit) -> Failure | None:
        work, record, began = self._work, claimed.record, time.monotonic()
        self._claimed = claimed
        if are_too_many(record.deaths):
            return Raised("SaveFailedError", blame(record.deaths), None, fatal=True).failure(
                locate_call(work.source, work.transform, record.span.start)
            )
        copier = self.begin_writing(claimed, record.span.start)
        try:
            if self.stopping.is_set():
                return None
            if failure := copier.run(record.span):
                return failure
        except Stopped:
            if self._stream.error or not claimed.lost:
                self.stopping.set()
                return None
        return self.end_split(claimed, copier, record.span, time.monotonic() - began)

    def begin_writing(self, claimed: ClaimedSplit, start: Position) -> SpanCopier:
        work, self._claimed = self._work, claimed
        tracer = tracer_for(self._member.manifest, work.source, work.transform, start)
        chunk_writer = self._chunk_writer = ChunkWriter(
            self._stream, work.source, start, functools.partial(self._commit, claimed, tracer)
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
            tracer=tracer,
        )
        if claimed.split == 0:  # only then are this worker's first items the save's
            self._return_check = ReturnCheck()
        copier.careful, copier.return_check = needs_care(claimed.record), self._return_check
        save = self._assignment.save
        if work.observer and not save.retries and STAGED not in self._assignment.snapshot:
            sampler = CallSampler(save.id, work.source, claimed.record.span, self._samples.append)
            copier.sampler = self._samplers.setdefault(claimed.split, sampler)
        self._gauge.begin(claimed, chunk_writer)
        return copier

    def end_split(self, claimed: ClaimedSplit, copier: SpanCopier, span: Span, seconds: float) -> Failure | None:
        """`span` is what was left of it when it was claimed."""
        chunk_writer = copier.chunk_writer
        chunk_writer.close()
        if (failure := _refusal(chunk_writer)) and not claimed.lost:
            return failure
        self._chunk_writer = None
        del self._unended[id(claimed)]
        self._samplers.pop(claimed.split, None)
        self._gauge.end()
        if not span.start.inside_unit:
            self._member.assigner.observe(span.units, seconds, chunk_writer.raw_size)
        # The commit overlaps the next split, unless a crash there could be blamed on this one.
        self._stream.drain() if copier.careful else self._stream.wait_for_room()
        return None

    def _commit(
        self, claimed: ClaimedSplit, tracer: Tracer | None, output: Output, position: Position, done: bool
    ) -> bool:
        if tracer:
            output = tracer.traced(output, position)
        if self._work.observer:
            self._record(self._work.observer)
        kept = self._member.commit(claimed, output, position, done)
        chunk_writer = self._chunk_writer
        if not self._member.is_open:
            self._stop()
        elif not kept and chunk_writer and claimed is self._claimed:
            chunk_writer.stop()
        return kept

    def _record(self, observer: Observer) -> None:
        samples = self._samples[:]
        del self._samples[: len(samples)]
        with observer.taking_news() as touched:
            if touched or samples or not self._has_recorded:
                write_observations(self._work.store, self._assignment.save, Observations(touched, samples))
        self._has_recorded = True

    def _release(self, failure: Failure | None) -> None:
        """Commit what is buffered, and hand back the splits."""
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
        else:
            with contextlib.suppress(StorageError):  # the end of our heartbeat says the same
                for unended in self._unended.values():
                    self._member.release(unended)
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
        self.stopping.set()
        if chunk_writer := self._chunk_writer:
            chunk_writer.stop()
