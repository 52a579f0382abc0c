"""Notes on what columns hide: which floats were given as ints, and which nulls of a sparse struct as None.

A later row may turn a field into JSON, whose values come back as they were given, and by then the earlier chunks are
written. So a chunk that hides either has one more column than its version, which only that conversion reads.
"""

import json
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.facts import GIVEN_INT, GIVEN_NONE, Fact
from snapshot._format.kinds import FieldPath
from snapshot._format.tuples import tuple_builder

Flags: TypeAlias = np.ndarray[Any, Any]
# For GIVEN_INT a flag for each float, and for GIVEN_NONE one for each dict that the key belongs to. Nulls have none.
Notes: TypeAlias = dict[Fact, Flags]

COLUMN = "snapshot:given"


def index_in(schema: pa.Schema) -> int | None:
    """Of the column of notes."""
    index: int = schema.get_field_index(COLUMN)
    return index if index >= 0 and kinds.kind_of(schema.field(index)) == kinds.GIVEN else None


def numbers_of(schema: pa.Schema, columns: Iterable[str]) -> list[int]:
    """Of those columns that a chunk has, and of its notes if they say anything of them."""
    numbers = [number for number in map(schema.get_field_index, columns) if number >= 0]
    if (notes := index_in(schema)) is not None:
        noted = {json.loads(name)[0][0] for name in schema.field(notes).type.names}
        numbers += [notes] * any(schema.field(number).name in noted for number in numbers)
    return numbers


def detach(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.Array | None]:
    """The rows, and their column of notes."""
    index = index_in(batch.schema)
    return (batch, None) if index is None else (batch.remove_column(index), batch.column(index))


def attach(batch: pa.RecordBatch, notes: Notes, also: Iterable[Fact] = ()) -> pa.RecordBatch:
    """The facts in `also` get a place even if no flag is set, so that the batches of a chunk have one schema."""
    facts = sorted({*notes, *(fact for fact in also if fact[1] in (GIVEN_INT, GIVEN_NONE))})
    columns = {}
    for fact in facts:
        if (rows := _rows_of_flags(batch, fact)) is not None:
            flags = notes[fact].astype(np.uint8) if fact in notes else np.zeros(len(rows), np.uint8)
            columns[json.dumps(fact)] = _by_row(flags, rows, batch.num_rows, kinds.ITEM in fact[0])
    if not columns:
        return batch
    column = pa.StructArray.from_arrays(list(columns.values()), list(columns))
    return batch.append_column(kinds.marked(COLUMN, column.type, kinds.GIVEN), column)


def read(batch: pa.RecordBatch, column: pa.Array | None) -> Notes:
    """The inverse of `attach`, for what `detach` gives."""
    notes: Notes = {}
    for name, child in zip(column.type.names, column.flatten(), strict=True) if column is not None else ():
        path, what = json.loads(name)
        fact = tuple(path), what
        if (rows := _rows_of_flags(batch, fact)) is None:  # its column was not picked
            continue
        data = np.frombuffer(child.buffers()[-1] or b"", bool)
        if pa.types.is_binary(child.type):
            start = np.frombuffer(child.buffers()[1], np.int32)[child.offset] if len(child) else 0
            notes[fact] = data[start : start + len(rows)]
        else:
            notes[fact] = data[child.offset + rows]
    return notes


def _by_row(flags: Flags, rows: Flags, count: int, in_list: bool) -> pa.Array:
    if in_list:
        offsets = kinds.offsets_of(np.bincount(rows, minlength=count))
        return pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(flags)])
    spread = np.zeros(count, np.uint8)
    spread[rows] = flags
    return pa.Array.from_buffers(pa.binary(1), count, [None, pa.py_buffer(spread)])


def _rows_of_flags(batch: pa.RecordBatch, fact: Fact) -> Flags | None:
    """The row that each flag belongs to, or None if the batch has no such field."""
    path, what = fact
    column, field, rows = kinds.root_array(batch), kinds.root_field(batch.schema), np.arange(batch.num_rows)
    for key in path if what == GIVEN_INT else path[:-1]:
        if kinds.is_record(field) and (index := field.type.get_field_index(key)) >= 0:
            column, field = column.flatten()[index] if column.null_count else column.field(index), field.type[index]
        elif kinds.is_list(field.type) and key == kinds.ITEM and not kinds.kind_of(field):
            rows = np.repeat(rows, kinds.list_lengths(column))
            column, field = kinds.list_items(column), field.type.value_field
        else:
            return None
    if not (pa.types.is_floating(field.type) if what == GIVEN_INT else kinds.is_sparse(field)):
        return None
    return rows[kinds.as_numpy(column.is_valid())] if column.null_count else rows


def restored(values: list[Any], field: pa.Field, path: FieldPath, notes: Notes) -> list[Any]:
    """The decoded values of a field as they were given. Dicts are changed in place."""
    if kinds.kind_of(field) not in (None, kinds.TUPLE):
        return values
    if pa.types.is_floating(field.type) and (path, GIVEN_INT) in notes:
        flags = iter(notes[path, GIVEN_INT].tolist())
        return [int(value) if value is not None and next(flags) else value for value in values]
    present = [value for value in values if value is not None]
    if kinds.is_list(field.type):
        inner = [item for value in present for item in value]
        items = iter(restored(inner, field.type.value_field, (*path, kinds.ITEM), notes))
        return [value and [next(items) for _ in value] for value in values]
    if kinds.kind_of(field) == kinds.TUPLE and present:
        members = zip(field.type, map(list, zip(*present, strict=True)), strict=True)
        rows = zip(*[restored(member, child, (*path, child.name), notes) for child, member in members], strict=True)
        build = tuple_builder(field)
        return [value and build(next(rows)) for value in values]
    for child in field.type if kinds.is_record(field) else ():
        key, inner_path = child.name, (*path, child.name)
        holders = [value for value in present if key in value]
        for holder, item in zip(holders, restored([h[key] for h in holders], child, inner_path, notes), strict=True):
            holder[key] = item
        if kinds.is_sparse(field):
            kept = (
                notes[inner_path, GIVEN_NONE].tolist() if (inner_path, GIVEN_NONE) in notes else [False] * len(present)
            )
            for holder, is_given in zip(present, kept, strict=True):
                if holder[key] is None and not is_given:
                    del holder[key]
    return values
