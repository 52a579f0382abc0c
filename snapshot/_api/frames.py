"""A table of rows as pandas holds it."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot.errors import FailedPreconditionError

_NOT_FOR_PANDAS = (ValueError, OverflowError, NotImplementedError)  # such as unions, and years past 9999


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise FailedPreconditionError("to_pandas needs pandas. Install it with: pip install pandas") from error
    return pandas


def as_pandas(table: pa.Table) -> Any:
    special = [field for field in table.schema if needs_decoding(field)]
    try:
        frame = _as_frame(table.drop_columns([field.name for field in special]))
    except _NOT_FOR_PANDAS:
        special = [f for f in table.schema if f in special or not _suits_pandas(table.select([f.name]))]
        frame = _as_frame(table.drop_columns([field.name for field in special]))
    for field in special:
        values = itertools.chain.from_iterable(decode_column(chunk, field) for chunk in table[field.name].chunks)
        column = import_pandas().Series(np.fromiter(values, object, len(table)))
        frame.insert(table.schema.get_field_index(field.name), field.name, column)
    return frame


def _as_frame(table: pa.Table) -> Any:
    return table.to_pandas(integer_object_nulls=True)


def _suits_pandas(table: pa.Table) -> bool:
    try:
        _as_frame(table)
    except _NOT_FOR_PANDAS:
        return False
    return True


def needs_decoding(field: pa.Field) -> bool:
    """Whether Arrow alone would give other values than a row has."""
    return kinds.kind_of(field) is not None or any(
        needs_decoding(field.type.field(i)) for i in range(field.type.num_fields)
    )
