"""Columns that hold no bytes of other rows, which would outlive those rows' deletion."""

from typing import Any

import numpy as np
import pyarrow as pa

_OF_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LIST_VIEWS = {pa.list_view(pa.null()).id, pa.large_list_view(pa.null()).id}


def has_views(type_: Any) -> bool:
    type_ = getattr(type_, "storage_type", type_)
    if type_.id in _OF_VIEWS or type_.id in _LIST_VIEWS:
        return True
    return any(has_views(type_.field(number).type) for number in range(type_.num_fields))


def unshared(column: pa.Array) -> pa.Array:
    """A slice or a selection of views keeps all the values of what it came from."""
    type_ = column.type
    if not has_views(type_):
        return column
    if type_.id in _OF_VIEWS:
        return column.cast(_OF_VIEWS[type_.id]).cast(type_)
    if isinstance(column, pa.ExtensionArray):
        return type_.wrap_array(unshared(column.storage))
    if type_.id in _LIST_VIEWS:
        sizes = np.asarray(column.value_lengths().fill_null(0))
        offsets, values = np.cumsum(sizes, dtype=sizes.dtype) - sizes, pa.concat_arrays([column.flatten()])
        return type(column).from_arrays(offsets, sizes, unshared(values), type_, mask=column.is_null())
    column = pa.concat_arrays([column])
    if pa.types.is_struct(type_) or pa.types.is_union(type_):
        children = [column.field(number) for number in range(type_.num_fields)]
    else:
        children = [column.run_ends, column.values] if pa.types.is_run_end_encoded(type_) else [column.values]
    buffers = column.buffers()[: type_.num_buffers]
    return pa.Array.from_buffers(type_, len(column), buffers, children=list(map(unshared, children)))
