"""How a rewrite makes a version: stage new chunks beside the snapshot, then swap them in with one record.

That record is decided from the newest head, like any other, so it carries along whatever was appended meanwhile.
"""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from snapshot._format.rowtype import RowType
from snapshot._notices import notice
from snapshot._table.catalog import Catalog, outcome
from snapshot._table.manifest import Manifest
from snapshot._table.records import Entry, Head, Origin
from snapshot._table.row_ids import Runs
from snapshot._table.staging import ChunkGroup, Staged, open_staging, staged_groups
from snapshot._table.swap import swap_entry
from snapshot.errors import NotFinishedError, SnapshotError

_LEAST_PATIENCE, _SAY_AFTER = 10.0, 2.0


class Change(ABC):
    """What one call does to a version."""

    looks = 1  # how often it plans, if appends keep coming; later ones are carried along as they are

    @abstractmethod
    def groups(self, catalog: Catalog, head: Head) -> list[ChunkGroup] | None:
        """What to write anew, in order. None if no new version is needed."""

    @abstractmethod
    def origin(self) -> Origin:
        """This and the rest are as of the last `groups`."""

    def sources(self) -> Mapping[ChunkGroup, Runs]:
        """For each group that does not keep its rows as they are, which rows it has.

        They are numbers in the version that was planned for, or `swap.NEW`. A row keeps its id, and `changed` is 1 if
        its values differ.
        """
        return {}

    def row_type(self, stored: RowType) -> RowType | None:  # noqa: B027
        """The new version's, unless it stays as it is."""

    def metadata(self, stored: dict[str, Any]) -> dict[str, Any]:
        return stored

    def completed(self, entry: Entry) -> Entry:
        """The record, with whatever else the change has to say."""
        return entry


# Works on a staging until it is no longer open. It is given the version's head, and the groups that are its units.
Stage = Callable[[Manifest, Head, list[ChunkGroup]], None]


def rewrite(catalog: Catalog, change: Change, stage: Stage) -> tuple[Head, Head]:
    """The head that was last planned for, and that of the new version. They are the same if none was needed."""
    manifest, clock = catalog.manifest, catalog.manifest.store.clock
    manifest.upgrade()
    began, looks = clock.now(), 0
    planned: tuple[Head, Staged] | None = None
    while True:
        head = _wait_for_turn(catalog, max(clock.now() - began, _LEAST_PATIENCE))
        if planned and planned[0].first_chunk != head.first_chunk:
            planned, looks = None, 0
        if planned and (planned[0].chunks == head.chunks or looks >= change.looks):
            if _publish(catalog, head, planned[1], change):
                return planned[0], manifest.head
            continue
        try:
            if (groups := change.groups(catalog, head)) is None:
                return head, head
            planned, looks = (head, _staged(manifest, head, groups, stage)), looks + 1
        except Exception:
            # Once the base is gone, its chunks and our work may be removed at any moment, which shows in many ways.
            with contextlib.suppress(SnapshotError):
                manifest.refresh()
            if manifest.head.first_chunk == head.first_chunk:
                raise


def _staged(manifest: Manifest, head: Head, groups: list[ChunkGroup], stage: Stage) -> Staged:
    wanted = [group for group in groups if group.rows]
    done = staged_groups(manifest, head.first_chunk) if wanted else {}
    if any(group not in done for group in wanted):
        staging = open_staging(manifest, head.first_chunk, wanted, done)
        save = staging.head.save
        if staging.head.state == "open":
            stage(staging, head, wanted)
            staging.refresh()
        outcome(staging, save)
        done = staged_groups(manifest, head.first_chunk)
    return {group: done[group] if group.rows else [] for group in groups}


def _wait_for_turn(catalog: Catalog, patience: float) -> Head:
    """The newest finished version, at a moment when no other is being written. Each gets `patience` seconds."""
    manifest, store = catalog.manifest, catalog.manifest.store
    lineage, has_said = None, False
    while True:
        catalog.poll()
        head = manifest.head
        if head.state == "finished":
            return head
        if head.state == "failed" and head.rows == head.prior_rows:  # an append that added nothing
            return catalog.finished()[head.version - 1]
        if head.save.lineage != lineage:
            lineage, since, delays = head.save.lineage, store.clock.now(), store.poll_delays()
        waited = store.clock.now() - since
        if head.state == "failed" or waited > patience:
            raise _in_the_way(manifest)
        if waited > _SAY_AFTER and not has_said:
            has_said = True
            notice(f"waiting for version {head.version} of {store.url} to finish")
        store.clock.sleep(next(delays))


def _in_the_way(manifest: Manifest) -> NotFinishedError:
    head = manifest.head
    if head.state == "failed":
        way = "It failed: finish it with mode='resume' (--resume), or replace it with mode='overwrite'"
    elif head.save.order == "pushed":
        way = "Let its writers finish, or end it with `snapshot finish`"
    else:
        way = "Let it finish (snapshot wait), or resume it (--resume) if its save has died"
    return NotFinishedError(
        f"Version {head.version} of {manifest.store.url} is unfinished, so no other can be made yet. {way}. Then run "
        "this again; what it has written so far is kept."
    )


def _publish(catalog: Catalog, head: Head, staged: Staged, change: Change) -> bool:
    """False if any record has come since `head` was seen."""
    row_type = change.row_type(catalog.manifest.row_type(head.type_at))
    metadata = change.metadata(catalog.manifest.metadata(head))
    entry = swap_entry(catalog, head, staged, change.sources(), change.origin(), row_type, metadata)
    return catalog.manifest.append(lambda _: change.completed(entry), attempts=1)
