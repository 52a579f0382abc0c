"""Columns that hold no bytes of other rows, which would outlive those rows' deletion."""

from typing import Any

import numpy as np
import pyarrow as pa

_PLAIN_OF_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_LIST_VIEWS = {pa.list_view(pa.null()).id, pa.large_list_view(pa.null()).id}


def shares_values(type_: Any) -> bool:
    """Whether a slice or a selection keeps all the values of what it came from."""
    type_ = getattr(type_, "storage_type", type_)
    if type_.id in _PLAIN_OF_VIEWS or type_.id in _LIST_VIEWS or isinstance(type_, pa.DenseUnionType):
        return True
    return any(shares_values(type_.field(number).type) for number in range(type_.num_fields))


def unshared(column: pa.Array) -> pa.Array:
    type_ = column.type
    if not shares_values(type_):
        return column
    if type_.id in _PLAIN_OF_VIEWS:
        return column.cast(_PLAIN_OF_VIEWS[type_.id]).cast(type_)
    if isinstance(column, pa.ExtensionArray):
        return type_.wrap_array(unshared(column.storage))
    if type_.id in _LIST_VIEWS:
        sizes = np.asarray(column.value_lengths().fill_null(0))
        offsets, values = np.cumsum(sizes, dtype=sizes.dtype) - sizes, pa.concat_arrays([column.flatten()])
        return type(column).from_arrays(offsets, sizes, unshared(values), type_, mask=column.is_null())
    column = pa.concat_arrays([column])
    if isinstance(type_, pa.DenseUnionType):
        return _dense_union(column)
    if pa.types.is_struct(type_) or pa.types.is_union(type_):
        children = [column.field(number) for number in range(type_.num_fields)]
    else:
        children = [column.run_ends, column.values] if pa.types.is_run_end_encoded(type_) else [column.values]
    buffers = column.buffers()[: type_.num_buffers]
    return pa.Array.from_buffers(type_, len(column), buffers, children=list(map(unshared, children)))


def take_entries(dictionary: pa.Array, indices: pa.Array) -> pa.Array:
    """Arrow cannot take from views."""
    plain = _PLAIN_OF_VIEWS.get(dictionary.type.id)
    return dictionary.take(indices) if plain is None else dictionary.cast(plain).take(indices).cast(dictionary.type)


def _dense_union(column: pa.Array) -> pa.Array:
    """It must start at the start of its buffers."""
    type_, count = column.type, len(column)
    _, code_buffer, offset_buffer = column.buffers()[:3]
    codes, offsets = np.frombuffer(code_buffer, np.int8, count), np.frombuffer(offset_buffer, np.int32, count).copy()
    children = []
    for number, code in enumerate(type_.type_codes):
        child, mine = column.field(number), codes == code
        children.append(unshared(pa.concat_arrays([child[:0], *(child.slice(at, 1) for at in offsets[mine].tolist())])))
        offsets[mine] = np.arange(len(children[-1]))
    return pa.Array.from_buffers(type_, count, [None, code_buffer, pa.py_buffer(offsets)], children=children)
