"""`compact`."""

from typing import Any

import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions
from snapshot._format.narrowing import written_schema
from snapshot._table.catalog import Catalog
from snapshot._table.records import Chunk, Head, Origin
from snapshot._table.rewrite import Change
from snapshot._table.staging import ChunkGroup
from snapshot._write.rewrite.running import reader_of, run_change
from snapshot._write.rewrite.source import GroupSource
from snapshot._write.upkeep.opening import open_to_change
from snapshot._write.upkeep.status import Status, status_of
from snapshot._write.workers.options import SaveOptions


def compact(
    path: PathLike,
    *,
    workers: int | None = None,
    engine: Any = "local",
    chunk_bytes: int | str = "64MiB",
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Status:
    """Make a version with the same rows and order, in full chunks, unless the newest is one."""
    options = SaveOptions.checked(workers=workers, chunk_bytes=chunk_bytes, progress=progress)
    catalog = open_to_change(path, storage_options)
    _, head = run_change(catalog, Compaction(options.chunk_bytes), GroupSource, options, engine)
    return status_of(catalog.manifest, head)


class Compaction(Change):
    """Joins neighbours that are each less than half full."""

    def __init__(self, chunk_bytes: int) -> None:
        self._full = chunk_bytes

    def groups(self, catalog: Catalog, head: Head) -> list[ChunkGroup] | None:
        chunks, groups = zip(catalog.chunks_of(head)["rows"].tolist(), self._sizes(catalog, head), strict=True), []
        start = rows = size = 0
        for chunk, (own_rows, own_size) in enumerate([*chunks, (0, self._full)]):
            is_small = 2 * own_size < self._full
            if size >= self._full or not is_small:
                groups += [ChunkGroup(start, chunk, rows)] * (chunk - start > 1)
                start, rows, size = chunk + (not is_small), 0, 0
            if is_small:
                rows, size = rows + own_rows, size + own_size
        return groups or None

    def _sizes(self, catalog: Catalog, head: Head) -> list[int]:
        """As a save counts them, which is before their integers are narrowed."""
        sizes: list[int] = catalog.chunks_of(head)["raw_size"].tolist()
        in_doubt = [chunk for chunk, size in enumerate(sizes) if max(self._full / 256, 1024) <= size < self._full / 2]
        if in_doubt:
            reader, records = reader_of(catalog, head), catalog.records_of(head)
            saved = catalog.manifest.store.each(
                lambda n: _saved_by_narrowing(reader.index(n).schema, records[n]), in_doubt
            )
            for chunk, more in zip(in_doubt, saved, strict=True):
                sizes[chunk] += more
        return sizes

    def origin(self) -> Origin:
        return Origin("compact")


def _saved_by_narrowing(schema: pa.Schema, chunk: Chunk) -> int:
    """Lists inside structs have no totals, so they count for less than they should."""
    return sum(
        (_width(written.type) - _width(stored.type)) * chunk.totals.get(stored.name, [chunk.rows])[0]
        for stored, written in zip(schema, written_schema(schema), strict=True)
    )


def _width(type_: pa.DataType) -> int:
    children = (type_.field(number).type for number in range(type_.num_fields))
    return int(type_.byte_width) if pa.types.is_integer(type_) else sum(map(_width, children))
