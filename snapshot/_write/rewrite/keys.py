"""Matches the rows of an upsert with stored ones. It holds both sides' keys, and no other column."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._format import kinds
from snapshot._format.batches import join
from snapshot._format.conflict import Conflict, describe
from snapshot._format.conform import conform_batch
from snapshot._format.messages import has_dictionaries
from snapshot._read.fetch.projection import project
from snapshot._read.fetch.reading import read_in_order, read_rows
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import Projected
from snapshot._table.row_ids import ABSENT
from snapshot._write.rewrite.source import stored_blocks
from snapshot.errors import InvalidArgumentError

GIVEN = "the given rows"
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def matches(stored: Rows, given: Rows, on: Sequence[str]) -> Numbers:
    """For each given row, the stored one that has its key, or ABSENT."""
    sides = {GIVEN: given} | ({stored.name(): stored} if stored.length() else {})
    schema = _key_schema(sides, on)
    keys = [_checked_keys(rows, name, schema) for name, rows in sides.items()]
    found = np.full(given.length(), ABSENT)
    if len(keys) > 1:
        wanted, held = keys
        numbers = _in_range(held[0], wanted[0])
        held = held if numbers is None else [column.take(kinds.numbers(numbers)) for column in held]
        places = _places_in(wanted, held).combine_chunks()
        is_match = np.flatnonzero(kinds.as_numpy(places.is_valid()))
        found[kinds.as_numpy(places.drop_null())] = is_match if numbers is None else numbers[is_match]
    return found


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
    conformed = [conform_batch(batch, schema).columns for batch in _batches(rows, schema.names)]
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


def _batches(rows: Rows, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """Whole chunks, where it can: a loop's windows cost more than a narrow column's bytes."""
    if not isinstance(rows, Stored):
        yield from read_in_order(Projected(rows, columns))
        return
    blocks = stored_blocks(rows.reader, range(len(rows.version.chunks)), tuple(columns))
    for _, of_chunk in itertools.groupby(blocks, lambda each: each[0]):
        batches = [block for _, block in of_chunk]
        yield from batches if has_dictionaries(batches[0].schema) else [join(batches)]


def _plain(column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(_VIEWS[column.type]) if column.type in _VIEWS else column


def _rises(column: pa.ChunkedArray) -> bool:
    """Then no value is there twice, which is told without a hash table."""
    with contextlib.suppress(pa.ArrowNotImplementedError):
        return len(column) < 2 or bool(pc.all(pc.less(column[:-1], column[1:])).as_py())
    return False


def _in_range(column: pa.ChunkedArray, wanted: pa.ChunkedArray) -> Numbers | None:
    """The rows whose integer may be one of those wanted, if they are few. Comparing costs far less than hashing."""
    if not pa.types.is_integer(column.type):
        return None
    bounds = pc.min_max(wanted)
    inside = pc.and_(pc.greater_equal(column, bounds["min"]), pc.less_equal(column, bounds["max"]))
    if 4 * pc.sum(inside).as_py() > len(column):
        return None
    return kinds.as_numpy(pc.indices_nonzero(inside)).astype(np.int64)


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
