"""Snapshots of the older format, which no public call makes."""

from snapshot._storage.store import open_store
from snapshot._table import identity

FORMATS = (1, 2)


def with_format(format_, path, storage_options=None):
    """Fix the format of whatever is saved at an empty path, by any process. Returns the path."""
    identity.establish(open_store(path, storage_options), format_)
    return path
