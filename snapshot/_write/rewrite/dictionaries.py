"""Dictionary columns, such as pandas' categoricals, keep a value in every chunk, whether or not a row has it."""

from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa

from snapshot._format.messages import has_dictionaries
from snapshot._format.unsharing import take_entries

Path: TypeAlias = tuple[str, ...]
Entries: TypeAlias = frozenset[tuple[Path, str]]  # each with its column, and as its repr
_Visit: TypeAlias = Callable[[Path, pa.DictionaryArray], pa.Array]


def entries_of(batch: pa.RecordBatch, used: bool) -> Entries:
    """Of all its dictionaries; with `used`, only those that a row has."""
    found: set[tuple[Path, str]] = set()

    def collect(path: Path, column: pa.DictionaryArray) -> pa.Array:
        values = take_entries(column.dictionary, column.indices.unique().drop_null()) if used else column.dictionary
        found.update((path, repr(value)) for value in values.to_pylist())
        return column

    _visit_batch(batch, collect)
    return frozenset(found)


def without_entries(batch: pa.RecordBatch, entries: Entries) -> pa.RecordBatch:
    """No row may have them. The others keep their order."""
    import pyarrow.compute as pc  # slow, and every save imports this module

    def trim(path: Path, column: pa.DictionaryArray) -> pa.Array:
        values = column.dictionary.to_pylist()
        kept = pa.array([at for at, value in enumerate(values) if (path, repr(value)) not in entries], pa.int64())
        indices = pc.index_in(column.indices.cast(pa.int64()), kept).cast(column.type.index_type)
        return pa.DictionaryArray.from_arrays(
            indices, take_entries(column.dictionary, kept), ordered=column.type.ordered
        )

    return _visit_batch(batch, trim) if entries else batch


def _visit_batch(batch: pa.RecordBatch, visit: _Visit) -> pa.RecordBatch:
    for number, field in enumerate(batch.schema):
        if has_dictionaries([field]):
            batch = batch.set_column(number, field, _visit(batch.column(number), (field.name,), visit))
    return batch


def _visit(column: pa.Array, path: Path, visit: _Visit) -> pa.Array:
    """The column with `visit` applied to each dictionary in it. It must not be a slice."""
    type_ = column.type
    if not has_dictionaries([pa.field("", type_)]):
        return column
    if pa.types.is_dictionary(type_):
        return visit(path, column)
    if isinstance(column, pa.ExtensionArray):
        return type_.wrap_array(_visit(column.storage, path, visit))
    if pa.types.is_struct(type_) or pa.types.is_union(type_):
        children = [_visit(column.field(at), (*path, field.name), visit) for at, field in enumerate(type_)]
    elif pa.types.is_run_end_encoded(type_):
        children = [column.run_ends, _visit(column.values, path, visit)]
    else:
        children = [_visit(column.values, path, visit)]
    return pa.Array.from_buffers(type_, len(column), column.buffers()[: type_.num_buffers], children=children)
