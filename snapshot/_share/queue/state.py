"""What a queue's producers and consumers both see: its passes, and how much of it is read."""

import functools
from dataclasses import dataclass

from snapshot._share.queue.passes import Passes
from snapshot._storage.store import Store
from snapshot._table import identity, ranges
from snapshot._table.catalog import Catalog
from snapshot._table.group import group_folder, group_log, group_pulses
from snapshot._table.manifest import Manifest
from snapshot._table.records import Range, Save


@dataclass(frozen=True)
class QueueConfig:
    """What every copy of a queue has in common."""

    store: Store
    snapshot: str
    save: Save
    capacity: float
    producers: int
    timeout: float
    closed_mark: str  # the file by which the original tells its copies in other processes that it has closed

    def is_removed(self) -> bool:
        return self.store.size(identity.NAME) is None


class QueueState:
    """One for each thread that needs it. The consumers are a group whose positions are the queue's row numbers."""

    def __init__(self, config: QueueConfig) -> None:
        self.config, self.store = config, config.store
        self.manifest = Manifest.reopen(self.store, config.snapshot)
        self.folder = group_folder("queue", config.save.lineage, 0)
        self._group = group_log(self.store, self.folder)
        self.consumer_pulses = group_pulses(self.store, self.folder)

    @functools.cached_property
    def passes(self) -> Passes:
        return Passes(Catalog(self.manifest), self.config.save, self.config.producers)

    def poll_passes(self) -> Passes:
        self.passes.catalog.poll()
        self.passes.update()
        return self.passes

    def done(self) -> list[Range]:
        self._group.refresh()
        return self._group.last.done if self._group.last else []

    def held(self) -> dict[str, Range]:
        """By each consumer, as of the last `done` or `unread`."""
        return self._group.last.held if self._group.last else {}

    def unread(self) -> int:
        """Of the rows that are published. The one that each consumer has in hand counts as read."""
        read = ranges.count(self.done()) + sum(start < stop for start, stop in self.held().values())
        self.manifest.refresh()
        return self.manifest.head.rows - read

    def early(self) -> int:
        """How many rows wait for a later pass, as of the last `unread`."""
        if self.config.producers == 1:
            return 0
        self.passes.catalog.catch_up()
        self.passes.update()
        return ranges.count(self.passes.early_rows(self.passes.open))

    def is_early(self, earliest: int) -> bool:
        """As of the last `early` or `poll_passes`."""
        return earliest > 0 and earliest > self.passes.open
