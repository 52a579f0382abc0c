"""Opening a snapshot to change it."""

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage.store import open_store
from snapshot._table import gate, identity
from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from snapshot._table.version import refuse_a_queue


def open_to_change(
    path: PathLike, storage_options: StorageOptions, format_2_for: str | None = None, dry_run: bool = False
) -> Catalog:
    """`format_2_for` names a call whose result a reader of format 1 would misread."""
    store = open_store(path, storage_options)
    manifest = Manifest.open(store)
    refuse_a_queue(manifest)
    if format_2_for and manifest.head.format == 1:
        raise gate.needs_format_2(store, format_2_for)
    gate.check_can_write(store, manifest.head)
    if not dry_run:
        identity.establish(store)  # it may have been copied to a store whose writes are not atomic
    return Catalog(manifest)
