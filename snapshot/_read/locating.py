"""Rows by their names: a loader's `locate` and `skipped`, and the row that an error is about."""

import numpy as np
import pyarrow as pa

from snapshot._read.exclusion import Sources
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.spans import Picks
from snapshot._read.rows.tracing import packs_in, traced

_TEXTS = ("source", "path")
_IDS_NAMED = 8


def located(sources: Sources, picks: Picks, positions: Numbers) -> pa.Table:
    """A line for each pick, or for each piece of a packed one, in their order."""
    names, views = list(sources), list(sources.values())
    columns = ["position", *_TEXTS, "version", "row_id", *["start", "stop"] * any(map(packs_in, views))]
    schema = pa.schema([(name, pa.string() if name in _TEXTS else pa.int64()) for name in [*columns, "offset"]])
    tables = [schema.empty_table()]
    for source, mine, _ in grouped(picks.sources):
        for version, places, ids, pieces in traced(views[source], picks.rows[mine]):
            alike = {"source": names[source], "path": version.store.url, "version": version.head.version}
            own = {"position": positions[mine[places]], "row_id": ids}
            own |= {} if pieces is None else dict(zip(("offset", "start", "stop"), pieces, strict=True))
            arrays = [
                own[each.name] if each.name in own else pa.repeat(pa.scalar(alike.get(each.name), each.type), len(ids))
                for each in schema
            ]
            tables.append(pa.table(arrays, schema=schema))
    return pa.concat_tables(tables).sort_by([("position", "ascending"), ("offset", "ascending")]).select(columns)


def located_row(sources: Sources, source: int, row: int) -> pa.Table:
    return located(sources, Picks.of(np.array([row]), np.array([source])), np.zeros(1, np.int64))


def row_in_words(lines: pa.Table) -> str:
    """Given `located_row`."""
    first, ids = lines.to_pylist()[0], list(dict.fromkeys(lines["row_id"].to_pylist()))
    listed = ", ".join(map(str, ids[:_IDS_NAMED])) + " and more" * (len(ids) > _IDS_NAMED)
    what = "the row with the id" if first.get("start") is None else "the packed row of the documents with the ids"
    source = "" if first["source"] is None else f", the source {first['source']!r}"
    return f"{what} {listed} of {first['path']}{source}"
