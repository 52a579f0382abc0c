"""Opening a snapshot to change it."""

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage.store import open_store
from snapshot._table import gate, identity
from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from snapshot._table.version import refuse_a_queue


def open_to_change(path: PathLike, storage_options: StorageOptions, dry_run: bool = False) -> Catalog:
    store = open_store(path, storage_options)
    manifest = Manifest.open(store)
    refuse_a_queue(manifest)
    gate.check_can_write(store, manifest.head)
    if not dry_run:
        identity.establish(store)  # it may have been copied to a store whose writes are not atomic
    return Catalog(manifest)
