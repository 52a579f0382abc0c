"""`versions`, `tag` and `untag`."""

import datetime
import math
from dataclasses import dataclass

from snapshot._arguments import PathLike, StorageOptions, tag_name, version_or_tag
from snapshot._storage.store import open_store
from snapshot._table import retention
from snapshot._table.catalog import Catalog
from snapshot._table.id_files import read_ids
from snapshot._table.manifest import Manifest
from snapshot._table.records import Head, Origin
from snapshot._table.retention import Retention
from snapshot._table.version import open_version
from snapshot._write.upkeep.opening import open_to_change


@dataclass(frozen=True)
class VersionInfo:
    version: int
    date: datetime.datetime  # when it was finished, in UTC
    rows: int
    bytes: int  # of its chunks, most of which it may share with other versions
    chunks: int
    tags: list[str]
    pruned: bool
    mode: str  # that of its save, or "compact", "delete", "upsert" or "refresh"
    inputs: list[str]
    map: str | None
    added: int  # rows
    deleted: int  # rows
    skipped: int  # items
    updated: int  # rows whose values it changed


def versions(path: PathLike, *, storage_options: StorageOptions = None) -> list[VersionInfo]:
    """Every finished version, oldest first."""
    manifest = Manifest.open(open_store(path, storage_options))
    state, heads = retention.read(manifest), list(Catalog(manifest).finished().values())
    origins = manifest.store.each(lambda head: origin_of(manifest, head), heads)
    return [
        VersionInfo(
            version=head.version,
            date=datetime.datetime.fromtimestamp(head.date, datetime.UTC),
            rows=head.rows,
            bytes=head.size,
            chunks=head.chunks - head.first_chunk,
            tags=state.tags_of(head.version),
            pruned=state.is_pruned(head),
            mode=origin.mode,
            inputs=origin.inputs,
            map=origin.map,
            added=head.rows + origin.deleted - (before.rows if head.is_rewrite else head.prior_rows or 0),
            deleted=origin.deleted,
            skipped=0 if head.is_rewrite and not head.is_refresh else head.skipped,
            updated=origin.updated,
        )
        for before, head, origin in zip([*heads[:1], *heads], heads, origins, strict=False)
    ]


def origin_of(manifest: Manifest, head: Head) -> Origin:
    """The first release recorded none, but the head shows what became of the version before."""
    mode = "append" if head.prior_rows is not None else "overwrite" if head.version > 1 else "create"
    return manifest.log.require(head.began_at).origin or Origin(mode)


def tags_with_deleted_rows(catalog: Catalog, state: Retention, coming: Origin | None = None) -> list[str]:
    """Those whose versions may hold a row that a later `delete` took out, or that a `coming` one will.

    Rows keep their numbers up to the first that is deleted, unless a refresh has moved them: then their ids tell. So
    the answer is exact since the last overwrite, but for a `coming` delete after a refresh.
    """
    manifest, finished = catalog.manifest, catalog.finished()
    oldest = min(state.tags.values(), default=math.inf)
    later = [head for head in finished.values() if head.is_rewrite and head.version > oldest]
    changes = [(head.version, head.family, origin_of(manifest, head)) for head in later]
    if coming:
        changes.append((max(finished) + 1, finished[max(finished)].family, coming))

    def holds(tagged: Head) -> bool:
        has_moved = any(origin.mode == "refresh" for version, _, origin in changes if version > tagged.version)
        if has_moved and not (coming and coming.deleted):
            newest = finished[max(finished)]
            if catalog.numbering_of(tagged) == catalog.numbering_of(newest):
                return bool(len(read_ids(manifest, tagged).missing_from(read_ids(manifest, newest))))
        return any(
            origin.deleted
            and version > tagged.version
            and (has_moved or family != tagged.family or origin.first_deleted < tagged.rows)
            for version, family, origin in changes
        )

    return sorted(name for name, version in state.tags.items() if version in finished and holds(finished[version]))


def tag(path: PathLike, name: str, version: int | str | None = None, *, storage_options: StorageOptions = None) -> int:
    """Name a finished version, by default the newest, and return its number. It is not pruned while it has a tag."""
    name, version = tag_name(name), version_or_tag(version)
    manifest = open_to_change(path, storage_options).manifest
    head = open_version(manifest.store, version, False, False, math.inf).head
    retention.add_tag(manifest, name, head)
    return head.version


def untag(path: PathLike, name: str, *, storage_options: StorageOptions = None) -> None:
    retention.remove_tag(open_to_change(path, storage_options).manifest, tag_name(name))
