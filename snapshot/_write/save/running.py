"""A save that has been launched, run to its end in the caller's process."""

import contextlib

from snapshot._table.records import Position, Span
from snapshot._write.save.job import Job
from snapshot._write.save.launch import PreparedSave, UpToDate
from snapshot._write.save.progress import progress_bar
from snapshot._write.save.warnings import WarningPrinter
from snapshot._write.upkeep.status import Status, status_of
from snapshot._write.workers.chunk_writer import Stopped
from snapshot._write.workers.copier import ReturnCheck, SpanCopier
from snapshot._write.workers.session import Session
from snapshot._write.workers.signals import stopping_on_signals
from snapshot._write.workers.tracer import tracer_for


def run_save(started: PreparedSave | UpToDate) -> Status:
    if isinstance(started, UpToDate):
        return status_of(started.manifest, started.head)
    try:
        with stopping_on_signals():
            return _work_on(started)
    finally:
        if started.head.state == "open":
            started.note_use()


def _work_on(started: PreparedSave) -> Status:
    options = started.work.options
    manifest, head = started.manifest, started.head
    progress = progress_bar(manifest.store, manifest.id, head.state == "open" and options.progress)
    if not options.finish:
        with progress:
            _push(started)
        return status_of(manifest)
    printer = WarningPrinter(manifest, head, started.warnings)
    if head.state == "open":
        with progress, printer.watching():
            started.runner.run(started.assignment())
    return Job(manifest.store, manifest.id, head.save, False, printer).wait()


def _push(started: PreparedSave) -> None:
    """Add the rows to a version that stays open. A failure is this producer's alone."""
    work = started.work
    session = Session(started.manifest, started.head.save, work.options, work.source)
    session.chunk_writer.warnings.update(started.warnings)
    failure = None
    with contextlib.closing(session), started.runner.parallel_map() as map_runner:
        copier = SpanCopier(
            work.source, work.transform, session.chunk_writer, False, work.options.max_errors, 0, map_runner
        )
        copier.return_check = ReturnCheck()
        copier.tracer = session.tracer = tracer_for(started.manifest, work.source, work.transform, Position(0))
        with contextlib.suppress(Stopped):  # closing says why
            failure = copier.run(Span(Position(0), work.source.units))
    if failure:
        raise failure.error()
