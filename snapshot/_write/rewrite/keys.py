"""Matches the rows of an upsert with stored ones. It holds keys, and no other column."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._format import kinds
from snapshot._read.fetch.projection import column_of
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.keys import checked_keys, key_schema, places_in
from snapshot._read.rows.views.picked import Picked
from snapshot._table.row_ids import ABSENT
from snapshot._write.rewrite.source import stored_blocks

GIVEN = "the given rows"


def matches(stored: Stored, given: Rows, on: Sequence[str]) -> Numbers:
    """For each given row, the stored one that has its key, or ABSENT."""
    sides = {GIVEN: given} | ({stored.name(): stored} if stored.length() else {})
    schema = key_schema(sides, on)
    wanted, found = checked_keys(given, GIVEN, schema), np.full(given.length(), ABSENT)
    start, stop = _rows_to_search(stored, schema, wanted[0])
    if start < stop:
        held = checked_keys(Picked(stored, slice(start, stop)), stored.name(), schema)
        places = places_in(wanted, held).combine_chunks()
        found[kinds.as_numpy(places.drop_null())] = start + np.flatnonzero(kinds.as_numpy(places.is_valid()))
    return found


def _rows_to_search(stored: Stored, schema: pa.Schema, wanted: pa.ChunkedArray) -> tuple[int, int]:
    """All, unless the key is an integer that rises. Then it is there once, and only its wanted range need be held."""
    version, key = stored.version, schema.field(0)
    if len(schema) > 1 or not pa.types.is_integer(key.type):
        return 0, version.rows
    low, high = (bound.as_py() for bound in pc.min_max(wanted).values())
    start, stop, last = 0, 0, -math.inf
    for _, block in stored_blocks(stored.reader, range(len(version.chunks)), (key.name,)):
        column, _ = column_of(block, key.name)
        if column.null_count or not pa.types.is_integer(column.type):
            return 0, version.rows
        values = kinds.as_numpy(column)
        if int(values[0]) <= last or (values[1:] <= values[:-1]).any():
            return 0, version.rows
        last = int(values[-1])
        start, stop = start + len(values) * (last < low), stop + len(values) * (int(values[0]) <= high)
    return start, stop
