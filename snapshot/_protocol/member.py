"""One worker's part in a save: claim, commit, publish, release, fail."""

import threading
from collections.abc import Callable
from typing import Any, Literal

from msgspec.structs import replace

from snapshot._protocol.dealer import Dealer
from snapshot._protocol.heartbeat import Pulses
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.publisher import Publisher
from snapshot._protocol.records import Failure, Output, Position, Span
from snapshot._protocol.splits import SplitLogs
from snapshot._protocol.takeover import Lookout
from snapshot._protocol.terms import Held, Terms
from snapshot.errors import CorruptError

_IDLE_WORKERS_AT_FULL_RATE = 200


class Member:
    """Safe to call from several threads. Every storage call of the protocol is made from here."""

    def __init__(self, manifest: Manifest, terms: Terms) -> None:
        store = manifest.store
        self.manifest, self.terms = manifest, terms
        self._logs = SplitLogs(store, terms.save.id)
        pulses = Pulses.of_save(store, terms.save.id)
        self.dealer = Dealer(store, terms, self._logs, pulses)
        self._publisher = Publisher(manifest, terms, self._logs)
        self._lookout = Lookout(manifest, terms, self._logs, pulses, self.dealer, self._publisher)
        self._lock = threading.RLock()
        self._looked = store.clock.now(), 0

    @property
    def is_open(self) -> bool:
        """As of the last look at the manifest."""
        return self.manifest.head.is_open(self.terms.save)

    def next_split(self, pause: Callable[[float], bool]) -> Held | None:
        """Wait for work. None when the save is no longer open, or when `pause`, which sleeps, returns True."""
        for delay in self.manifest.store.poll_delays():
            held = self.claim()
            if held or not self.is_open:
                return held
            crowd = max(self.dealer.workers / _IDLE_WORKERS_AT_FULL_RATE, 1)
            if pause(min(delay, self.terms.lease / 4) * crowd):
                break
        return None

    def claim(self) -> Held | None:
        with self._lock:
            self.manifest.refresh()
            if not self.is_open:
                return None
            progress = self.manifest.head.progress
            if not self.terms.spans or progress.frontier == progress.splits:
                self._publisher.publish()
                return None
            look = self._lookout.look
            try:
                return look(idle=False) or self.dealer.claim(progress.frontier) or look(idle=True)
            except CorruptError:
                self.manifest.refresh()
                if not self.is_open:  # it ended meanwhile, and its logs were cleaned away
                    return None
                raise

    def commit(self, held: Held, output: Output, position: Position, done: bool) -> bool:
        """Record output, and publish it if its turn has come. False if the split is no longer ours."""
        with self._lock:
            span = Span(position, held.record.span.stop)
            if not self._append(held, "done" if done else "commit", span=span, output=output, stalls=0):
                if output.chunk:
                    self.manifest.store.delete(output.chunk.file)
                return False
            self._publisher.after_commit(held.split)
            return True

    def release(self, held: Held) -> bool:
        with self._lock:
            return held.record.type == "done" or self._append(held, "release", output=Output())

    def fail(self, held: Held | None, failure: Failure) -> None:
        """Fail the save, unless the split has gone to another worker, who will meet the fault or get past it."""
        with self._lock:
            if held is None or self.release(held):
                self.manifest.refresh()
                self._publisher.publish(insist=True)
                self.manifest.fail(self.terms.save, failure)

    def look_around(self) -> None:
        """Between commits: notice that the save has ended, and once a lease, publish for any that died first."""
        with self._lock:
            self.manifest.refresh()
            now, progress = self.manifest.store.clock.now(), self.manifest.head.progress
            if now - self._looked[0] >= self.terms.lease:
                self.manifest.check_still_there()
                if progress.frontier == self._looked[1]:
                    self._publisher.publish()
                self._looked = now, progress.frontier

    def _append(self, held: Held, type_: Literal["commit", "done", "release"], **changes: Any) -> bool:
        if held.lost:
            return False
        record = replace(held.record, type=type_, deaths=[], **changes)
        won = False
        try:
            won = self._logs.create(held.split, held.number + 1, record)
        finally:
            held.lost = not won  # also when the outcome is unknown
        if won:
            held.number, held.record = held.number + 1, record
        return won
