"""What a queue's producers and consumers both see: its passes, and how much of it is read."""

import math

from snapshot._protocol import identity, ranges
from snapshot._protocol.catalog import Catalog
from snapshot._protocol.group import GroupMember, GroupState, group_folder, group_log
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import Save
from snapshot._storage.store import Store
from snapshot._table.blocks import BlockReader
from snapshot._table.version import Version


class QueueState:
    """One for each thread that needs it. The consumers are a group whose positions are the queue's row numbers."""

    def __init__(self, store: Store, snapshot: str, save: Save, producers: int) -> None:
        self.store, self._save, self._producers = store, save, producers
        self.manifest = Manifest.reopen(store, snapshot)
        self._folder = group_folder("queue", save.lineage, 0)
        self._group = group_log(store, self._folder)

    def member(self) -> GroupMember:
        return GroupMember(self.store, self._folder, GroupState(self.manifest.head.version, 0, {}))

    def reader(self) -> BlockReader:
        catalog = Catalog(self.manifest)
        return BlockReader(Version(catalog, catalog.heads[self._save.lineage], follows=True, timeout=math.inf))

    def rows_read(self) -> int:
        self._group.refresh()
        return ranges.count(self._group.last.done) if self._group.last else 0

    def unread(self) -> int:
        """Of the rows that are published. The one that each consumer has in hand counts as read."""
        read = self.rows_read()
        if self._group.last:
            read += sum(start < stop for start, stop in self._group.last.held.values())
        self.manifest.refresh()
        return self.manifest.head.rows - read

    def is_removed(self) -> bool:
        return self.store.size(identity.NAME) is None

    def pass_ends(self, catalog: Catalog) -> list[int]:
        """The number of rows at the end of each pass so far."""
        ends = [event.rows for event in catalog.events if event.type == "end" and event.save == self._save.id]
        return ends[self._producers - 1 :: self._producers]
