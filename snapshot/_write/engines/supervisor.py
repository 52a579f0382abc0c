"""Keeps workers running until the save ends."""

import contextlib
import dataclasses
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from snapshot._table import streams
from snapshot._table.heartbeat import Heartbeat, Pulses
from snapshot._table.manifest import Manifest
from snapshot._write.engines.engine import Engine, WaitNotice
from snapshot._write.engines.scaling import Scaler
from snapshot._write.workers.background import beating
from snapshot._write.workers.deaths import SIGNALS_FROM_OUTSIDE, WorkerDied
from snapshot._write.workers.host import closing_check
from snapshot._write.workers.signals import stopping_on_signals, undisturbed
from snapshot._write.workers.worker import Assignment, Work, run_worker
from snapshot.errors import SaveFailedError, StorageError

_GRACE_AFTER_THE_END = 3.0
_GRACE_TO_COMMIT = 25.0  # Slurm and Kubernetes kill 30 s after their SIGTERM
_MOST_FALSE_STARTS = 5  # for each worker


class Supervisor:
    """`name` is its own heartbeat. If `elastic`, the assignment's number of workers is only where it starts."""

    def __init__(self, engine: Engine, work: Work, assignment: Assignment, name: str, elastic: bool) -> None:
        store = self._store = work.store
        self._engine, self._name, self._elastic, self._lease = engine, name, elastic, work.options.lease
        self._manifest, self._pulses = Manifest(store, assignment.snapshot), Pulses.of_save(store, assignment.save.id)
        if engine.signals_workers:
            self._assignment = dataclasses.replace(assignment, parent=store.clock.process())
        else:
            self._assignment = dataclasses.replace(assignment, supervisor=name)
        self._tasks: dict[Future[Any], str] = {}
        self._false_starts = 0

    def run(self) -> None:
        grace = _GRACE_TO_COMMIT
        with stopping_on_signals(), self._manifest.blaming_removal():
            try:
                with beating(Heartbeat(self._pulses, self._name, self._lease)):
                    self._keep_workers()
                grace = _GRACE_AFTER_THE_END
            finally:
                with undisturbed():
                    self._stop_workers(grace)

    def _keep_workers(self) -> None:
        manifest, assignment, host_is_closing = self._manifest, self._assignment, closing_check()
        manifest.refresh()
        scaler = Scaler(manifest, self._pulses, assignment.workers) if self._elastic else None
        waiting = WaitNotice(self._engine, lambda: not streams.started_tasks(self._pulses))
        while manifest.head.is_open(assignment.save) and not host_is_closing():
            wanted = scaler.wanted(self._tasks.values()) if scaler else assignment.workers
            while len(self._tasks) < wanted:
                task = streams.new_task(self._store, assignment.save)
                own = dataclasses.replace(assignment, task=task)
                self._tasks[self._engine.submit_worker(run_worker, own)] = task
            for future in wait(self._tasks, 1.0 if self._store.remote else 0.1, FIRST_COMPLETED).done:
                self._collect(future, wanted)
            if manifest.refresh():
                self._false_starts = 0
            waiting.check()

    def _collect(self, future: Future[Any], workers: int) -> None:
        """Report a death to the other workers, and give up if too many had no work of their own to blame."""
        task = self._tasks.pop(future)
        try:
            future.result()
        except WorkerDied as death:
            if not streams.record_death(self._pulses, task, str(death)) and str(death) not in SIGNALS_FROM_OUTSIDE:
                self._false_starts += 1
            if self._false_starts >= _MOST_FALSE_STARTS * workers:
                raise SaveFailedError(f"Workers keep dying as they start ({death}). Try without workers.") from None

    def _withdraw_the_waiting(self) -> None:
        started = streams.started_tasks(self._pulses)
        for future, task in list(self._tasks.items()):
            if task not in started and self._engine.withdraw(future):
                del self._tasks[future]

    def _stop_workers(self, grace: float) -> None:
        try:
            if not self._engine.signals_workers:
                with contextlib.suppress(StorageError):  # then those that wait start, and leave at once
                    self._withdraw_the_waiting()
                wait(self._tasks, grace)
        finally:
            self._engine.close(grace)
