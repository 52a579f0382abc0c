"""Snapshots with a history, and ways to look into their files."""

import snapshot
from snapshot._storage.store import open_store
from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from tests.support.loading import no_early_flush


def rows(start, stop):
    return [{"i": i, "text": f"row-{i:05d}", "ids": [i] * (i % 4)} for i in range(start, stop)]


def write_chunks(path, chunks, **options):
    """One version, with a chunk for each list of rows."""
    with no_early_flush(), snapshot.Writer(path, **{"mode": "append", "flush_interval": 1000, **options}) as writer:
        for chunk in chunks:
            writer.write_batch(chunk) if not isinstance(chunk, list) else list(map(writer.write, chunk))
            writer.flush()


def write_rows(path, start, stop, each=10, **options):
    write_chunks(path, [rows(first, min(first + each, stop)) for first in range(start, stop, each)], **options)


def chunks_of(path, version=None, storage_options=None):
    catalog = Catalog(Manifest.open(open_store(path, storage_options)))
    finished = catalog.finished()
    return catalog.records_of(finished[version or max(finished)])


def files_of(path, version=None, storage_options=None):
    return [chunk.file for chunk in chunks_of(path, version, storage_options)]


def stored_chunks(path, storage_options=None):
    return sorted(open_store(path, storage_options).walk("streams"))


def files_holding(path, text, storage_options=None):
    """Of a snapshot that was saved without compression."""
    store = open_store(path, storage_options)
    names = store.walk()
    assert all(name.partition(".")[2].split(".")[-1] not in ("zst", "sz", "gz") for name in names)
    return [name for name in names if text.encode() in store.read(name)]
