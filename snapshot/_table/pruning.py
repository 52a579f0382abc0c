"""Pruning: first a record says which versions are gone, and only then are their files removed."""

from typing import NamedTuple

from snapshot._table import retention
from snapshot._table.catalog import Catalog
from snapshot._table.leftovers import leftovers
from snapshot._table.retention import Retention


class Pruning(NamedTuple):
    before: Retention
    after: Retention
    files: list[str]  # with those that an earlier prune did not live to remove


def mark_pruned(catalog: Catalog, older_than: float, dry_run: bool = False) -> Pruning:
    """`older_than` counts from when the next version was finished."""
    manifest, now = catalog.manifest, catalog.manifest.store.clock.date()
    ages = {number: max(now - head.date, 0) for number, head in catalog.finished().items()}
    horizon = max((number for number, age in ages.items() if age >= older_than), default=0)
    if dry_run:
        before = retention.read(manifest)
        after = before.pruned_up_to(horizon)
    else:
        before, after = retention.change(manifest, lambda state: state.pruned_up_to(horizon))
    return Pruning(before, after, leftovers(catalog, after))
