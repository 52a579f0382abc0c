"""Pruning: first a record says which versions are gone, and only then are their files removed."""

from collections.abc import Collection
from typing import NamedTuple

from snapshot._table import retention
from snapshot._table.catalog import Catalog
from snapshot._table.erasure import erase_errors
from snapshot._table.leftovers import leftovers
from snapshot._table.log import paged_name
from snapshot._table.records import corrupt
from snapshot._table.retention import Retention


class Pruning(NamedTuple):
    before: Retention
    after: Retention
    files: list[str]  # with those that an earlier prune did not live to remove
    mark: str | None  # stands in for the record, on a full disk


def checked_retention(catalog: Catalog) -> Retention:
    """It names only finished versions, so it shows whether the manifest has lost their records."""
    log, state = catalog.manifest.log, retention.read(catalog.manifest)
    catalog.poll(thorough=True)
    if (newest := max([state.horizon, *state.tags.values()])) > max(catalog.finished(), default=0):
        raise corrupt(log.store, paged_name(log.folder, log.length), f"it is missing, and with it version {newest}")
    return state


def mark_pruned(catalog: Catalog, older_than: float, in_use: Collection[int] = (), dry_run: bool = False) -> Pruning:
    """`older_than` counts from when the next version was finished. The versions `in_use` are spared for now."""
    manifest, before = catalog.manifest, checked_retention(catalog)
    now = manifest.store.clock.date()
    old = [number for number, head in catalog.finished().items() if max(now - head.date, 0) >= older_than]
    horizon = max(old, default=0)
    after, mark = before.pruned_up_to(horizon, in_use) if dry_run else None, None
    if after is None:
        with retention.unless_full():
            _, after = retention.change(manifest, lambda state: state.joined(before).pruned_up_to(horizon, in_use))
    if after is None:
        mark = retention.mark(manifest, horizon)
        after = retention.read_log(manifest).joined(before).pruned_up_to(horizon, in_use)
    return Pruning(before, after, leftovers(catalog, after), mark)


def complete(catalog: Catalog, pruning: Pruning) -> None:
    """Once its files are removed."""
    manifest = catalog.manifest
    if pruning.mark:
        with retention.unless_full():
            retention.change(manifest, lambda state: state.joined(pruning.after))
            manifest.store.delete(pruning.mark)
    erase_errors(catalog, pruning.after)
