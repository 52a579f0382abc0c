"""One worker's part in a save: claim, commit, publish, release, fail."""

import threading
from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import replace

from snapshot._table.assigner import SplitAssigner
from snapshot._table.config import ClaimedSplit, WorkerConfig
from snapshot._table.heartbeat import Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.publisher import Publisher
from snapshot._table.records import Failure, Output, Position, Span
from snapshot._table.splits import SplitLogs
from snapshot._table.takeover import TakeoverMonitor
from snapshot.errors import CorruptError

_IDLE_WORKERS_AT_FULL_RATE = 200


class SaveMember:
    """Safe to call from several threads. Every storage call of the protocol is made from here."""

    def __init__(self, manifest: Manifest, config: WorkerConfig) -> None:
        store = manifest.store
        manifest.upgrade()  # or an older worker might publish our chunks as its own kind
        self.manifest, self.config = manifest, config
        self._logs = SplitLogs(store, config.save.id)
        pulses = Pulses.of_save(store, config.save.id)
        self.assigner = SplitAssigner(store, config, self._logs, pulses)
        self._publisher = Publisher(manifest, config, self._logs)
        self._takeovers = TakeoverMonitor(manifest, config, self._logs, pulses, self.assigner, self._publisher)
        self._lock = threading.RLock()
        self._looked = store.clock.now(), 0

    @property
    def is_open(self) -> bool:
        """As of the last look at the manifest."""
        return self.manifest.head.is_open(self.config.save)

    def next_split(self, pause: Callable[[float], bool]) -> ClaimedSplit | None:
        """Wait for work. None when the save is no longer open, or when `pause`, which sleeps, returns True."""
        for delay in self.manifest.store.poll_delays():
            claimed = self.claim()
            if claimed or not self.is_open:
                return claimed
            crowd = max(self.assigner.workers / _IDLE_WORKERS_AT_FULL_RATE, 1)
            if pause(min(delay, self.config.lease / 4) * crowd):
                break
        return None

    def claim(self) -> ClaimedSplit | None:
        with self._lock:
            self.manifest.refresh()
            if not self.is_open:
                return None
            progress = self.manifest.head.progress
            if not self.config.spans or progress.frontier == progress.splits:
                self._publisher.publish()
                return None
            find = self._takeovers.find
            try:
                return find(idle=False) or self.assigner.claim(progress.frontier) or find(idle=True)
            except CorruptError:
                self.manifest.refresh()
                if not self.is_open:  # it ended meanwhile, and its logs were cleaned away
                    return None
                raise

    def commit(self, claimed: ClaimedSplit, output: Output, position: Position, done: bool) -> bool:
        """Record output, and publish it if its turn has come. False if the split is no longer ours."""
        with self._lock:
            span = Span(position, claimed.record.span.stop)
            if not self._append(claimed, "done" if done else "commit", span=span, output=output, stalls=0):
                if output.chunk:
                    self.manifest.store.delete(output.chunk.file)
                return False
            self._publisher.after_commit(claimed.split)
            return True

    def release(self, claimed: ClaimedSplit) -> bool:
        with self._lock:
            return claimed.record.type == "done" or self._append(claimed, "release", output=Output())

    def fail(self, claimed: ClaimedSplit | None, failure: Failure) -> None:
        """Fail the save, unless the split has gone to another worker, who will meet the fault or get past it."""
        with self._lock:
            if claimed is None or self.release(claimed):
                self.manifest.refresh()
                self._publisher.publish(insist=True)
                self.manifest.fail(self.config.save, failure)

    def refresh(self) -> None:
        """Between commits: notice that the save has ended, and once a lease, publish for any that died first."""
        with self._lock:
            self.manifest.refresh()
            now, progress = self.manifest.store.clock.now(), self.manifest.head.progress
            if now - self._looked[0] >= self.config.lease:
                self.manifest.check_still_there()
                if progress.frontier == self._looked[1]:
                    self._publisher.publish()
                self._looked = now, progress.frontier

    def _append(self, claimed: ClaimedSplit, type_: Literal["commit", "done", "release"], **changes: Any) -> bool:
        if claimed.lost:
            return False
        record = replace(claimed.record, type=type_, deaths=[], **changes)
        won = False
        try:
            won = self._logs.create(claimed.split, claimed.number + 1, record)
        finally:
            claimed.lost = not won  # also when the outcome is unknown
        if won:
            claimed.number, claimed.record = claimed.number + 1, record
        return won
