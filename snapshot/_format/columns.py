"""Data that is in columns already: Arrow, arrays, frames and dicts of columns. It never becomes Python rows."""

import collections
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds, tensors
from snapshot._format.capture import capture, capture_each, is_instance, tensor_as_array
from snapshot._format.decode import decode_column
from snapshot._format.encode import Column, Encoder, encode_stacked
from snapshot._format.foreign import Importer
from snapshot._format.kinds import FieldPath
from snapshot._format.rowtype import Conflict, RowType
from snapshot._format.rules import AS_THEY_ARE, Rules
from snapshot._format.tensors import TensorType
from snapshot._format.tuples import field_names, tuple_builder


def as_arrow(data: Any) -> pa.Table | None:
    """A whole table or frame as an Arrow table, or None for anything else."""
    if isinstance(data, pa.Table):
        return data
    if isinstance(data, pa.RecordBatch):
        return pa.Table.from_batches([data])
    is_polars = is_instance(data, "polars", "DataFrame")
    return data.to_arrow() if is_polars and not any(map(_lacks_arrow_type, data.dtypes)) else None


def _lacks_arrow_type(polars_type: Any) -> bool:
    """An object column would come out of `to_arrow` as the objects' addresses."""
    return str(polars_type) in ("Object", "Int128", "UInt128")


def frame_columns(data: Any) -> Any:
    """A frame as a dict of columns; anything else as it is."""
    if is_instance(data, "polars", "DataFrame"):
        return data.to_dict()
    if not is_instance(data, "pandas", "DataFrame"):
        return data
    if any(name is not None for name in data.index.names) or data.index.dtype.kind not in "iu":  # not row numbers
        data = data.reset_index(allow_duplicates=True)
    if len(set(map(str, data.columns))) < len(data.columns):
        raise Conflict((), "has two columns of one name", "Rename one of them.")
    return {str(name): data[name] for name in data.columns}


def column_count(columns: Mapping[str, Any], path: FieldPath = ()) -> int:
    """The length that all the columns share."""
    lengths = {}
    for name, column in columns.items():
        if not isinstance(name, str):
            raise Conflict(path, f"has the key {name!r}, which is not text", "Convert the keys with str().")
        if isinstance(column, Mapping):
            lengths[name] = column_count(column, (*path, name))
        elif isinstance(column, str | bytes) or not hasattr(column, "__getitem__") or getattr(column, "ndim", 1) == 0:
            raise Conflict((*path, name), f"is a {type(column).__name__}, not a column", "Give a list or an array.")
        else:
            lengths[name] = len(column)
    if len(set(lengths.values())) > 1:
        raise Conflict(path, f"has columns of different lengths: {lengths}", "Give each column a value for each row.")
    return next(iter(lengths.values()), 0)


def slice_columns(columns: Any, start: int, stop: int) -> Any:
    if isinstance(columns, Mapping):
        return {name: slice_columns(column, start, stop) for name, column in columns.items()}
    if isinstance(columns, collections.deque):
        return list(itertools.islice(columns, start, stop))
    return getattr(columns, "iloc", columns)[start:stop]


def python_values(column: Any) -> list[Any] | None:
    """The values of a column that holds Python objects, or None if it has a type of its own."""
    if is_instance(column, "pandas", "Series"):
        # Arrow would give a period's ordinal in its place, and has no sparse columns.
        if not str(column.dtype).startswith(("object", "period", "interval", "Sparse")):
            return None
        return [None if missing else value for value, missing in zip(column, column.isna(), strict=True)]
    if is_instance(column, "polars", "Series"):
        return column.to_list() if _lacks_arrow_type(column.dtype) else None
    holds_objects = column.dtype.kind == "O" if isinstance(column, np.ndarray) else isinstance(column, list | tuple)
    return list(column) if holds_objects and getattr(column, "ndim", 1) else None


def encode_columns(columns: Any, rules: Rules = AS_THEY_ARE) -> pa.RecordBatch:
    """A private copy of a dict of columns, a tuple of them, or one column of bare values."""
    encoder = Encoder(rules)
    return encoder.batch(*_encode(columns, (), encoder))


def batches_of(data: Any, rules: Rules = AS_THEY_ARE) -> Iterator[pa.RecordBatch]:
    """Whatever stands for many rows, as batches that share no memory with it."""
    table = as_arrow(data)
    if table is None and isinstance(data, pa.RecordBatchReader):
        table = data.read_all()
    if table is None:
        yield encode_columns(frame_columns(data), rules)
    else:
        yield from map(copy_batch, map(Importer(table.schema), table.to_batches()))


def copy_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow data may be a view of an array that its maker goes on to change."""
    if not batch.num_columns:
        return batch
    return pa.RecordBatch.from_arrays([pa.concat_arrays([column]) for column in batch.columns], schema=batch.schema)


def _encode(column: Any, path: FieldPath, encoder: Encoder) -> Column:
    if isinstance(column, Mapping) or (isinstance(column, tuple) and not path):
        named = column if isinstance(column, Mapping) else {str(i): child for i, child in enumerate(column)}
        count = column_count(named, path)
        encoded = {name: _encode(child, (*path, name), encoder) for name, child in named.items()}
        fields = [field.with_name(name) for name, (_, field) in encoded.items()]
        fields = kinds.with_tuple_names(fields, field_names(column))
        record = kinds.structs([child for child, _ in encoded.values()], fields, count, None)
        marks = None if named is column else {kinds.KIND: kinds.TUPLE}
        return record, pa.field(kinds.ROOT, record.type, metadata=marks)
    if (values := python_values(column)) is not None:
        column = values
    elif is_instance(column, "pandas", "Series"):
        if isinstance(column.dtype, np.dtype) and column.dtype.kind not in "mM":
            column = column.to_numpy()
        else:
            try:
                column = pa.Array.from_pandas(_with_plain_categories(column))
            except pa.ArrowException:  # such as categories of unlike types
                column = python_values(column.astype(object))
    elif is_instance(column, "polars", "Series"):
        column = column.to_arrow()
    elif is_instance(column, "torch", "Tensor"):
        column = tensor_as_array(column)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        return pa.concat_arrays(chunks) if chunks else pa.nulls(0, column.type), pa.field(kinds.ROOT, column.type)
    if type(column) in (np.ndarray, np.memmap) and column.ndim and tensors.is_storable(column.dtype):
        return encode_stacked(capture(column)[0], path)
    if isinstance(column, str | bytes) or not isinstance(column, Sequence | np.ndarray):
        raise Conflict(path, f"is a {type(column).__name__}, not a column", "Give lists, arrays or Arrow data.")
    return encoder.column(capture_each(column), path)


def _with_plain_categories(series: Any) -> Any:
    """The intervals of `pd.cut`, and periods, as their labels."""
    categories = getattr(series.dtype, "categories", None)
    if categories is None or not str(categories.dtype).startswith(("interval", "period")):
        return series
    return series.cat.rename_categories(list(map(str, categories)))


def decode_columns(
    batch: pa.RecordBatch,
    row_type: RowType,
    stack_numbers: bool = True,
    private: bool = False,
    decode_rest: Callable[[pa.Array, pa.Field, FieldPath], Any] | None = None,
) -> Any:
    """The batch in the shape of a row, with a column for each value.

    Numbers and fixed-shape arrays stack into writable arrays, and all else is a list. `row_type` decides: a field
    that is None in any row is a list in every batch, and so are dicts within rows that differ in their keys. Without
    `stack_numbers`, every column is a list. A `private` batch is a copy that nothing else will read, so the arrays
    may be views of it. `decode_rest` takes the columns that would be lists.
    """
    as_list = decode_rest or (lambda column, field, _: decode_column(column, field))

    def decode(column: pa.Array, field: pa.Field, path: FieldPath) -> Any:
        type_ = field.type
        if row_type.has_nulls(path):
            return as_list(column, field, path)
        if kinds.is_record(field) and not (path and any(kinds.has(f, kinds.ABSENT) for f in type_)):
            children = {f.name: decode(c, f, (*path, f.name)) for c, f in zip(column.flatten(), type_, strict=True)}
            return (
                tuple_builder(kinds.without(field, kinds.AS_LIST))(children.values())
                if kinds.kind_of(field)
                else children
            )
        if stack_numbers:
            if (tensor := TensorType.of(field)) and tensor.shape is not None:
                return tensor.stacked(column, private)
            if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_):
                return kinds.as_numpy(column).copy()
        return as_list(column, field, path)

    return decode(kinds.root_array(batch), kinds.root_field(batch.schema), ())
