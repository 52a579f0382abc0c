"""The manifest as its readers see it: every version, and every chunk."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from snapshot._migrations.numbering import numbering_start
from snapshot._table import summaries
from snapshot._table.log import paged_name
from snapshot._table.manifest import Manifest
from snapshot._table.records import Chunk, Failure, Head, Save, corrupt
from snapshot._table.row_ids import Numbering
from snapshot._table.splices import Places, Splices
from snapshot._table.summaries import CHUNK, ChunkTable, Event
from snapshot._table.totals import ColumnTotals, Totals
from snapshot.errors import SaveFailedError

_GATHERED_KEPT = 4


class _Gathered(NamedTuple):
    """The chunks of a version that begins with a splice, and so has no one run of those listed."""

    places: Places
    chunks: ChunkTable
    totals: dict[str, np.ndarray[Any, Any]]


class Catalog:
    def __init__(self, manifest: Manifest, use_summaries: bool = True, since: Head | None = None) -> None:
        """With `since`, it leaves out whatever came before that version's checkpoint."""
        self.manifest = manifest
        self.heads: dict[str, Head] = {}  # the newest of each lineage, oldest lineage first
        self.events: list[Event] = []
        self._use_summaries = use_summaries
        self._table = np.empty(0, CHUNK)
        self._totals: list[tuple[int, Totals]] = []  # each with the place of its first chunk
        self._totals_by_column: dict[str, ColumnTotals] = {}
        self._count = 0
        self._records = since.start.record if since else 0
        self._splices = Splices(since.start.first_chunk if since else 0)
        self._gathered: dict[tuple[int, int], _Gathered] = {}
        self.catch_up()

    @property
    def chunks(self) -> ChunkTable:
        """Every chunk that the log lists, for any version."""
        return self._table[: self._count]

    def chunks_of(self, head: Head) -> ChunkTable:
        gathered = self._gather(head)
        return gathered.chunks if gathered else self._table[self._places(head)]

    def _places(self, head: Head) -> slice | Places:
        return self._splices.places(head.first_chunk, min(head.chunks, self._count + self._splices.unlisted))

    def _gather(self, head: Head) -> _Gathered | None:
        if (began := self._splices.began(head.first_chunk)) is None:
            return None
        found = self._gathered.get(key := (head.first_chunk, head.chunks))
        if found is None:
            (splice, count), places = began, np.asarray(self._places(head))
            found = _Gathered(places, self._table[places], {})
            found.chunks["type_at"][:count] = splice.type_at
            self._gathered = {**(self._gathered if len(self._gathered) < _GATHERED_KEPT else {}), key: found}
        return found

    def files_of(self, head: Head) -> list[str]:
        return _files_in(self.chunks_of(head))

    def files_of_any(self, heads: Iterable[Head]) -> set[str]:
        is_held = np.zeros(self._count, bool)
        for head in heads:
            is_held[self._places(head)] = True
        return set(_files_in(self.chunks[is_held]))

    def records_of(self, head: Head) -> list[Chunk]:
        """A version's chunks as they were published."""
        chunks = [
            Chunk(file.decode(), rows, blocks, size, raw_size, offset, index_size, f"{checksum:016x}")
            for file, rows, blocks, size, raw_size, offset, index_size, checksum, _ in self.chunks_of(head).tolist()
        ]
        columns, table = Totals.joined(self._totals)
        numbers = np.full(self._count, -1)
        numbers[self._places(head)] = np.arange(len(chunks))
        own = table[numbers[table["chunk"]] >= 0]
        for number, (_, column, elements, lists) in zip(numbers[own["chunk"]].tolist(), own.tolist(), strict=True):
            chunks[number].totals[columns[column]] = elements, lists
        return chunks

    def longest(self, is_pruned: Callable[[Head], bool]) -> list[Head]:
        """The few heads that have all the chunks of those not pruned, as an append has those of the one before."""
        kept = (head for head in self.heads.values() if not is_pruned(head))
        return list({head.first_chunk: head for head in kept}.values())

    def totals_of(self, head: Head, column: str) -> np.ndarray[Any, Any]:
        """For each chunk of a version of format 2, the column's elements and its non-empty lists."""
        if (gathered := self._gather(head)) is None:
            return self._listed_totals(column)[self._places(head)]
        if column not in gathered.totals:
            gathered.totals[column] = self._listed_totals(column)[gathered.places]
        return gathered.totals[column]

    def _listed_totals(self, column: str) -> np.ndarray[Any, Any]:
        # It is taken out while in use, so another thread makes its own.
        totals = self._totals_by_column.pop(column, None) or ColumnTotals(column)
        found = totals.catch_up(self._totals, self._count)
        self._totals_by_column[column] = totals
        return found

    def numbering_of(self, head: Head) -> Numbering:
        manifest, start = self.manifest, head.family if head.ids_from is None else head.ids_from
        if head.ids_from is None and head.rewritten_at:
            whole = Catalog(Manifest.reopen(manifest.store, manifest.id))
            start = numbering_start(head, whole.finished().values(), manifest.log.require)
        return Numbering(manifest.id, start)

    def all_totals(self) -> Totals:
        return Totals.joined(self._totals)

    def has_the_chunks_of(self, other: "Catalog") -> bool:
        ours, theirs = self.all_totals(), other.all_totals()
        same_totals = ours.columns == theirs.columns and np.array_equal(ours.table, theirs.table)
        return same_totals and np.array_equal(self.chunks, other.chunks)

    def finished(self) -> dict[int, Head]:
        return {head.version: head for head in self.heads.values() if head.state == "finished"}

    def poll(self, thorough: bool = False) -> bool:
        """Take in any new records, and say whether there were some."""
        self.manifest.refresh(thorough)
        return self.catch_up()

    def catch_up(self) -> bool:
        log = self.manifest.log
        if self._records == log.length:
            return False
        count, heads, events, totals, splices = self._count, dict[str, Head](), [], [], []
        for run in summaries.read_runs(log, self._records, log.length, self._use_summaries):
            run_heads, run_events, chunks, run_totals, run_splices, _ = run
            if run_totals.columns:
                totals.append((count, run_totals))
            if count + len(chunks) > len(self._table):
                # Untouched pages cost nothing, so leave room; the head's own count is not trusted with an allocation.
                room = min(max(self.manifest.head.chunks - self._splices.unlisted, 2 * count), 1 << 22)
                grown = np.empty(room + count + len(chunks), CHUNK)
                grown[:count] = self._table[:count]
                self._table = grown
            self._table[count : count + len(chunks)] = chunks
            count += len(chunks)
            heads.update((head.save.lineage, head) for head in run_heads)
            events += run_events
            splices += run_splices
        try:
            for splice in splices:
                self._splices.add(splice, count)
            if self._splices.unlisted + count != self.manifest.head.chunks:
                raise ValueError("it miscounts the chunks before it")
        except ValueError as error:
            raise corrupt(log.store, paged_name(log.folder, log.length - 1), str(error)) from None
        self._totals += totals
        self._count, self._records = count, log.length
        self.heads.update(heads)
        self.heads[self.manifest.head.save.lineage] = self.manifest.head  # a summary's lacks the text of its failure
        self.events += events
        return True

    def skipped(self, head: Head, most: int) -> list[Failure]:
        """The first items that were skipped while `head`'s version was written."""
        found: list[Failure] = []
        for event in self.events if head.skipped else ():
            if event.type == "skipped" and len(found) < most:
                entry = self.manifest.log.require(event.number)
                found += entry.skipped if entry.head.save.lineage == head.save.first_lineage else []
        return found[:most]

    def stopped_short(self, lineage: str) -> SaveFailedError | None:
        """Why a version will get no more rows, unless it is finished or being written."""
        head, url = self.heads[lineage], self.manifest.store.url
        if head.state == "finished":
            return None
        if self.manifest.head.save.lineage != lineage:
            return SaveFailedError(f"The save at {url} was overwritten before it finished. Load it again.")
        return head.failure.as_save_failed(f"The save at {url} failed. ") if head.failure else None


def _files_in(chunks: ChunkTable) -> list[str]:
    return [file.decode(errors="replace") for file in chunks["file"].tolist()]


def outcome(manifest: Manifest, save: Save) -> Head:
    """The finished head of a save that is no longer open. Otherwise, raises what ended it."""
    manifest.check_still_there()
    head = manifest.head if manifest.head.save.lineage == save.lineage else Catalog(manifest).heads[save.lineage]
    if head.save.id == save.id and head.state == "finished":
        return head
    if head.save.id == save.id and head.failure:
        raise head.failure.error()
    raise SaveFailedError(
        f"This save to {manifest.store.url} was replaced by an overwrite or a forced resume. Nothing more was added."
    )
