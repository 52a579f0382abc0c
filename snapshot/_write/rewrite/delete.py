"""`delete`."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from snapshot._arguments import PathLike, StorageOptions
from snapshot._notices import notice
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import checked_names
from snapshot._read.rows.views.condition import Condition, condition_of
from snapshot._read.rows.views.filtered import Filtered
from snapshot._table import retention
from snapshot._table.catalog import Catalog
from snapshot._table.records import Head, Origin
from snapshot._table.rewrite import Change
from snapshot._table.row_ids import Runs, runs_of
from snapshot._table.staging import ChunkGroup
from snapshot._table.version import open_version
from snapshot._write.rewrite.running import reader_of, run_change
from snapshot._write.rewrite.search import Found, Search, find_rows, with_lost_entries
from snapshot._write.rewrite.source import ThinnedSource
from snapshot._write.upkeep.history import tags_with_deleted_rows
from snapshot._write.upkeep.opening import open_to_change
from snapshot._write.upkeep.prune import words_on_tags
from snapshot._write.upkeep.status import Status, status_of
from snapshot._write.workers.options import SaveOptions


@dataclass(frozen=True)
class Deleted(Status):
    """The status after a delete, and what it did or, in a dry run, would do."""

    deleted: int = 0  # rows
    rewritten: int = 0  # chunks
    tags_with_deleted_rows: list[str] = field(default_factory=list)


def delete(
    path: PathLike,
    condition: Any,
    *,
    columns: Sequence[str] | None = None,
    workers: int | None = None,
    engine: Any = "local",
    dry_run: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Deleted:
    """Make a version without the rows that `filter` would give. Older ones have them until `prune`."""
    options = SaveOptions.checked(workers=workers, progress=progress)
    deletion = _Deletion(condition_of(condition, None if columns is None else checked_names(columns)), options, engine)
    catalog = open_to_change(path, storage_options, dry_run=dry_run)
    manifest = catalog.manifest
    if dry_run:
        searched = head = open_version(manifest.store, None, False, False, math.inf).head
        catalog.poll()
        deletion.groups(catalog, head)
    else:
        source_of = functools.partial(ThinnedSource, removals=deletion.removals)
        searched, head = run_change(catalog, deletion, source_of, options, engine)
        catalog.poll()
    origin = deletion.origin()
    if late := not dry_run and head.rows + origin.deleted - searched.rows:
        notice(f"appends kept coming, so the last {late:,} rows were not searched. To search them, delete again.")
    tags = tags_with_deleted_rows(catalog, retention.read(manifest), origin if dry_run else None)
    if tags:
        notice(words_on_tags(tags))
    status = vars(status_of(manifest, head))
    return Deleted(**status, deleted=origin.deleted, rewritten=len(deletion.removals), tags_with_deleted_rows=tags)


class _Deletion(Change):
    looks = 4

    def __init__(self, condition: Condition, options: SaveOptions, engine: Any) -> None:
        self._condition, self._options, self._engine = condition, options, engine
        self._searched: Head | None = None
        self._found = Found()
        self._origin = Origin("delete")
        self._sources: dict[ChunkGroup, Runs] = {}
        self.removals = Found()

    def groups(self, catalog: Catalog, head: Head) -> list[ChunkGroup] | None:
        reader, searched = reader_of(catalog, head), self._searched
        matching = Filtered(Stored(reader), self._condition)
        matching.check()
        first = searched.chunks - head.first_chunk if searched and searched.first_chunk == head.first_chunk else 0
        found = find_rows(Search(reader, matching.condition), first, self._options, self._engine)
        self._found, self._searched = (self._found if first else {}) | found, head
        self.removals.clear()
        self.removals.update(sorted(with_lost_entries(reader, self._found).items()))
        self._sources, deleted, first_deleted = {}, 0, 0
        for chunk, removal in self.removals.items():
            mask = removal.mask(int(reader.version.chunks[chunk]["rows"]))
            count = int(mask.sum())
            if count and not deleted:
                first_deleted = int(reader.version.starts[chunk] + mask.argmax())
            deleted += count
            # Work is reused by what it leaves out, never by the condition, which may have changed its mind.
            stamp = xxh3_128_hexdigest(removal.rows + repr(sorted(removal.entries)).encode())
            kept = runs_of(reader.version.starts[chunk] + np.flatnonzero(~mask))
            self._sources[ChunkGroup(chunk, chunk + 1, len(mask) - count, stamp)] = kept
        self._origin = Origin("delete", deleted=deleted, first_deleted=first_deleted)
        return list(self._sources) if self._sources or _has_recorded_errors(catalog, head) else None

    def sources(self) -> dict[ChunkGroup, Runs]:
        return self._sources

    def origin(self) -> Origin:
        return self._origin


def _has_recorded_errors(catalog: Catalog, head: Head) -> bool:
    """They may quote an item that never became a row, and prune erases only those from before the newest version."""
    events = [event for event in catalog.events if event.number >= head.rewritten_at]
    saves = sum(each.began_at >= head.rewritten_at and not each.is_rewrite for each in catalog.finished().values())
    return len(events) > saves  # one that met no error has only its `begin`
