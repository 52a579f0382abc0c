"""A derivation as it is stored: a trace in each record that publishes rows, with long lists in files of their own.

It goes by the rows' ids, so no rewrite has to carry it.
"""

import functools
from collections.abc import Iterator

import numpy as np
import zstandard
from xxhash import xxh3_64_hexdigest

from snapshot._table import summaries
from snapshot._table.derivation import ID_BITS, ID_MASK, ITEMS, Derivation, Table, merged, rows_in, table_of
from snapshot._table.id_files import read_ids
from snapshot._table.log import create_record, require_record
from snapshot._table.manifest import Manifest
from snapshot._table.records import Ancestor, Head, Record, Trace, corrupt

_MOST_BYTES_IN_A_RECORD = 256
_MOST_RUNS = 1 << 28
_COLUMNS = ITEMS.names or ()


class LongTrace(Record, frozen=True):
    runs: bytes


def trace_file(manifest: Manifest, name: str) -> str:
    return f"{manifest.log.folder}/traces/{name}.json"


def write_trace(manifest: Manifest, derivation: Derivation) -> Trace:
    """A file is named by its content, so a second try leaves no other."""
    runs = _packed(derivation.items)
    if len(runs) <= _MOST_BYTES_IN_A_RECORD:
        return Trace(derivation.sources, runs)
    name = xxh3_64_hexdigest(runs)
    create_record(manifest.store, trace_file(manifest, name), LongTrace(runs))
    return Trace(derivation.sources, file=name)


def read_derivation(manifest: Manifest, head: Head) -> Derivation:
    """It may speak of rows that have been deleted since."""
    found = list(_traces_of(manifest, head))
    tables = manifest.store.each(lambda each: _items_in(manifest, each[0]), found)
    heads = {then.id_files: then for _, then in found}

    @functools.cache
    def ids_ahead(id_files: tuple[str, ...]) -> int:
        """Of the numbers of appended rows."""
        return read_ids(manifest, heads[id_files]).next_id - heads[id_files].rows

    for (trace, then), table in zip(found, tables, strict=True):
        table["row"] += 0 if trace.row is None else trace.row + ids_ahead(then.id_files)
    return merged(Derivation(trace.sources, table) for (trace, _), table in zip(found, tables, strict=True))


def read_sources(manifest: Manifest, head: Head) -> list[Ancestor]:
    return list(dict.fromkeys(source for trace, _ in _traces_of(manifest, head) for source in trace.sources))


def files_of_traces(manifest: Manifest, records: int) -> set[str]:
    """That the log's first records name."""
    runs = summaries.read_runs(manifest.log, 0, records)
    return {trace_file(manifest, trace.file) for run in runs for trace in run.traces if trace.file}


def _traces_of(manifest: Manifest, head: Head) -> Iterator[tuple[Trace, Head]]:
    """Each with the head of the version that it is from."""
    if head.traces_at is None:
        return
    own = Manifest(manifest.store, manifest.id)  # another thread may move the one that is given
    own.refresh()
    heads, traces = dict[str, Head](), list[Trace]()
    for run in summaries.read_runs(own.log, head.traces_at, own.log.length):
        heads |= {each.save.lineage: each for each in run.heads}
        traces += run.traces
        if run.heads[-1].version > head.version:
            break
    for trace in traces:
        then = heads.get(trace.lineage)
        if trace.lineage == head.save.lineage:
            if head.state == "finished" or (trace.row or 0) < head.rows:
                yield trace, head
        elif then and then.state == "finished" and then.version < head.version:
            yield trace, then


def _packed(table: Table) -> bytes:
    columns = {name: table[name] for name in _COLUMNS}
    for name, lengths in (("key", table["count"]), ("place", table["count"]), ("row", rows_in(table))):
        columns[name] = table[name] - np.append(0, table[name] + lengths)[:-1]
    columns["batch"] = np.diff(table["batch"], prepend=0)
    return zstandard.compress(np.stack(list(columns.values())).astype("<i8").tobytes())


def _items_in(manifest: Manifest, trace: Trace) -> Table:
    name = trace_file(manifest, trace.file) if trace.file else manifest.log.folder
    runs = require_record(manifest.store, name, LongTrace).runs if trace.file else trace.runs
    try:
        columns = summaries.unpacked(runs, np.dtype("<i8"), len(_COLUMNS) * _MOST_RUNS).reshape(len(_COLUMNS), -1)
        table = table_of(columns.shape[1], **dict(zip(_COLUMNS, columns, strict=True)))
        for column, lengths in (("key", table["count"]), ("place", table["count"]), ("row", rows_in(table))):
            table[column] = np.cumsum(table[column] + lengths) - lengths
        table["batch"] = np.cumsum(table["batch"])
        sizes = np.stack([table["count"] - 1, table["each"], table["row"], table["key"] & ID_MASK])
        sources = table["key"] >> ID_BITS
        if ((sizes < 0) | (sizes > ID_MASK) | (sources < 0) | (sources >= len(trace.sources))).any():
            raise ValueError("it names a row that cannot be")
    except (zstandard.ZstdError, ValueError) as error:
        raise corrupt(manifest.store, name, f"its trace of source rows is unreadable: {error}") from error
    return table
