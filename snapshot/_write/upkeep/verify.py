"""`verify`: read and check every stored byte that a kept version needs."""

import functools
import math

from snapshot._arguments import PathLike, StorageOptions
from snapshot._read.fetch.blocks import BlockReader
from snapshot._storage.store import open_store
from snapshot._table import ranges, retention, summaries
from snapshot._table.catalog import Catalog
from snapshot._table.id_files import read_ids
from snapshot._table.manifest import Manifest
from snapshot._table.pruning import checked_retention
from snapshot._table.records import corrupt
from snapshot._table.splits import read_plan
from snapshot._table.traces import read_derivation
from snapshot._table.version import Version, refuse_a_queue
from snapshot._write.upkeep.status import Status, status_of
from snapshot._write.upkeep.verify_chunks import check_chunk


def verify(path: PathLike, *, storage_options: StorageOptions = None) -> Status:
    """Raises `CorruptError`, naming the first damaged or missing file."""
    store = open_store(path, storage_options)
    manifest = Manifest.open(store)
    refuse_a_queue(manifest)
    catalog = Catalog(manifest, use_summaries=False)
    summaries.check_all(manifest.log)
    if not Catalog(manifest).has_the_chunks_of(catalog):
        raise corrupt(store, f"{manifest.log.folder}/summaries", "they do not agree with the records")
    retention.check_all(manifest)
    state = checked_retention(catalog)
    checked = set[str]()  # a rewrite keeps most chunks
    for head in catalog.longest(state.is_pruned):
        files = catalog.files_of(head)
        reader = BlockReader(Version(catalog, head, follows=False, timeout=math.inf))
        for start, stop in ranges.merged((n, n + 1) for n, file in enumerate(files) if file not in checked):
            _check_chunks(reader, start, files[start:stop])
        checked.update(files)
        read_ids(manifest, head)
        read_derivation(manifest, head)
    if manifest.head.save.order != "pushed":
        read_plan(store, manifest.head.save.id)
    return status_of(manifest)


def _check_chunks(reader: BlockReader, start: int, files: list[str]) -> None:
    version, store, stop = reader.version, reader.version.store, start + len(files)
    store.each(functools.partial(check_chunk, reader), range(start, stop))
    sizes = version.chunks["size"][start:stop].tolist()
    for file, size, stored in zip(files, sizes, store.each(store.size, files), strict=True):
        if stored != size:
            raise corrupt(store, file, f"it has {stored} bytes, not {size}")
