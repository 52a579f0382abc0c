"""NumPy arrays as Arrow columns.

One shape for all rows is a fixed-size list, 1-D arrays of any length are a list, and the rest is a struct of
`data` and `shape`. The field's metadata has the dtype, and the shape where it is fixed.
"""

import itertools
import json
import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from snapshot._format import kinds

Array: TypeAlias = np.ndarray[Any, Any]

_DTYPE, _SHAPE, _SCALAR = b"snapshot:dtype", b"snapshot:shape", b"snapshot:scalar"


def dtype_named(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        name = getattr(ml_dtypes, name)
    return np.dtype(name)


def is_storable(dtype: np.dtype[Any]) -> bool:
    if dtype.kind in "fc":
        return dtype.itemsize <= (8 if dtype.kind == "f" else 16)
    return dtype.kind in "biumM" or dtype.name.startswith(("bfloat", "float8"))


def element_dtype(type_: pa.DataType) -> np.dtype[Any]:
    """Arrow's `to_pandas_dtype` needs pandas in some versions."""
    if pa.types.is_integer(type_) or pa.types.is_floating(type_):
        return kinds.dtype_of(type_)
    return np.dtype(bool if pa.types.is_boolean(type_) else pa.array([], type_).to_numpy(zero_copy_only=False).dtype)


def common_dtype(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any] | None:
    """The smallest that holds every number of both exactly, if there is one."""

    def holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
        rounds = narrow.kind in "iu" and narrow.itemsize == 8 and wide.kind not in "iu"  # NumPy calls that safe
        return narrow.kind not in "bmM" and np.can_cast(narrow, wide) and not rounds

    wider = map(np.dtype, ["i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16"])
    own = [dtype for dtype in (a, b) if dtype.isbuiltin == 1]
    return next((dtype for dtype in (*own, *wider) if holds(dtype, a) and holds(dtype, b)), None)


def _stored_as(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.name.startswith(("bfloat", "float8")):
        return np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "c":
        return np.dtype(f"f{dtype.itemsize // 2}")
    return np.dtype("i8") if dtype.kind in "mM" else dtype


@dataclass(frozen=True)
class TensorType:
    dtype: np.dtype[Any]
    shape: tuple[int, ...] | None  # None where it varies
    flat: bool = False  # it varies, but is always 1-D
    scalar: bool = False  # a NumPy scalar that Arrow has no type for
    axes: tuple[int, ...] | None = None  # where in storage each axis of `shape` lies, if Arrow's type permutes them

    @staticmethod
    def of(field: pa.Field) -> "TensorType | None":
        type_ = field.type
        if isinstance(type_, pa.FixedShapeTensorType):
            axes = list(type_.permutation or range(len(type_.shape)))
            dtype, logical = element_dtype(type_.value_type), tuple(type_.shape[axis] for axis in axes)
            return TensorType(dtype, logical, axes=None if axes == sorted(axes) else tuple(axes))
        if kinds.kind_of(field) != kinds.ARRAY:
            return None
        metadata = field.metadata
        shape = tuple(json.loads(metadata[_SHAPE])) if _SHAPE in metadata else None
        return TensorType(dtype_named(metadata[_DTYPE].decode()), shape, pa.types.is_list(type_), _SCALAR in metadata)

    @property
    def _parts(self) -> int:
        return self.dtype.itemsize // _stored_as(self.dtype).itemsize

    def field(self, name: str) -> pa.Field:
        metadata = {kinds.KIND: kinds.ARRAY, _DTYPE: self.dtype.name.encode()}
        element = pa.from_numpy_dtype(_stored_as(self.dtype))
        if self.scalar:
            metadata[_SCALAR] = b"1"
        if self.shape is not None:
            metadata[_SHAPE] = json.dumps(self.shape).encode()
            # Arrow's kernels mishandle fixed-size lists of no values.
            size = math.prod(self.shape) * self._parts
            type_ = pa.list_(element, size) if size else pa.large_list(element)
        elif self.flat:
            type_ = pa.list_(element)
        else:
            type_ = pa.struct({"data": pa.list_(element), "shape": pa.list_(pa.int64())})
        return pa.field(name, type_, metadata=metadata)

    def with_dtype(self, dtype: np.dtype[Any]) -> "TensorType":
        return replace(self, dtype=dtype)

    def widen(self, other: "TensorType") -> "TensorType | None":
        if self.dtype != other.dtype:
            return None
        if self.shape is not None and self.shape == other.shape:
            return TensorType(self.dtype, self.shape, scalar=self.scalar and other.scalar)
        return TensorType(self.dtype, None, all(t.flat or len(t.shape or ()) == 1 for t in (self, other)))

    def __str__(self) -> str:
        return f"{self.dtype.name} array" + ("" if self.shape is None else f" of shape {self.shape}")

    def column(self, values: Array, shapes: list[tuple[int, ...]]) -> pa.Array:
        """The column for arrays of `shapes`, whose elements lie end to end in `values`."""
        elements = kinds.numbers(values.view(_stored_as(self.dtype)))
        type_ = self.field("").type
        if pa.types.is_fixed_size_list(type_):
            return pa.FixedSizeListArray.from_arrays(elements, type=type_)
        lengths = np.fromiter(map(math.prod, shapes), np.int64, len(shapes)) * self._parts
        if not pa.types.is_struct(type_):
            return kinds.lists(lengths, elements, type_)
        sizes = kinds.numbers(np.fromiter(itertools.chain.from_iterable(shapes), np.int64))
        data = kinds.lists(lengths, elements, type_[0].type)
        shape = kinds.lists(list(map(len, shapes)), sizes, type_[1].type)
        return pa.StructArray.from_arrays([data, shape], fields=list(type_))

    def _elements(self, column: pa.Array, private: bool = False) -> Array:
        if isinstance(column, pa.ExtensionArray):
            column = column.storage
        size = getattr(column.type, "list_size", None)  # slicing keeps the GIL, and `flatten` has to win it back
        flat = column.values.slice(column.offset * size, len(column) * size) if size else column.flatten()
        if flat.null_count:  # only Arrow's own tensor type can hold them
            return np.array(flat.to_numpy(zero_copy_only=False))
        values = kinds.as_numpy(flat).view(self.dtype)
        return values if private and values.flags.writeable else values.copy()

    def stacked(self, column: pa.Array, private: bool = False) -> Array:
        """A column of fixed shape and without nulls as one writable array. If `private`, it may be a view."""
        assert self.shape is not None
        values = self._elements(column, private)
        if self.axes is None:
            return values.reshape(len(column), *self.shape)
        stored = values.reshape(len(column), *(size for _, size in sorted(zip(self.axes, self.shape, strict=True))))
        return np.ascontiguousarray(stored.transpose(0, *(axis + 1 for axis in self.axes)))

    def arrays(self, column: pa.Array) -> list[Any]:
        """A writable array for each row of a column without nulls."""
        if self.shape is not None:
            stacked = self.stacked(column)
            return list(stacked) if self.shape or self.scalar else [stacked[i, ...] for i in range(len(stacked))]
        data = column if self.flat else column.field("data")
        values = self._elements(data)
        ends = (np.cumsum(kinds.list_lengths(data)) // self._parts).tolist()
        pieces = [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]
        if self.flat:
            return pieces
        return [piece.reshape(shape) for piece, shape in zip(pieces, column.field("shape").to_pylist(), strict=True)]


def encode_arrays(arrays: list[Array], as_type: TensorType | None = None) -> tuple[pa.Array, TensorType]:
    """The column for C-contiguous arrays of one dtype."""
    shapes = [array.shape for array in arrays]
    if as_type is None:
        distinct = set(shapes)
        fixed = len(distinct) == 1
        flat = not fixed and all(len(shape) == 1 for shape in distinct)
        as_type = TensorType(arrays[0].dtype, shapes[0] if fixed else None, flat)
    if as_type.dtype.isbuiltin == 1 or not arrays:  # joining buffers costs less for each than `concatenate`
        values = np.frombuffer(b"".join(arrays), as_type.dtype)  # type: ignore[arg-type]
    else:
        values = np.concatenate(arrays, axis=None)
    return as_type.column(values, shapes), as_type


def encode_stacked(stacked: Array) -> tuple[pa.Array, TensorType]:
    """The column whose rows lie along the first axis. It may share the array's memory."""
    type_ = TensorType(stacked.dtype, stacked.shape[1:], scalar=stacked.ndim == 1)
    shapes = [] if stacked.size else [stacked.shape[1:]] * len(stacked)
    return type_.column(np.ascontiguousarray(stacked).reshape(-1), shapes), type_
