"""The loop of a worker whose map is concurrent: it begins the next split while the last calls of others still run."""

import functools
import itertools
import threading
import time
from dataclasses import dataclass, field
from typing import Protocol

from snapshot._notices import Warnings, collecting
from snapshot._table.config import ClaimedSplit
from snapshot._table.records import Failure, Position, Span
from snapshot._write.sources.source import Source
from snapshot._write.workers.calls import Call
from snapshot._write.workers.chunk_writer import Stopped
from snapshot._write.workers.copier import Failed, SpanCopier, calls_of
from snapshot._write.workers.deaths import needs_care
from snapshot._write.workers.in_flight import InFlight
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.outcomes import INTERRUPTIONS, Outcome


class SplitWorker(Protocol):
    stopping: threading.Event

    def claim(self) -> ClaimedSplit | None: ...

    def run_split(self, claimed: ClaimedSplit) -> Failure | None: ...

    def begin_writing(self, claimed: ClaimedSplit, start: Position) -> SpanCopier: ...

    def end_split(self, claimed: ClaimedSplit, copier: SpanCopier, span: Span, seconds: float) -> Failure | None: ...


@dataclass(eq=False)
class _OpenSplit:
    claimed: ClaimedSplit
    span: Span  # as it was claimed
    written: Position  # how far, as of when another split last took its place
    warnings: Warnings = field(default_factory=dict)


class OverlappingSplits:
    """One split is written at a time, as a stream has one row type. Another takes its place at the end of a call."""

    def __init__(self, worker: SplitWorker, source: Source, transform: Transform, options: SaveOptions) -> None:
        self._worker, self._source, self._transform, self._options = worker, source, transform, options
        self._writing: tuple[_OpenSplit, SpanCopier] | None = None
        self._began, self._units_done = time.monotonic(), 0

    def run(self) -> Failure | None:
        worker = self._worker
        try:
            with InFlight(self._transform, self._options.max_errors, self._check, worker.stopping.set) as in_flight:
                while claimed := worker.claim():
                    if needs_care(claimed.record):
                        in_flight.drain()
                        failure = worker.run_split(claimed)
                    else:
                        span = claimed.record.span
                        failure = self._start(_OpenSplit(claimed, span, span.start), in_flight)
                    if failure:
                        return failure
        except Failed as failed:
            return failed.failure
        except Stopped:
            pass
        return None

    def _check(self) -> None:
        if self._worker.stopping.is_set():
            raise Stopped

    def _start(self, split: _OpenSplit, in_flight: InFlight) -> Failure | None:
        calls = calls_of(self._source, self._transform, split.span, self._options.force)
        wanted = itertools.takewhile(lambda _: not split.claimed.lost, calls)
        try:
            with collecting(split.warnings):
                in_flight.start(wanted, functools.partial(self._emit, split), functools.partial(self._end, split))
        except (Failed, Stopped, SystemExit, *INTERRUPTIONS):
            raise
        except BaseException as error:
            in_flight.drain()  # it raises again, unless the error is the source's
            return self._copier_for(split).blame_source(error)
        return None

    def _copier_for(self, split: _OpenSplit) -> SpanCopier:
        if self._writing and self._writing[0] is not split:
            other, copier = self._writing
            copier.chunk_writer.flush()
            if copier.chunk_writer.state != "open":
                raise Stopped
            other.written, self._writing = copier.chunk_writer.position(), None
        if not self._writing:
            self._writing = split, self._worker.begin_writing(split.claimed, split.written)
            self._writing[1].chunk_writer.warnings = split.warnings
        return self._writing[1]

    def _emit(self, split: _OpenSplit, call: Call, outcome: Outcome) -> None:
        if split.claimed.lost:
            return
        copier = self._copier_for(split)
        try:
            with collecting(split.warnings):
                copier.emit(call, outcome)
        except Stopped:
            if not split.claimed.lost:
                raise

    def _end(self, split: _OpenSplit) -> None:
        copier, units = self._copier_for(split), split.span.units
        self._writing, self._units_done = None, self._units_done + units
        # Splits share the worker's time, so each is said to have taken its share of it.
        seconds = (time.monotonic() - self._began) * units / max(self._units_done, 1)
        if failure := self._worker.end_split(split.claimed, copier, split.span, seconds):
            raise Failed(failure)
