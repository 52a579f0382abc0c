"""How many workers a save asks of a cluster. Those that find no room wait there, which is what makes it grow."""

import math
from collections.abc import Collection

from snapshot._table.heartbeat import Pulses
from snapshot._table.manifest import Manifest
from snapshot._table.splits import rounds_log
from snapshot._table.streams import started_tasks

_LOOK_EVERY = 1.0
_WORTH_A_WORKER = 5.0  # seconds of work that are left


class Scaler:
    """Asks for twice the workers that have started, for as long as there would be work for them."""

    def __init__(self, manifest: Manifest, pulses: Pulses, workers: int) -> None:
        self._manifest, self._pulses, self._clock = manifest, pulses, manifest.store.clock
        self._rounds = rounds_log(manifest.store, manifest.head.save.id)
        self._least = self._wanted = workers
        self._looked = self._clock.now()
        self._first = self._looked, manifest.head.progress.units

    def wanted(self, tasks: Collection[str]) -> int:
        if self._clock.now() - self._looked >= _LOOK_EVERY:
            started = len(started_tasks(self._pulses).intersection(tasks))
            self._wanted = max(self._least, 2 * started if self._has_work() else started)
            self._looked = self._clock.now()
        return self._wanted

    def _has_work(self) -> bool:
        self._rounds.refresh()
        if self._rounds.last is None or self._rounds.last.final:  # nothing is dealt yet, or everything is
            return False
        head, (began, units_before) = self._manifest.head, self._first
        done, left = head.progress.units - units_before, head.save.units - head.progress.units
        return (left * (self._clock.now() - began) / done if done > 0 else math.inf) > _WORTH_A_WORKER
