"""Ways to draw values in any order from a column that lies in many blocks, without joining the blocks."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._order.randomness import Numbers, running_total
from snapshot._read.picking import join, take

_WIDE_BYTES = 512  # from here on, finding a value in its block costs less than copying it once more
_HUGE_BYTES = 16 << 10  # and from here on, less than copying it at all
_JOINED_BYTES = 1 << 30  # Arrow's 32-bit offsets stop at 2 GiB
_VIEWS = {"binary": pa.binary_view(), "string": pa.string_view()}

Draw = Callable[[Numbers], pa.Array]


def drawer(column: pa.ChunkedArray, may_view: bool = False) -> pa.Array | Draw:
    """The column joined, if that is the fastest way; else a function that draws from it where it lies.

    With `may_view`, huge text and bytes are drawn as Arrow's views.
    """
    type_, arrays, size = column.type, column.chunks, column.get_total_buffer_size()
    if may_view and size >= _HUGE_BYTES * len(column) and str(type_) in _VIEWS:
        return _Views(arrays, _VIEWS[str(type_)]).take
    if size >= _WIDE_BYTES * len(column) and not column.null_count:
        if pa.types.is_struct(type_):
            draws = [_as_function(drawer(child)) for child in column.flatten()]
            return lambda rows: pa.StructArray.from_arrays([draw(rows) for draw in draws], fields=list(type_))
        if _is_flat(type_) and not (kinds.is_list(type_) and any(array.values.null_count for array in arrays)):
            return _FlatValues(arrays).take
    if size <= _JOINED_BYTES:
        try:
            return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # dictionaries that have no union
            pass
    return _Scattered(arrays).take


def _as_function(source: pa.Array | Draw) -> Draw:
    if not isinstance(source, pa.Array):
        return source
    joined = pa.record_batch([source], ["values"])
    return lambda rows: take(joined, rows).column(0)


def _rows_before(arrays: list[pa.Array]) -> Numbers:
    return running_total(np.array(list(map(len, arrays))))


class _Views:
    def __init__(self, arrays: list[pa.Array], view_type: pa.DataType) -> None:
        self._views, self._before = pa.chunked_array(arrays).cast(view_type).chunks, _rows_before(arrays)

    def take(self, rows: Numbers) -> pa.Array:
        parts = np.searchsorted(self._before, rows, "right") - 1
        places = zip(parts.tolist(), (rows - self._before[parts]).tolist(), strict=True)
        return pa.concat_arrays([self._views[part].slice(row, 1) for part, row in places])


def _is_flat(type_: pa.DataType) -> bool:
    """Whether each value is one run of bytes."""
    if isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return bool(pa.types.is_integer(type_.value_type) or pa.types.is_floating(type_.value_type))
    is_bytes = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_string, pa.types.is_large_string)
    return any(is_one(type_) for is_one in is_bytes)


class _FlatValues:
    """Text, bytes, or lists of numbers, without nulls: each is copied once, from its block into the batch."""

    def __init__(self, arrays: list[pa.Array]) -> None:
        self._type = type_ = arrays[0].type
        self._is_list = kinds.is_list(type_)
        self._item_bytes = type_.value_type.byte_width if self._is_list else 1
        large = pa.types.is_large_list(type_) or pa.types.is_large_binary(type_) or pa.types.is_large_string(type_)
        self._offset_type = np.dtype(np.int64 if large else np.int32)
        self._memory, edges = zip(*map(self._open, arrays), strict=True)
        self._part = np.repeat(np.arange(len(arrays)), list(map(len, arrays)))
        self._starts = np.concatenate([each[:-1] for each in edges])
        self._stops = np.concatenate([each[1:] for each in edges])

    def _open(self, array: pa.Array) -> tuple[memoryview, Numbers]:
        """An array's bytes, and where in them each value starts and the last one stops."""
        buffers = array.buffers()
        if pa.types.is_fixed_size_list(self._type):
            edges = np.arange(array.offset, array.offset + len(array) + 1) * self._type.list_size
        else:
            skipped = array.offset * self._offset_type.itemsize
            edges = np.frombuffer(buffers[1], self._offset_type, len(array) + 1, skipped).astype(np.int64)
        if self._is_list:
            edges = (edges + array.values.offset) * self._item_bytes
        return memoryview(buffers[-1] or b""), edges

    def take(self, rows: Numbers) -> pa.Array:
        memory, starts, stops = self._memory, self._starts[rows], self._stops[rows]
        spans = zip(self._part[rows].tolist(), starts.tolist(), stops.tolist(), strict=True)
        data = pa.py_buffer(b"".join([memory[part][start:stop] for part, start, stop in spans]))
        offsets = running_total(stops - starts) // self._item_bytes
        if offsets[-1] > 2 ** (8 * self._offset_type.itemsize - 1) - 1:
            raise pa.ArrowInvalid("offset overflow")
        buffers = [None] if pa.types.is_fixed_size_list(self._type) else [None, self._offsets(offsets)]
        if not self._is_list:
            return pa.Array.from_buffers(self._type, len(rows), [*buffers, data])
        items = pa.Array.from_buffers(self._type.value_type, int(offsets[-1]), [None, data])
        return pa.Array.from_buffers(self._type, len(rows), buffers, children=[items])

    def _offsets(self, offsets: Numbers) -> pa.Buffer:
        return pa.py_buffer(offsets.astype(self._offset_type))


class _Scattered:
    """Any values that cannot be joined: a draw takes from each block in turn."""

    def __init__(self, arrays: list[pa.Array]) -> None:
        self._parts, self._before = [pa.record_batch([array], ["values"]) for array in arrays], _rows_before(arrays)

    def take(self, rows: Numbers) -> pa.Array:
        wanted, order = np.unique(rows, return_inverse=True)
        edges = np.searchsorted(wanted, self._before)
        taken = [
            take(self._parts[part], wanted[edges[part] : edges[part + 1]] - self._before[part])
            for part in np.flatnonzero(np.diff(edges)).tolist()
        ]
        return take(join(taken), order).column(0)
