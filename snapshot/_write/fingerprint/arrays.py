"""Digests of NumPy and Arrow data, made a little at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64

_ROWS_AT_ONCE = 4096
_BYTES_AT_ONCE = 8 << 20
_OF_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def array_digest(array: np.ndarray[Any, Any]) -> str:
    """Of its bytes, so not for an array of objects."""
    state, rows = xxh3_64(), np.atleast_1d(array)
    step = max(_BYTES_AT_ONCE // max(rows[:1].nbytes, 1), 1)
    for start in range(0, len(rows), step):
        state.update(np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def as_table(data: Any) -> pa.Table:
    return pa.table(data) if isinstance(data, pa.Table | pa.RecordBatch) else pa.table([data], ["value"])


def arrow_digest(data: Any) -> str:
    """It leaves out the values of `inner_dictionaries`."""
    table = as_table(data)
    state = xxh3_64(str(table.schema.remove_metadata()).encode())
    for start in range(0, table.num_rows, _ROWS_AT_ONCE):
        for batch in table.slice(start, _ROWS_AT_ONCE).combine_chunks().to_batches():
            state.update(batch.serialize())
            for column in batch.columns:
                if isinstance(column, pa.DictionaryArray):
                    state.update(arrow_digest(_decoded(column)).encode())
    return state.hexdigest()


def _decoded(column: pa.DictionaryArray) -> pa.Array:
    values = column.dictionary
    if values.type in _OF_VIEWS:  # Arrow cannot take from these
        values = values.cast(_OF_VIEWS[values.type])
    return values.take(column.indices)


def inner_dictionaries(data: Any) -> list[pa.Array]:
    """The values of the dictionaries within lists, structs and the like."""
    columns = [column for column in as_table(data).columns if not pa.types.is_dictionary(column.type)]
    nested = (chunk for column in columns if "dictionary<" in str(column.type) for chunk in column.chunks)
    return [values for chunk in nested for values in _dictionaries(chunk)]


def _dictionaries(array: pa.Array) -> list[pa.Array]:
    if isinstance(array, pa.DictionaryArray):
        return [array.dictionary]
    if isinstance(array, pa.StructArray | pa.UnionArray):
        children = [array.field(index) for index in range(array.type.num_fields)]
    else:
        children = [array.values] if array.type.num_fields else []
    return [values for child in children for values in _dictionaries(child)]
