"""Row ids as they are stored: a short chain of edits, which starts from rows whose ids are their numbers."""

import numpy as np
import zstandard

from snapshot._table.log import create_record, require_record
from snapshot._table.manifest import Manifest, staged_name
from snapshot._table.records import Count, Head, Record, corrupt
from snapshot._table.row_ids import RUN, RowIds, Runs
from snapshot._table.summaries import unpacked

_LONGEST_CHAIN = 32
_FEW_RUNS = 64  # take no more room than an edit


class IdEdit(Record, frozen=True):
    """The arguments of `RowIds.edited`."""

    rows: Count  # before it
    added: Count
    runs: bytes  # zstd of three columns: each run's distance from the end of the one before, `count` and `changed`


def id_file(manifest: Manifest, name: str) -> str:
    return f"{manifest.log.folder}/ids/{name}.json"


def read_ids(manifest: Manifest, head: Head) -> RowIds:
    store, ids, files = manifest.store, RowIds(), [id_file(manifest, name) for name in head.id_files]
    edits = store.each(lambda file: require_record(store, file, IdEdit), files)
    file = ""
    try:
        for file, edit in zip(files, edits, strict=True):  # noqa: B007 (the error names it)
            ids = ids.with_rows(edit.rows).edited(_runs_in(edit), edit.added)
        return ids.with_rows(head.rows)
    except (zstandard.ZstdError, ValueError) as error:
        raise corrupt(store, file, f"its row ids are unreadable: {error}") from error


def write_ids(manifest: Manifest, head: Head, sources: Runs, added: int) -> tuple[str, ...]:
    """The `id_files` of a version that is made from `head`'s, as `RowIds.edited` has it."""
    if sources.tolist() == [(0, head.rows + added, 0)] if len(sources) == 1 else not head.rows + added:
        return head.id_files
    ids = read_ids(manifest, head).edited(sources, added)
    whole = ids.runs()
    if len(whole) <= 2 * len(sources) + _FEW_RUNS or len(head.id_files) >= _LONGEST_CHAIN:
        earlier, edit = tuple[str, ...](), IdEdit(ids.next_id, 0, _packed(whole))
    else:
        earlier, edit = head.id_files, IdEdit(head.rows, added, _packed(sources))
    name = staged_name(head.first_chunk, manifest.store.clock.token())
    create_record(manifest.store, id_file(manifest, name), edit)
    return (*earlier, name)


def _packed(runs: Runs) -> bytes:
    distances = runs["first"] - np.append(0, runs["first"] + runs["count"])[:-1]
    return zstandard.compress(np.stack([distances, runs["count"], runs["changed"]]).astype("<i8").tobytes())


def _runs_in(edit: IdEdit) -> Runs:
    rows = edit.rows + edit.added
    distances, counts, changed = unpacked(edit.runs, np.dtype("<i8"), 3 * min(rows, 1 << 30)).reshape(3, -1)
    runs = np.empty(len(counts), RUN)
    runs["first"], runs["count"], runs["changed"] = np.cumsum(distances + counts) - counts, counts, changed
    firsts = np.sort(runs["first"])
    sizes = counts[np.argsort(runs["first"], kind="stable")]
    if rows >= 2**62 or ((firsts < 0) | (sizes <= 0) | (sizes > np.diff(firsts, append=rows))).any():
        raise ValueError("it names a row twice, or one that is not there")
    return runs
