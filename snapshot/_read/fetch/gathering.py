"""Ways to gather the values of a column that lies in many blocks in another order, copying each as seldom as can be."""

import contextlib
import itertools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import join, take
from snapshot._read.plan.randomness import Numbers, running_total

_WIDE_BYTES = 64  # from here on, a view of a value costs less than copying it once more
_HUGE_BYTES = 16 << 10  # and from here on, less than copying it at all
_ORDERED_AT_ONCE_BYTES = 2 << 20
_JOINED_BYTES = 1 << 30  # Arrow's 32-bit offsets stop at 2 GiB
_VIEWS = {pa.binary(): pa.binary_view(), pa.string(): pa.string_view()}
_SMALL_OFFSETS = (pa.types.is_binary, pa.types.is_string, pa.types.is_list)
_LARGE_OFFSETS = (pa.types.is_large_binary, pa.types.is_large_string, pa.types.is_large_list)
_ONE_VIEW, INLINE_BYTES = np.dtype("V16"), 12

Gather = Callable[[Numbers | slice], pa.Array]  # the values at these places; those of a slice may not be a copy


def column_gatherer(arrays: list[pa.Array], order: Numbers | None = None, may_view: bool = False) -> Gather:
    """Place `i` has value `order[i]`. With `may_view`, huge text and bytes are gathered as Arrow's views.

    What is small is put in that order at once. A slice then takes one long call without the GIL, and no short ones
    that would each have to win it back from the loop.
    """
    column = pa.chunked_array(arrays)
    type_, size = column.type, column.get_total_buffer_size()
    if size >= _WIDE_BYTES * len(column) and not column.null_count:
        if may_view and size >= _HUGE_BYTES * len(column) and type_ in _VIEWS:
            return _view_gatherer(column, _VIEWS[type_], order)
        if pa.types.is_struct(type_):
            children = [column_gatherer(child.chunks, order) for child in column.flatten()]
            return lambda rows: pa.StructArray.from_arrays([child(rows) for child in children], fields=list(type_))
        if (runs := _as_runs_of_bytes(arrays)) is not None:
            views = _view_gatherer(runs, pa.binary_view(), order)
            return lambda rows: _from_runs_of_bytes(views(rows), type_)
    if size <= _JOINED_BYTES:
        # Dictionaries may have no union.
        with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            joined = pa.record_batch([arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)], ["values"])
            if order is None or size * max(len(order) / len(column), 1) > _ORDERED_AT_ONCE_BYTES:
                return lambda rows: take(joined, _numbers(rows, order)).column(0)
            joined = take(joined, order)
            return lambda rows: (joined[rows] if isinstance(rows, slice) else take(joined, rows)).column(0)
    scattered = _Scattered(arrays)
    return lambda rows: scattered.take(_numbers(rows, order))


def copied_bytes(array: pa.Array) -> int:
    """How much of it `column_gatherer` would copy at once, if its column is all like it."""
    size = kinds.column_size(array)
    if size < _WIDE_BYTES * len(array) or array.null_count:
        return size
    if pa.types.is_struct(array.type):
        return sum(map(copied_bytes, array.flatten()))
    return size if _as_runs_of_bytes([array]) is None else 0


def _numbers(rows: Numbers | slice, order: Numbers | None) -> Numbers:
    if order is not None:
        return order[rows]
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def _view_gatherer(column: pa.ChunkedArray, view_type: pa.DataType, order: Numbers | None) -> Gather:
    """The values stay in their blocks. Arrow has no `take` for views, but each is just 16 bytes."""
    _, views, *data = pa.concat_arrays(column.cast(view_type).chunks).buffers()
    table = np.frombuffer(views, _ONE_VIEW, len(column))
    table = table if order is None else table.take(order)
    whole = pa.Array.from_buffers(view_type, len(table), [None, pa.py_buffer(table.view(np.uint8)), *data])

    def gather(rows: Numbers | slice) -> pa.Array:
        if isinstance(rows, slice):
            return whole[rows]
        taken = table.take(rows).view(np.int32).reshape(-1, 4)
        # An array costs time for each buffer that it lists, so it lists only those that these rows lie in.
        is_apart = taken[:, 0] > INLINE_BYTES
        numbers, is_used = taken[:, 2] * is_apart, np.zeros(len(data) + 1, bool)
        is_used[numbers] = True
        np.copyto(taken[:, 2], (np.cumsum(is_used, dtype=np.int32) - 1)[numbers], where=is_apart)
        buffers = [None, pa.py_buffer(taken), *itertools.compress(data, is_used.tolist())]
        return pa.Array.from_buffers(view_type, len(rows), buffers)

    return gather


def _as_runs_of_bytes(arrays: list[pa.Array]) -> pa.ChunkedArray | None:
    """Text, bytes or lists of numbers as plain bytes, without a copy. None for anything else."""
    type_ = arrays[0].type
    if not kinds.is_list(type_):
        return pa.chunked_array(arrays) if any(is_one(type_) for is_one in _SMALL_OFFSETS + _LARGE_OFFSETS) else None
    is_numbers = pa.types.is_integer(type_.value_type) or pa.types.is_floating(type_.value_type)
    if not is_numbers or not isinstance(type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return None
    width, runs = type_.value_type.byte_width, []
    fixed = pa.binary(type_.list_size * width) if isinstance(type_, pa.FixedSizeListType) else None
    for array in arrays:
        items = array.values
        if items.null_count:
            return None
        data = (items.buffers()[1] or pa.py_buffer(b"")).slice(items.offset * width)
        if fixed is not None:
            runs.append(pa.Array.from_buffers(fixed, len(array), [None, data], 0, array.offset))
        else:
            edges = pa.py_buffer(np.multiply(kinds.as_numpy(array.offsets), width, dtype=np.int64))
            runs.append(pa.Array.from_buffers(pa.large_binary(), len(array), [None, edges, data]))
    return pa.chunked_array(runs)


def _from_runs_of_bytes(views: pa.Array, type_: pa.DataType) -> pa.Array:
    _, offsets, data = views.cast(pa.large_binary()).buffers()
    edges = np.frombuffer(offsets, np.int64, len(views) + 1)
    children = []
    if kinds.is_list(type_):
        edges = edges // type_.value_type.byte_width
        children = [pa.Array.from_buffers(type_.value_type, int(edges[-1]), [None, data])]
    if any(is_one(type_) for is_one in _SMALL_OFFSETS):
        if edges[-1] >= 2**31:
            raise pa.ArrowInvalid("offset overflow")
        edges = edges.astype(np.int32)
    buffers = [None, pa.py_buffer(edges), data][: type_.num_buffers]
    return pa.Array.from_buffers(type_, len(views), buffers, children=children or None)


class _Scattered:
    """Any values that cannot be joined: it takes from each block in turn."""

    def __init__(self, arrays: list[pa.Array]) -> None:
        self._parts = [pa.record_batch([array], ["values"]) for array in arrays]
        self._before = running_total(np.array(list(map(len, arrays))))

    def take(self, rows: Numbers) -> pa.Array:
        wanted, order = np.unique(rows, return_inverse=True)
        edges = np.searchsorted(wanted, self._before)
        taken = [
            take(self._parts[part], wanted[edges[part] : edges[part + 1]] - self._before[part])
            for part in np.flatnonzero(np.diff(edges)).tolist()
        ]
        return take(join(taken), order).column(0)
