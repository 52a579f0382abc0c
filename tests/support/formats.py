"""Snapshots of the older format, which no public call makes."""

from snapshot._protocol import identity
from snapshot._storage.store import open_store

FORMATS = (1, 2)


def with_format(format_, path, storage_options=None):
    """Fix the format of whatever is saved at an empty path, by any process. Returns the path."""
    identity.establish(open_store(path, storage_options), format_)
    return path
