"""Columns that an export reshaped for other libraries, and the mark by which they are read back as they were."""

import base64
import functools
import math
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conflict import Conflict
from snapshot._format.conform import with_nulls
from snapshot._format.declared import checked_json
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import Array, TensorType

EXPORTED = b"snapshot:exported"  # the field to read it back as: an IPC schema, in base64


def marked(field: pa.Field, original: pa.Field) -> pa.Field:
    return kinds.with_mark(field, EXPORTED, base64.b64encode(pa.schema([original]).serialize()))


def plain_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """One that Arrow has, and that holds the same values. A complex number is two of them."""
    if dtype.kind in "mM":
        return np.promote_types(dtype, f"{dtype.kind}8[ms]")  # Parquet has no coarser unit
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    return dtype if dtype.isbuiltin == 1 else np.dtype("f4")


def restoration(field: pa.Field, path: FieldPath) -> tuple[pa.Field, Callable[[pa.Array], pa.Array]]:
    """For a field that has the mark."""
    original = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(field.metadata[EXPORTED]))).field(0)
    return original.with_name(field.name), functools.partial(_restored, original, path)


def _restored(original: pa.Field, path: FieldPath, column: pa.Array) -> pa.Array:
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    try:
        if column.null_count == len(column):
            return pa.nulls(len(column), original.type)
        if tensor := TensorType.of(original):
            return with_nulls(_arrays(column.drop_null(), tensor), kinds.as_numpy(column.is_valid()))
        if kinds.kind_of(original) == kinds.JSON:
            return checked_json(column, path)
        if pa.types.is_map(original.type):
            return pa.array(column.to_pylist(), original.type)
        if isinstance(original.type, pa.UuidType):
            column = pa.array([text and uuid.UUID(text).bytes for text in column.to_pylist()], pa.binary(16))
        if pa.types.is_struct(original.type):
            children = [column.flatten()[column.type.get_field_index(f.name)].cast(f.type) for f in original.type]
            return kinds.structs(children, list(original.type), len(column), kinds.null_mask(column))
        if pa.types.is_struct(column.type):
            column = column.flatten()[column.type.get_field_index("bytes")]
        return column.cast(original.type)
    except (ValueError, TypeError, IndexError, pa.ArrowException) as error:
        advice = f"Remove the metadata {EXPORTED.decode()!r} from that field, or export it again."
        raise Conflict(path, f"no longer holds what was exported ({error})", advice) from None


def _arrays(column: pa.Array, tensor: TensorType) -> pa.Array:
    """From lists with a level for each axis."""
    counts, sizes = np.ones(len(column), np.int64), []  # for each row: its lists at this level, and their length
    while kinds.is_list(column.type):
        lengths = kinds.list_lengths(column)
        size = np.append(lengths, 0)[kinds.offsets_of(counts, large=True)[:-1]] * (counts > 0)
        if column.null_count or (lengths != np.repeat(size, counts)).any():
            raise ValueError("its lists are ragged")
        counts, column = counts * size, kinds.list_items(column)
        sizes.append(size)
    values: Array = np.ascontiguousarray(column.to_numpy(zero_copy_only=False))
    if tensor.dtype.kind == "c":
        values, sizes = values.view(tensor.dtype), sizes[:-1]
    if tensor.shape is None:
        shapes = list(map(tuple, np.array(sizes, np.int64).reshape(len(sizes), len(counts)).T.tolist()))
    elif len(values) == len(counts) * math.prod(tensor.shape):
        shapes = [tensor.shape] * len(counts)
    else:
        raise ValueError(f"its shape is not {tensor.shape}")
    return tensor.column(values.astype(tensor.dtype, copy=False), shapes)
