"""The record by which a rewrite replaces some of a version's chunks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from snapshot._format.features import features_of
from snapshot._format.rowtype import RowType
from snapshot._table import gate
from snapshot._table.catalog import Catalog
from snapshot._table.id_files import write_ids
from snapshot._table.records import Checkpoint, Chunk, Entry, Head, Origin, Splice
from snapshot._table.row_ids import Runs, runs_of
from snapshot._table.staging import ChunkGroup, Staged

NEW = -(2**62)  # among a group's sources, a row that was not there before

_MOST_SPLICES = 256  # between checkpoints; opening replays each


def swap_entry(
    catalog: Catalog,
    head: Head,
    staged: Staged,
    sources: Mapping[ChunkGroup, Runs],
    origin: Origin,
    row_type: RowType | None,
    metadata: dict[str, Any],
) -> Entry:
    """For the next slot of the log. It writes the file of the rows' ids, which is a leftover if the record loses."""
    manifest, old = catalog.manifest, catalog.chunks_of(head)
    cuts = [(min(group.start, len(old)), min(group.stop, len(old)), len(new)) for group, new in staged.items()]
    new = [chunk for chunks in staged.values() for chunk in chunks]
    kept = np.ones(len(old), bool)
    for start, stop, _ in cuts:
        kept[start:stop] = False
    number, count, lineage = manifest.log.length, int(kept.sum()), manifest.store.clock.token()[:12]
    id_files = write_ids(manifest, head, *_all_sources(head, old["rows"], staged, sources))
    rewritten = replace(
        head,
        version=head.version + 1,
        save=replace(head.save, lineage=lineage, rewrites=head.save.first_lineage),
        began_at=number,
        rewritten_at=number,
        rewritten_from=head.family,
        first_chunk=head.chunks,
        chunks=head.chunks + count + len(new),
        rows=int(old["rows"][kept].sum()) + sum(chunk.rows for chunk in new),
        size=int(old["size"][kept].sum()) + sum(chunk.size for chunk in new),
        type_at=number if row_type else head.type_at,
        checkpoint=_checkpoint(head, count, len(old) - count),
        ids_from=catalog.numbering_of(head).start,
        id_files=id_files,
    )
    features = features_of(row_type.schema) if row_type else set()
    features |= {gate.ROW_IDS} if id_files else set()
    features |= {gate.SPLICES} if rewritten.checkpoint else set()
    return Entry(
        "finish",
        gate.require(rewritten, features),
        new if rewritten.checkpoint else _all_chunks(catalog.records_of(head), staged),
        row_type.to_json() if row_type else None,
        metadata,
        origin=origin,
        splice=Splice(head.first_chunk, head.chunks, cuts, rewritten.type_at or 0) if rewritten.checkpoint else None,
    )


def _checkpoint(head: Head, kept: int, dropped: int) -> Checkpoint | None:
    """None if this record is to be the next, which it is once readers would read as many dead chunks as live ones."""
    last = head.start
    after = replace(last, splices=last.splices + 1, dropped=last.dropped + dropped)
    return after if after.dropped < kept and after.splices <= _MOST_SPLICES else None


def _all_chunks(old: list[Chunk], staged: Staged) -> list[Chunk]:
    chunks, done = [], 0
    for group, new in staged.items():
        chunks += [*old[done : group.start], *new]
        done = group.stop
    return chunks + old[done:]


def _all_sources(
    head: Head, chunk_rows: np.ndarray[Any, Any], staged: Staged, sources: Mapping[ChunkGroup, Runs]
) -> tuple[Runs, int]:
    """The arguments of `RowIds.edited`."""
    starts, pieces, done = np.append(0, np.cumsum(chunk_rows, dtype=np.int64)), [], 0
    for group in filter(sources.__contains__, staged):
        start, stop = starts.take([group.start, group.stop], mode="clip").tolist()
        pieces += [runs_of(done, start - done), sources[group]]
        done = stop
    runs = np.concatenate([*pieces, runs_of(done, head.rows - done)])
    assert runs["count"].sum() == head.rows + sum(
        group.rows - np.ptp(starts.take([group.start, group.stop], mode="clip")) for group in staged
    ), "a group's rows are not those of its sources"
    new = np.where(runs["first"] < 0, runs["count"], 0)
    firsts = np.where(new, head.rows + np.cumsum(new) - new, runs["first"])
    return runs_of(firsts, runs["count"], (runs["changed"] > 0) * (head.version + 1)), int(new.sum())
