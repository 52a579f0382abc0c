"""A table of rows as NumPy, pandas or polars holds it."""

import contextlib
import importlib
import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.columns import decode_columns
from snapshot._format.decode import decode_column, decode_rows
from snapshot._format.rowtype import RowType
from snapshot._format.tensors import TensorType
from snapshot.errors import FailedPreconditionError

_NOT_FOR_PANDAS = (ValueError, OverflowError, NotImplementedError)  # such as unions, and years past 9999
_NOT_IN_POLARS = (
    *(pa.types.is_union, pa.types.is_decimal256, pa.types.is_interval, pa.types.is_run_end_encoded),
    *(pa.types.is_list_view, pa.types.is_large_list_view),
)


def import_library(name: str, call: str | None = None) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        call = call or f"to_{name}"
        raise FailedPreconditionError(f"{call} needs {name}. Install it with: pip install {name}") from error


def _values(table: pa.Table, field: pa.Field) -> np.ndarray[Any, Any]:
    values = itertools.chain.from_iterable(decode_column(chunk, field) for chunk in table[field.name].chunks)
    return np.fromiter(values, object, len(table))


def as_array(batches: pa.RecordBatchReader, row_type: RowType, dtype: Any) -> np.ndarray[Any, Any]:
    """Values that NumPy would change, or that are ragged, stay objects."""
    root = kinds.root_field(row_type.schema)
    if kinds.is_record(root):
        values = [row for batch in batches for row in decode_rows(batch)]
    else:
        parts = [decode_columns(batch, row_type) for batch in batches]
        parts = parts or [decode_columns(kinds.batch_of(pa.nulls(0, root.type), row_type.schema), row_type)]
        if isinstance(parts[0], np.ndarray):
            return np.asarray(np.concatenate(parts), dtype)
        values = [value for part in parts for value in part]
    if dtype is not None:
        return np.array(values, dtype)
    with contextlib.suppress(ValueError):
        array = np.array(values)
        if array.dtype.kind in "iub" or (array.dtype.kind != "O" and _are_equal(array, values)):
            return array
    return np.fromiter(values, object, len(values))


def _are_equal(array: np.ndarray[Any, Any], values: list[Any]) -> bool:
    """NumPy makes text of numbers beside text, rounds large ints beside floats, and cuts the last zeros of bytes."""
    held, given = array.astype(object), np.array(values, object)
    return bool(((held == given) | (given != given)).all())


def as_pandas(table: pa.Table) -> Any:
    special = [field for field in table.schema if kinds.needs_decoding(field)]
    try:
        frame = _as_frame(table.drop_columns([field.name for field in special]))
    except _NOT_FOR_PANDAS:
        special = [f for f in table.schema if f in special or not _suits_pandas(table.select([f.name]))]
        frame = _as_frame(table.drop_columns([field.name for field in special]))
    for field in special:
        column = import_library("pandas").Series(_values(table, field))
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


def as_polars(table: pa.Table) -> Any:
    polars = import_library("polars")
    if not table.num_columns:
        return polars.from_arrow(table)
    return polars.DataFrame([_as_series(polars, table, field) for field in table.schema])


def _as_series(polars: Any, table: pa.Table, field: pa.Field) -> Any:
    """Values for which polars has no type stay Python's, as objects."""
    tensor, column = TensorType.of(field), table[field.name]
    if tensor and tensor.shape and 0 not in tensor.shape and _is_plain(tensor):
        return polars.Series(field.name, _nested(column, tensor.shape))
    if _suits_polars(field):
        return polars.Series(field.name, column)
    return polars.Series(field.name, _values(table, field).tolist(), polars.Object)


def _nested(column: pa.ChunkedArray, shape: tuple[int, ...]) -> pa.Array:
    """Arrays of one shape, with a level of lists for each axis."""
    flat = getattr(joined := column.combine_chunks(), "storage", joined)
    values = flat.values.slice(flat.offset * flat.type.list_size, len(flat) * flat.type.list_size)
    for size in reversed(shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return pa.FixedSizeListArray.from_arrays(values, shape[0], mask=kinds.null_mask(flat))


def _is_plain(tensor: TensorType) -> bool:
    return tensor.dtype.kind in "biuf" and tensor.dtype.isbuiltin == 1 and tensor.axes is None


def _suits_polars(field: pa.Field) -> bool:
    if tensor := TensorType.of(field):
        return _is_plain(tensor) and (tensor.flat or len(tensor.shape or ()) == 1)
    if kinds.kind_of(field) not in (None, kinds.TUPLE, kinds.PATH) or kinds.has(field, kinds.ESCAPED):
        return False
    type_ = field.type
    if any(is_one(type_) for is_one in _NOT_IN_POLARS):
        return False
    return all(_suits_polars(type_.field(number)) for number in range(type_.num_fields))
