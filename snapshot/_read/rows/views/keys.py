"""Key columns: their type on two sides, their checks, and which rows have equal ones."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._format import kinds
from snapshot._format.conflict import Conflict, describe
from snapshot._format.conform import conform_batch
from snapshot._read.fetch.projection import project
from snapshot._read.fetch.reading import read_in_order, read_rows
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.columns import Projected
from snapshot.errors import InvalidArgumentError

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def key_schema(sides: dict[str, Rows], on: Sequence[str]) -> pa.Schema:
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
    raise InvalidArgumentError(f"The key {key!r} is {found}. Convert one of them to the other's type.")


def checked_keys(rows: Rows, name: str, schema: pa.Schema, may_repeat: bool = False) -> list[pa.ChunkedArray]:
    """The key columns of one row or more."""
    with contextlib.closing(read_in_order(Projected(rows, schema.names))) as batches:
        conformed = [conform_batch(batch, schema).columns for batch in batches]
    keys = [pa.chunked_array(list(map(plain_keys, pieces))) for pieces in zip(*conformed, strict=True)]
    keys = [_by_value(column) if pa.types.is_floating(column.type) else column for column in keys]
    for key, column in zip(schema.names, keys, strict=True):
        if column.null_count:
            row = int(kinds.as_numpy(column.is_null().combine_chunks()).argmax())
            raise InvalidArgumentError(f"Row {row:,} of {name} has no value for the key {key!r}. Every row needs one.")
    if not may_repeat and not rises(keys[0]):
        codes = kinds.as_numpy(places_in(keys, keys).combine_chunks())
        if len(later := np.flatnonzero(codes != np.arange(len(codes)))):
            key = read_rows(Projected(rows, schema.names), later[:1]).to_pylist()[0]
            raise InvalidArgumentError(
                f"The key {key} is twice in {name}, in rows {codes[later[0]]:,} and {later[0]:,}. Keep one of them, or "
                "name more columns in `on` (--on)."
            )
    return keys


def _by_value(floats: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow matches floats by their bits. But -0.0 is 0.0, and NaN is how frames say that a value is missing."""
    floats, zero = floats.cast(pa.float64()), kinds.numbers(np.zeros(1))[0]
    return pc.if_else(pc.is_nan(floats), pa.nulls(1, pa.float64())[0], pc.add(floats, zero))


def plain_keys(column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    return column.cast(_VIEWS[column.type]) if column.type in _VIEWS else column


def rises(column: pa.ChunkedArray) -> bool:
    """Then no value is there twice, which is told without a hash table."""
    with contextlib.suppress(pa.ArrowNotImplementedError):
        return len(column) < 2 or bool(pc.all(pc.less(column[:-1], column[1:])).as_py())
    return False


def places_in(wanted: list[pa.ChunkedArray], keys: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """For each of `keys`, the first row of `wanted` that equals it in every column, or null."""
    own, other = wanted[0], keys[0]
    count = kinds.numbers(np.array([len(own)], np.int64))[0]
    for more_own, more_other in zip(wanted[1:], keys[1:], strict=True):
        own, other = (
            pc.add(pc.multiply(pc.index_in(first, own), count), pc.index_in(second, more_own))
            for first, second in ((own, more_own), (other, more_other))
        )
    return pc.index_in(other, own)
