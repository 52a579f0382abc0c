"""`wait`, `cancel`, `finish` and `clean`."""

import dataclasses
import math

from snapshot._arguments import PathLike, StorageOptions, timeout_seconds
from snapshot._storage.store import open_store
from snapshot._table import pushing
from snapshot._table.catalog import Catalog
from snapshot._table.leftovers import leftovers
from snapshot._table.manifest import Manifest
from snapshot._table.records import Failure
from snapshot._table.staging import stagings
from snapshot._table.version import open_version
from snapshot._write.upkeep.status import Status, status_of
from snapshot.errors import FailedPreconditionError

CANCELLED = Failure("SaveFailedError", "It was cancelled. Its rows are kept: go on with mode='resume' (--resume).")
_REWRITE_CANCELLED = Failure("SaveFailedError", "It was cancelled. Its work is kept: run it again to go on.")


def wait(path: PathLike, *, timeout: float | None = None, storage_options: StorageOptions = None) -> Status:
    """Wait for the snapshot to appear and for its running save to finish."""
    seconds = timeout_seconds(timeout)
    view = open_version(open_store(path, storage_options, seconds), None, True, False, seconds)
    view.wait_for(math.inf)
    return status_of(view.catalog.manifest, view.head)


def cancel(path: PathLike, *, storage_options: StorageOptions = None) -> Status:
    """Fail the running save or rewrite, if there is one. Its workers commit what they have and stop."""
    manifest = Manifest.open(open_store(path, storage_options))
    manifest.fail(manifest.head.save, CANCELLED)
    staged = list(stagings(manifest, manifest.head.first_chunk))
    for staging in staged:
        staging.fail(staging.head.save, _REWRITE_CANCELLED)
    return dataclasses.replace(status_of(manifest), unfinished_rewrite=bool(staged))


def finish(path: PathLike, *, storage_options: StorageOptions = None) -> Status:
    """End the version that writers opened with `finish=False`."""
    manifest = Manifest.open(open_store(path, storage_options))
    head = manifest.head
    if head.state != "finished" and head.save.order != "pushed":
        raise FailedPreconditionError(
            f"Version {head.version} of {manifest.store.url} is a save's, and finishes when all its input is in. "
            "Wait for it, or go on with mode='resume' (--resume)."
        )
    return status_of(manifest, pushing.finish(manifest, head.save))


def clean(path: PathLike, *, dry_run: bool = False, storage_options: StorageOptions = None) -> list[str]:
    """Remove what ended saves left behind, and return the names. It is safe beside a running save and its readers."""
    manifest = Manifest.open(open_store(path, storage_options))
    names = leftovers(Catalog(manifest))
    if not dry_run:
        manifest.store.each(manifest.store.delete, names)
    return names
