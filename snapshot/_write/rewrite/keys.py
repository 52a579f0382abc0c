"""Matches the rows of an upsert with stored ones. It holds keys, and no other column."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.keys import checked_keys, key_schema, places_in
from snapshot._table.row_ids import ABSENT
from snapshot._write.rewrite.rising import find_rising

GIVEN = "the given rows"


def matches(stored: Stored, given: Rows, on: Sequence[str]) -> Numbers:
    """For each given row, the stored one that has its key, or ABSENT."""
    sides = {GIVEN: given} | ({stored.name(): stored} if stored.length() else {})
    schema = key_schema(sides, on)
    wanted, found = checked_keys(given, GIVEN, schema), np.full(given.length(), ABSENT)
    if not stored.length():
        return found
    if len(schema) == 1 and pa.types.is_integer(schema.field(0).type):
        rising = find_rising(stored.reader, schema.field(0).name, kinds.as_numpy(wanted[0].combine_chunks()))
        if rising is not None:
            return rising
    places = places_in(wanted, checked_keys(stored, stored.name(), schema)).combine_chunks()
    found[kinds.as_numpy(places.drop_null())] = np.flatnonzero(kinds.as_numpy(places.is_valid()))
    return found
