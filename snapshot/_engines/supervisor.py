"""Keeps a number of workers running until the save ends."""

import dataclasses
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from snapshot._engines.engine import Engine
from snapshot._protocol.heartbeat import Heartbeat, Pulses
from snapshot._protocol.manifest import Manifest
from snapshot._write.background import beating
from snapshot._write.deaths import KILLED, WorkerDied
from snapshot._write.signals import stopping_on_signals
from snapshot._write.stream import stream_name
from snapshot._write.worker import Assignment, Work, run_worker
from snapshot.errors import SaveFailedError

_GRACE_AFTER_THE_END = 3.0
_GRACE_TO_COMMIT = 25.0  # Slurm and Kubernetes kill 30 s after their SIGTERM
_MOST_FALSE_STARTS = 5  # for each worker
_SENT_FROM_OUTSIDE = (KILLED, "SIGTERM", "exit code 143")


def supervise(engine: Engine, work: Work, assignment: Assignment, name: str) -> None:
    """`name` is the supervisor's own heartbeat."""
    store = work.store
    manifest, pulses = Manifest(store, assignment.snapshot), Pulses.of_save(store, assignment.save.id)
    watched = {"parent": store.clock.process()} if engine.signals_workers else {"supervisor": name}
    running: dict[Future[Any], str] = {}
    false_starts, grace = 0, _GRACE_TO_COMMIT
    with stopping_on_signals() as hold_signals, manifest.blaming_removal():
        try:
            with beating(Heartbeat(pulses, name, work.options.lease)):
                manifest.refresh()
                while manifest.head.is_open(assignment.save):
                    while len(running) < assignment.workers:
                        stream = stream_name(store, assignment.save)
                        own = dataclasses.replace(assignment, stream=stream, **watched)  # type: ignore[arg-type]
                        running[engine.submit(run_worker, own)] = stream
                    for future in wait(running, 1.0 if store.remote else 0.1, FIRST_COMPLETED).done:
                        death = _death_before_work(future, running.pop(future), pulses)
                        false_starts += death is not None
                        if false_starts >= _MOST_FALSE_STARTS * assignment.workers:
                            raise SaveFailedError(f"Workers keep dying as they start ({death}). Try without workers.")
                    if manifest.refresh():
                        false_starts = 0
            grace = _GRACE_AFTER_THE_END
        finally:
            hold_signals()
            if not engine.signals_workers:
                wait(running, grace)
            engine.close(grace)


def _death_before_work(future: Future[Any], stream: str, pulses: Pulses) -> str | None:
    """Report a death to the other workers. Returns its cause if there was no work of its own to blame."""
    try:
        future.result()
    except WorkerDied as death:
        if not pulses.record_death(stream, str(death)) and str(death) not in _SENT_FROM_OUTSIDE:
            return str(death)
    return None
