"""Matches the rows of an upsert with stored ones. It holds keys, and no other column."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._format import kinds
from snapshot._format.conflict import Conflict, describe
from snapshot._format.conform import conform_batch
from snapshot._read.fetch.projection import column_of, project
from snapshot._read.fetch.reading import read_in_order, read_rows
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import Projected
from snapshot._read.rows.views.picked import Picked
from snapshot._table.row_ids import ABSENT
from snapshot._write.rewrite.source import stored_blocks
from snapshot.errors import InvalidArgumentError

GIVEN = "the given rows"
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def matches(stored: Stored, given: Rows, on: Sequence[str]) -> Numbers:
    """For each given row, the stored one that has its key, or ABSENT."""
    sides = {GIVEN: given} | ({stored.name(): stored} if stored.length() else {})
    schema = _key_schema(sides, on)
    wanted, found = _checked_keys(given, GIVEN, schema), np.full(given.length(), ABSENT)
    start, stop = _rows_to_search(stored, schema, wanted[0])
    if start < stop:
        held = _checked_keys(Picked(stored, slice(start, stop)), stored.name(), schema)
        places = _places_in(wanted, held).combine_chunks()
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


def _key_schema(sides: dict[str, Rows], on: Sequence[str]) -> pa.Schema:
    for name, rows in sides.items():
        schema = rows.row_type().schema
        for key in on:
            if key not in schema.names:
                raise InvalidArgumentError(
                    f"There is no key column {key!r} in {name}. The columns are: {', '.join(schema.names)}."
                )
            if pa.types.is_nested(getattr(type_ := schema.field(key).type, "storage_type", type_)):
                raise InvalidArgumentError(
                    f"The key {key!r} is {describe(schema.field(key))} in {name}. Use columns of single values."
                )
    return pa.schema([_key_field(sides, key) for key in on])


def _key_field(sides: dict[str, Rows], key: str) -> pa.Field:
    types = [project(rows.row_type(), [key]) for rows in sides.values()]
    fields = [row_type.schema.field(0) for row_type in types]
    sorts = {(kinds.kind_of(f), pa.types.is_floating(f.type)) for f in fields if not pa.types.is_null(f.type)}
    with contextlib.suppress(Conflict):
        joined = types[-1].widen(types[0]).schema.field(0)
        if sorts <= {(kinds.kind_of(joined), pa.types.is_floating(joined.type))}:
            return joined
    found = ", but ".join(f"{describe(field)} in {name}" for name, field in zip(sides, fields, strict=True))
    raise InvalidArgumentError(f"The key {key!r} is {found}. Convert the given keys to the stored type.")


def _checked_keys(rows: Rows, name: str, schema: pa.Schema) -> list[pa.ChunkedArray]:
    with contextlib.closing(read_in_order(Projected(rows, schema.names))) as batches:
        conformed = [conform_batch(batch, schema).columns for batch in batches]
    keys = [pa.chunked_array(list(map(_plain, pieces))) for pieces in zip(*conformed, strict=True)]
    for key, column in zip(schema.names, keys, strict=True):
        if column.null_count:
            row = int(kinds.as_numpy(column.is_null().combine_chunks()).argmax())
            raise InvalidArgumentError(f"Row {row:,} of {name} has no value for the key {key!r}. Every row needs one.")
    if not _rises(keys[0]):
        codes = kinds.as_numpy(_places_in(keys, keys).combine_chunks())
        if len(later := np.flatnonzero(codes != np.arange(len(codes)))):
            key = read_rows(Projected(rows, schema.names), later[:1]).to_pylist()[0]
            raise InvalidArgumentError(
                f"The key {key} is twice in {name}, in rows {codes[later[0]]:,} and {later[0]:,}. Keep one of them, or "
                "name more columns in `on` (--on)."
            )
    return keys


def _plain(column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(_VIEWS[column.type]) if column.type in _VIEWS else column


def _rises(column: pa.ChunkedArray) -> bool:
    """Then no value is there twice, which is told without a hash table."""
    with contextlib.suppress(pa.ArrowNotImplementedError):
        return len(column) < 2 or bool(pc.all(pc.less(column[:-1], column[1:])).as_py())
    return False


def _places_in(wanted: list[pa.ChunkedArray], keys: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """For each of `keys`, the first row of `wanted` that equals it in every column, or null."""
    own, other = wanted[0], keys[0]
    count = kinds.numbers(np.array([len(own)], np.int64))[0]
    for more_own, more_other in zip(wanted[1:], keys[1:], strict=True):
        own, other = (
            pc.add(pc.multiply(pc.index_in(first, own), count), pc.index_in(second, more_own))
            for first, second in ((own, more_own), (other, more_other))
        )
    return pc.index_in(other, own)
