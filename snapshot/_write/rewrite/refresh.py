"""Brings a derived cache up to date: maps what is new or changed, and splices it in with one record."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from snapshot._format.batches import take
from snapshot._format.conform import conform_batch
from snapshot._format.messages import has_dictionaries
from snapshot._format.rowtype import Conflict, RowType
from snapshot._notices import notice
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.buffer import grouped
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.plan.randomness import runs
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.concat import Concat
from snapshot._read.rows.views.picked import Picked
from snapshot._table.catalog import Catalog
from snapshot._table.derivation import UNEVEN, Table, cut, pieces_of, sliced, starts_of, without_unused
from snapshot._table.log import create_record
from snapshot._table.records import Entry, Head, Origin
from snapshot._table.replan import everything
from snapshot._table.rewrite import Change
from snapshot._table.row_ids import Runs, runs_of
from snapshot._table.splits import plan_name
from snapshot._table.staging import ChunkGroup
from snapshot._table.traces import write_trace
from snapshot._write.rewrite.arranging import arrange
from snapshot._write.rewrite.dictionaries import Entries, entries_of, without_entries
from snapshot._write.rewrite.remapping import Remapped, remap
from snapshot._write.rewrite.running import run_change
from snapshot._write.rewrite.search import with_lost_entries
from snapshot._write.rewrite.source import GroupSource, Removal
from snapshot._write.save.launch import Refresh
from snapshot._write.workers.signals import stopping_on_signals
from snapshot.errors import FailedPreconditionError, SnapshotError, StorageError


class Rebuild(Exception):
    """The new rows do not go with the stored ones. Its argument says why."""


def run_refresh(refresh: Refresh) -> Head | None:
    """None if another call has made a version first."""
    plan, manifest = refresh.plan, refresh.manifest
    head, url = plan.stored.version.head, manifest.store.url
    if plan.are_edited(plan.numbers_made_from(plan.replaced)):
        raise FailedPreconditionError(
            f"{url} is out of date: rows of its input have changed. Mapping them again would bring back rows that were "
            "deleted from it, or undo an upsert. Make the same changes to the input, and then save once with "
            "mode='overwrite' (--overwrite)."
        )
    notice(f"updating {url}: {plan.wanted['count'].sum():,} of {refresh.rows.length():,} input rows are read again.")
    try:
        with stopping_on_signals():
            remapped = remap(refresh)
        change = Splicing(refresh, remapped)
    except SnapshotError:
        manifest.refresh()  # once the version is replaced, its work may be removed at any moment
        if manifest.head.first_chunk == head.first_chunk:
            raise
        return None
    finally:
        refresh.note_use()
    before, after = run_change(plan.stored.version.catalog, change, change.source, refresh.work.options, refresh.engine)
    if remapped.rows and before != after:
        with contextlib.suppress(StorageError):  # `clean` removes what stays
            manifest.store.each(manifest.store.delete, [file.decode() for file in remapped.rows.version.chunks["file"]])
    return None if before == after else after


class Splicing(Change):
    """Chunks whose rows all stay, in their order, are kept. What lies between them is written anew."""

    looks = 2**62  # no append is carried along

    def __init__(self, refresh: Refresh, remapped: Remapped) -> None:
        self._refresh, self._remapped, plan = refresh, remapped, refresh.plan
        self._version = plan.stored.version
        if plan.is_even and not remapped.is_even:
            raise Rebuild("its map has begun to return other numbers of rows than its batches have")
        self._type = plan.stored.row_type()
        try:
            self._type = self._type.widen(remapped.rows.row_type()) if remapped.rows else self._type
        except Conflict:
            raise Rebuild("the new rows do not fit the saved ones") from None
        self._rows, items = arrange(plan, remapped, self._type.schema, refresh.request.order == "source")
        items["flags"] |= UNEVEN * (not plan.is_even)  # the doubt outlasts the batches that raised it
        self._derivation = without_unused(plan.sources, items)
        self._lost = self._lost_entries()
        self.pieces = dict(self._between_kept_chunks())

    def _lost_entries(self) -> dict[int, Entries]:
        """The entries of dictionaries that only the rows which go had, by the chunks that list them."""
        version, stay = self._version, self._rows[self._rows["key"] < self._version.rows]
        if not has_dictionaries(version.row_type.schema):
            return {}
        goes, starts = np.ones(version.rows, bool), version.starts
        goes[runs(stay["key"], stay["count"])] = False
        chunks = np.unique(np.searchsorted(starts, np.flatnonzero(goes), "right") - 1).tolist()
        found = {chunk: Removal(np.packbits(goes[starts[chunk] : starts[chunk + 1]]).tobytes()) for chunk in chunks}
        found = with_lost_entries(self._refresh.plan.stored.reader, found)
        return {chunk: removal.entries for chunk, removal in found.items() if removal.entries}

    def _between_kept_chunks(self) -> Iterator[tuple[ChunkGroup, Table]]:
        starts = self._version.starts
        rows = cut(self._rows, np.unique(starts))
        chunks = np.searchsorted(starts, rows["key"], "right") - 1
        is_whole = (rows["key"] == starts[chunks]) & (rows["count"] == np.diff(starts, append=0)[chunks])
        whole = np.flatnonzero(is_whole & ~np.isin(chunks, list(self._lost)))
        kept = whole[chunks[whole] == np.maximum.accumulate(chunks[whole])]
        places, numbers = np.r_[-1, kept, len(rows)], np.r_[-1, chunks[kept], len(starts) - 1]
        for gap in np.flatnonzero((np.diff(places) > 1) | (np.diff(numbers) > 1)).tolist():
            start, stop = int(numbers[gap]) + 1, int(numbers[gap + 1])
            for nth, part in enumerate(self._in_full_chunks(rows[places[gap] + 1 : places[gap + 1]])):
                stamp = xxh3_128_hexdigest(repr([self._remapped.name, self._type.to_json()]).encode() + part.tobytes())
                yield ChunkGroup(stop if nth else start, stop, int(part["count"].sum()), stamp), part

    def _in_full_chunks(self, rows: Table) -> list[Table]:
        version, total = self._version, int(rows["count"].sum())
        size = total * int(version.chunks["raw_size"].sum()) / version.rows
        step = math.ceil(total / max(math.ceil(size / self._refresh.work.options.chunk_bytes), 1))
        if not total:
            return [rows]
        starts = starts_of(rows["count"])
        run, offsets, counts = pieces_of(starts, rows["count"], np.arange(0, total, step))
        pieces = sliced(rows, run, offsets, counts)
        return [pieces[places] for _, places, _ in grouped((starts[run] + offsets) // step)]

    def groups(self, catalog: Catalog, head: Head) -> list[ChunkGroup] | None:
        return list(self.pieces) if head.save.lineage == self._version.head.save.lineage else None

    def sources(self) -> dict[ChunkGroup, Runs]:
        return {group: runs_of(rows["place"], rows["count"], rows["changed"]) for group, rows in self.pieces.items()}

    def source(self, reader: BlockReader, groups: list[ChunkGroup]) -> "_SplicedSource":
        stored, made = self._refresh.plan.stored, self._remapped.rows
        lost = frozenset(entry for entries in self._lost.values() for entry in entries)
        rows = Concat([stored, made]) if made else stored
        return _SplicedSource(reader, groups, rows, self.pieces, self._type, lost)

    def origin(self) -> Origin:
        stay = np.sort(self._rows[self._rows["place"] >= 0], order="place")
        ends = np.append(0, stay["place"] + stay["count"])
        first_deleted = ends[np.append(stay["place"] > ends[:-1], True).argmax()]
        deleted, updated = self._version.rows - stay["count"].sum(), stay["count"][stay["changed"] > 0].sum()
        origin = self._refresh.request.origin or Origin("")
        counts = {"deleted": int(deleted), "first_deleted": int(first_deleted * bool(deleted)), "updated": int(updated)}
        return replace(origin, mode="refresh", **counts)

    def row_type(self, stored: RowType) -> RowType | None:
        return None if self._type == stored else self._type

    def metadata(self, stored: dict[str, Any]) -> dict[str, Any]:
        return self._refresh.request.metadata

    def completed(self, entry: Entry) -> Entry:
        manifest, request, remapped = self._refresh.manifest, self._refresh.request, self._remapped
        head, id_, plan = entry.head, entry.head.save.lineage, everything(request.parts)
        create_record(manifest.store, plan_name(id_), plan)
        save = replace(
            head.save,
            id=id_,
            units=sum(span.units for span in plan.spans),
            fingerprint=request.fingerprint,
            whole=head.save.id == self._version.head.save.id,  # or an append without rows has come between
            retries=None,
            rewrites=None,
        )
        head = replace(head, save=save, traces_at=head.began_at, prior_rows=None, prior_type_at=None)
        head = replace(head, skipped=len(remapped.skipped), warnings_at=head.began_at if remapped.warnings else None)
        traces = [replace(write_trace(manifest, self._derivation), lineage=id_)]
        return replace(entry, head=head, traces=traces, skipped=remapped.skipped, warnings=remapped.warnings)


class _SplicedSource(GroupSource):
    def __init__(
        self,
        reader: BlockReader,
        groups: list[ChunkGroup],
        rows: Rows,
        runs_of_group: dict[ChunkGroup, Table],
        row_type: RowType,
        lost: Entries,
    ) -> None:
        super().__init__(reader, groups)
        self._rows, self._runs, self._type, self._lost = rows, runs_of_group, row_type, lost

    @property
    def row_type(self) -> RowType:
        return self._type

    def batches(self, group: ChunkGroup) -> Iterator[pa.RecordBatch]:
        numbers = runs(self._runs[group]["key"], self._runs[group]["count"])
        with contextlib.closing(read_in_order(Picked(self._rows, numbers))) as batches:
            for batch in batches:
                batch = conform_batch(batch, self._type.schema)
                if self._lost:
                    batch = take(batch, np.arange(len(batch)))
                    batch = without_entries(batch, self._lost - entries_of(batch, used=True))
                yield batch
