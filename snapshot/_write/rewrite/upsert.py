"""`upsert`."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from xxhash import xxh3_128

from snapshot._arguments import PathLike, StorageOptions
from snapshot._format import kinds
from snapshot._format.classes import Classes, as_metadata, classes_in, inherited
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import NO_ROWS, NULL, Conflict, RowType
from snapshot._notices import notice
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.buffer import grouped
from snapshot._read.fetch.reading import read_rows
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.classes import all_classes, with_same_classes
from snapshot._read.rows.views.columns import Projected, checked_names
from snapshot._table.catalog import Catalog
from snapshot._table.records import Head, Origin
from snapshot._table.rewrite import Change
from snapshot._table.row_ids import ABSENT, Runs, runs_of
from snapshot._table.staging import END, ChunkGroup
from snapshot._table.swap import NEW
from snapshot._write.rewrite.dictionaries import Entries, entries_of
from snapshot._write.rewrite.incoming import Incoming, incoming
from snapshot._write.rewrite.keys import GIVEN, matches
from snapshot._write.rewrite.patching import GivenValues, Patch, PatchedSource, differ
from snapshot._write.rewrite.running import reader_of, run_change
from snapshot._write.rewrite.search import Found, with_lost_entries
from snapshot._write.rewrite.source import Removal
from snapshot._write.save.origin import origin_of
from snapshot._write.sources.files import Files
from snapshot._write.upkeep.opening import open_to_change
from snapshot._write.upkeep.status import Status, status_of
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import InvalidArgumentError, SaveFailedError, SchemaError

_BYTES_AT_ONCE = 16 << 20
_BYTES_SORTED_AT_ONCE, _MOST_RUNS = 128 << 20, 16  # so much stays in memory between reads


@dataclasses.dataclass(frozen=True)
class Upserted(Status):
    """The status after an upsert, and what it did. `skipped` is of the given rows."""

    updated: int = 0  # rows whose key was there, whether or not they had those values already
    added: int = 0  # rows


def upsert(
    path: PathLike,
    rows: Any,
    on: str | Sequence[str],
    *,
    max_errors: int = 0,
    workers: int | None = None,
    engine: Any = "local",
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> Upserted:
    """Make a version in which the rows whose `on` matches have the given values, and the other `rows` are appended."""
    options, keys = SaveOptions.checked(workers=workers, progress=progress), checked_names(on, "on")
    catalog = open_to_change(path, storage_options)
    manifest = catalog.manifest
    saving: dict[str, Any] = {"exact": manifest.row_type(manifest.head.type_at).exact, "progress": progress}
    saving["max_errors"] = max_errors
    if isinstance(rows, str | os.PathLike | Files):  # other rows are here already
        saving |= {"workers": workers, "engine": engine}
    with incoming(rows, manifest.store, path, storage_options, saving, engine == "local" and not workers) as given:
        change = _Upsert(given, keys, origin_of(rows, None, "upsert"), options.chunk_bytes)
        planned, head = run_change(catalog, change, change.source, options, engine)
    if late := head.rows - change.added - planned.rows:
        notice(f"appends kept coming, so the keys of the last {late:,} appended rows were not looked at.")
    skipped: dict[str, Any] = {"skipped": given.status.skipped, "skipped_items": given.status.skipped_items}
    return Upserted(**vars(status_of(manifest, head)) | skipped, updated=change.matched, added=change.added)


class _Upsert(Change):
    looks = 4

    def __init__(self, given: Incoming, on: list[str], origin: Origin, chunk_bytes: int) -> None:
        self._given, self._on, self._origin, self._chunk_bytes = given, on, origin, chunk_bytes
        self._patches: dict[ChunkGroup, Patch] = {}
        self._sources: dict[ChunkGroup, Runs] = {}
        self._classes: Classes = {}
        self._lost: Entries = frozenset()
        self.matched = self.added = 0

    def groups(self, catalog: Catalog, head: Head) -> list[ChunkGroup] | None:
        stored, given = Stored(reader_of(catalog, head)), self._given
        if not given.rows.length():
            return None
        for name, side in ((GIVEN, given.rows), (f"the rows of {stored.name()}", stored)):
            if kinds.kind_of(side.row_type().schema):
                raise InvalidArgumentError(f"upsert needs a dict in each of {name}, with the key among its columns.")
        rows = with_same_classes([stored, given.rows])[1]
        self._classes = all_classes([stored, given.rows]) if classes_in(rows.metadata()) else {}
        targets = matches(stored, rows, self._on)
        matched, new = np.flatnonzero(targets != ABSENT), np.flatnonzero(targets == ABSENT)
        self.matched, self.added = len(matched), len(new)
        row_type = _widened(stored.row_type(), self._type_of(rows, targets == ABSENT), bool(len(new)))
        self._values = GivenValues(rows, given.lacking, row_type, given.rows_in(_BYTES_AT_ONCE))
        self._sort(targets)
        changes = dict(self._changes(stored, matched[np.argsort(targets[matched])], targets))
        losses = self._losses(stored, changes, new)
        self._patches, self._sources, self._lost = {}, {}, frozenset().union(*losses.values())
        for chunk in sorted({*changes, *losses}):
            patch, (start, stop) = changes.get(chunk, Patch(new[:0], new[:0])), stored.version.starts[chunk : chunk + 2]
            edges = np.concatenate([[start], (start + patch.places[:, None] + [0, 1]).ravel(), [stop]])
            self._add(chunk, chunk + 1, patch, runs_of(edges[:-1], np.diff(edges), np.arange(len(edges) - 1) % 2))
        for start in range(0, len(new), step := given.rows_in(self._chunk_bytes)):
            numbers = new[start : start + step]
            self._add(END, END, Patch(numbers, numbers[:0]), runs_of(NEW, len(numbers)))
        return list(self._patches) or None

    def _type_of(self, rows: Rows, is_new: np.ndarray[Any, Any]) -> RowType:
        """A matched row that lacks a column puts no None in it. One would make it a list in every batch."""
        row_type, step = rows.row_type(), self._given.rows_in(_BYTES_AT_ONCE)
        facts = set(row_type.facts)
        for name, lacks in () if row_type.exact else self._given.lacking.items():
            unseen = {(path, fact) for path, fact in facts if fact == NULL and path[:1] == (name,)}
            column, numbers = Projected(rows, [name]), np.flatnonzero(is_new | ~lacks)
            for start in range(0, len(numbers), step):
                if unseen:
                    batch = conform_batch(read_rows(column, numbers[start : start + step]), column.row_type().schema)
                    unseen -= RowType.of(batch).facts
            facts -= unseen
        return RowType(row_type.schema, frozenset(facts))

    def _sort(self, targets: Numbers) -> None:
        """A merge sort into a few runs in stored order. Otherwise each chunk would read all the given rows again."""
        given, order = self._given, np.arange(len(targets))
        span = given.rows_in(_BYTES_SORTED_AT_ONCE)
        while len(order) > span and _runs_in(targets[order]) > _MOST_RUNS:
            values, schema = self._values, self._values.schema
            order = np.lexsort((targets, np.arange(len(targets)) // span))
            batches = pa.RecordBatchReader.from_batches(schema, (batch for _, batch in values.read(order, schema)))
            rows = given.keep(batches, exact=values.row_type.exact, progress=False)
            self._values, span = values._replace(rows=rows, places=np.argsort(order)), span * _MOST_RUNS

    def _changes(self, stored: Stored, matched: Numbers, targets: Numbers) -> Iterator[tuple[int, Patch]]:
        starts = stored.version.starts
        for chunk, some, _ in grouped(np.searchsorted(starts, targets[matched], "right") - 1):
            numbers = matched[some][self._differ(stored, matched[some], targets[matched[some]])]
            if len(numbers):
                yield chunk, Patch(numbers, targets[numbers] - starts[chunk])

    def _losses(self, stored: Stored, changes: dict[int, Patch], new: Numbers) -> dict[int, Entries]:
        """For each chunk whose dictionaries list any, the values that no row will have any more."""
        values, version, replaced = self._values, stored.version, Found()
        schema = values.row_type.schema

        def new_rows() -> Iterator[pa.RecordBatch]:
            yield from (batch for _, batch in values.read(new, schema))
            for chunk, (numbers, places) in changes.items():
                for some, batch in values.read(numbers, values.schema):
                    old = conform_batch(read_rows(stored, version.starts[chunk] + places[some]), schema)
                    yield values.patched(old, batch, numbers[some], np.arange(len(old)))

        def kept() -> Entries:
            return frozenset().union(*(entries_of(batch, used=True) for batch in new_rows()))

        for chunk, patch in changes.items():
            mask = np.zeros(int(version.chunks[chunk]["rows"]), bool)
            mask[patch.places] = True
            replaced[chunk] = Removal(np.packbits(mask).tobytes())
        found = with_lost_entries(stored.reader, replaced, kept)
        return {chunk: removal.entries for chunk, removal in found.items() if removal.entries}

    def _differ(self, stored: Rows, numbers: Numbers, targets: Numbers) -> np.ndarray[Any, Any]:
        values, found = self._values, np.zeros(len(numbers), bool)
        schema, known = values.schema, stored.row_type().schema.names
        old_rows = Projected(stored, [name for name in schema.names if name in known])
        for some, new in values.read(numbers, schema):
            old = conform_batch(read_rows(old_rows, targets[some]), schema)
            for name in schema.names:
                among = values.have(name, numbers[some]) & ~found[some]
                found[some] |= differ(old.column(name), new.column(name), among) if name in known else among
        return found

    def _add(self, start: int, stop: int, patch: Patch, sources: Runs) -> None:
        """Work is reused by the values that it writes, so a call that is run again goes on from the last."""
        values, hasher = self._values, xxh3_128(patch.places.tobytes())
        hasher.update(values.row_type.schema.serialize())
        hasher.update(repr(sorted(self._lost)).encode())
        for column in sorted(values.lacking):
            hasher.update(column.encode(errors="replace") + values.have(column, patch.numbers).tobytes())
        for _, batch in values.read(patch.numbers, values.schema):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
                writer.write_batch(batch)
            hasher.update(sink.getvalue())
        group = ChunkGroup(start, stop, int(sources["count"].sum()), hasher.hexdigest())
        self._patches[group], self._sources[group] = patch, sources

    def source(self, reader: BlockReader, groups: list[ChunkGroup]) -> PatchedSource:
        return PatchedSource(reader, groups, self._values, self._patches, self._lost)

    def origin(self) -> Origin:
        return replace(self._origin, updated=sum(len(patch.places) for patch in self._patches.values()))

    def sources(self) -> dict[ChunkGroup, Runs]:
        return self._sources

    def row_type(self, stored: RowType) -> RowType | None:
        row_type = _widened(stored, self._values.row_type, adds_rows=True)
        return None if row_type == stored else row_type

    def metadata(self, stored: dict[str, Any]) -> dict[str, Any]:
        if (metadata := inherited(stored, as_metadata(self._classes))) is None:
            raise SaveFailedError("An append added classes during the upsert, so nothing was changed. Run it again.")
        return metadata


def _runs_in(targets: Numbers) -> int:
    return 1 + int((np.diff(targets[targets != ABSENT]) < 0).sum())


def _widened(stored: RowType, given: RowType, adds_rows: bool) -> RowType:
    if stored is NO_ROWS:
        return given
    if not adds_rows:  # then no row lacks the columns that are not given
        others = [field for field in stored.schema if field.name not in given.schema.names]
        facts = {fact for fact in stored.facts if fact[0] and fact[0][0] not in given.schema.names}
        given = RowType(pa.schema([*given.schema, *others], metadata=given.schema.metadata), given.facts | facts)
    try:
        return stored.widen(given)
    except Conflict as conflict:
        raise SchemaError(conflict.at(GIVEN)) from None
