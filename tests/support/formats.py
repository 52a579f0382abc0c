"""Snapshots that the first release began, and left before it had added a record."""

from snapshot._storage.store import open_store
from snapshot._table import identity

FORMATS = (1, 2)


def with_format(format_, path, storage_options=None):
    """With 1, readers take whatever is then saved at this empty path to lack totals and lengths. Returns the path."""
    identity.establish(open_store(path, storage_options), format_)
    return path
