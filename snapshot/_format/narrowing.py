"""Integers stored in a narrower type than they were written in. `restore` is the exact inverse."""

import functools
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from snapshot._format import kinds

NARROWED = b"snapshot:narrowed"  # on a schema, of which some field has the next mark
WRITTEN = b"snapshot:written"  # on integers: the type that they were written in

_NARROW_TYPES = [
    (pa.from_numpy_dtype(dtype), np.iinfo(dtype).min, np.iinfo(dtype).max)
    for dtype in ("u1", "i1", "u2", "i2", "u4", "i4")
]
_LEAST_SAVING = 1 << 10
_MOST_OVERFLOWS = 4
_MANY_COLUMNS = 32

Leaf: TypeAlias = tuple[int, ...]  # a column's number, and then that of each child on the way to its integers


class Narrowing:
    """The types of one chunk. Every block has them, so a batch that they do not hold must start another."""

    def __init__(self, written: pa.Schema, types: dict[Leaf, pa.DataType]) -> None:
        self._types, self._columns = types, sorted({leaf[0] for leaf in types})
        self.schema = written
        if types:
            fields = list(written)
            for number in self._columns:
                fields[number] = self._field(fields[number], (number,))
            self.schema = pa.schema(fields, metadata={**(written.metadata or {}), NARROWED: b"1"})

    @staticmethod
    def of(stored: pa.Schema) -> "Narrowing":
        """The one that gave a chunk this schema."""
        types = dict(found for number, field in enumerate(stored) for found in _narrowed(field, (number,)))
        return Narrowing(written_schema(stored), types)

    def _field(self, field: pa.Field, leaf: Leaf) -> pa.Field:
        if leaf in self._types:
            return kinds.with_mark(field.with_type(self._types[leaf]), WRITTEN, str(field.type).encode())
        return _with_children(field, [self._field(child, (*leaf, n)) for n, child in enumerate(_children(field.type))])

    def overflowing(self, batch: pa.RecordBatch) -> dict[Leaf, tuple[int, int]]:
        """The range of each leaf that does not fit."""
        found = {}
        for number in self._columns:
            for leaf, integers in _integers(batch.column(number), (number,)):
                if leaf in self._types and not _holds(self._types[leaf], *(extremes := _extremes(integers))):
                    found[leaf] = extremes
        return found

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """No leaf may overflow."""
        return _batch_as(batch, self.schema, self._columns) if self._types else batch


class Narrower:
    """Chooses the types of a stream's chunks from their first rows, and from the overflows that cut earlier ones."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, Leaf], tuple[int, int]] = {}
        self._overflows = 0

    def choose(self, batches: list[pa.RecordBatch], size: int) -> Narrowing:
        """`size` is their bytes."""
        schema, arrays = batches[0].schema, dict[Leaf, list[pa.Array]]()
        for batch in batches:
            for number, column in enumerate(batch.columns):
                for leaf, integers in _integers(column, (number,)):
                    arrays.setdefault(leaf, []).append(integers)
        types, savings = {}, {}
        for leaf, pieces in arrays.items():
            count, width = sum(map(len, pieces)), pieces[0].type.byte_width
            if count * (width - 1) >= _LEAST_SAVING:
                lows, highs = zip(self._seen.get((schema[leaf[0]].name, leaf[1:]), (0, 0)), *map(_extremes, pieces))  # noqa: B905
                if (type_ := narrowest(min(lows), max(highs))) and type_.byte_width < width:
                    types[leaf], savings[leaf] = type_, count * (width - type_.byte_width)
        # An id beside tokens saves nothing worth a cut chunk, or a cast in every read.
        rest = size - sum(savings.values())
        worthwhile = size / 8 if self._overflows >= _MOST_OVERFLOWS else rest / (4 * max(len(schema), 1))
        least = max(worthwhile, _LEAST_SAVING)
        return Narrowing(schema, {leaf: type_ for leaf, type_ in types.items() if savings[leaf] >= least})

    def fits(self, narrowing: Narrowing, batch: pa.RecordBatch) -> bool:
        overflowing = narrowing.overflowing(batch)
        for leaf, (low, high) in overflowing.items():
            key = narrowing.schema[leaf[0]].name, leaf[1:]
            lowest, highest = self._seen.get(key, (0, 0))
            self._seen[key] = min(low, lowest), max(high, highest)
        self._overflows += bool(overflowing)
        return not overflowing


def narrowest(low: int, high: int) -> pa.DataType | None:
    return next((type_ for type_, least, most in _NARROW_TYPES if least <= low and high <= most), None)


def _holds(type_: pa.DataType, low: int, high: int) -> bool:
    return any(each == type_ and least <= low and high <= most for each, least, most in _NARROW_TYPES)


def _extremes(integers: pa.Array) -> tuple[int, int]:
    low, high = kinds.extremes(integers)
    return min(low, 0), max(high, 0)


def restore(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with the types that it was written in."""
    if not kinds.has(batch.schema, NARROWED):
        return batch
    return _batch_as(batch, *_written(batch.schema.serialize().to_pybytes()))


def written_schema(schema: pa.Schema) -> pa.Schema:
    return _written(schema.serialize().to_pybytes())[0] if kinds.has(schema, NARROWED) else schema


@functools.lru_cache(maxsize=64)
def _written(serialized: bytes) -> tuple[pa.Schema, list[int]]:
    """The schema, and the columns that differ. Serializing a schema is much quicker than hashing it."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    fields = list(map(_written_field, schema))
    metadata = {key: value for key, value in schema.metadata.items() if key != NARROWED}
    changed = [number for number, field in enumerate(schema) if field.type != fields[number].type]
    return pa.schema(fields, metadata=metadata or None), changed


def _written_field(field: pa.Field) -> pa.Field:
    if kinds.has(field, WRITTEN):
        return kinds.without(field, WRITTEN).with_type(pa.type_for_alias(field.metadata[WRITTEN].decode()))
    return _with_children(field, list(map(_written_field, _children(field.type))))


def _narrowed(field: pa.Field, leaf: Leaf) -> Iterator[tuple[Leaf, pa.DataType]]:
    if kinds.has(field, WRITTEN):
        yield leaf, field.type
    for number, child in enumerate(_children(field.type)):
        yield from _narrowed(child, (*leaf, number))


def _children(type_: pa.DataType) -> list[pa.Field]:
    """Those that narrowing reaches. Maps, unions, dictionaries and extension types stay as they are."""
    if isinstance(type_, pa.StructType):
        return list(type_)
    return [type_.value_field] if type(type_) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType) else []


def _with_children(field: pa.Field, children: list[pa.Field]) -> pa.Field:
    if not children:
        return field
    type_ = field.type
    return field.with_type(pa.struct(children) if pa.types.is_struct(type_) else kinds.list_like(type_, children[0]))


def _items(lists: pa.Array) -> pa.Array:
    """Unlike `flatten`, this keeps what lies under a null, so that offsets still apply."""
    if isinstance(lists, pa.FixedSizeListArray):
        size = lists.type.list_size
        return lists.values.slice(lists.offset * size, len(lists) * size)
    first, last = kinds.as_numpy(lists.offsets)[[0, -1]].tolist() if len(lists) else (0, 0)
    return lists.values.slice(first, last - first)


def _integers(array: pa.Array, leaf: Leaf) -> Iterator[tuple[Leaf, pa.Array]]:
    if isinstance(array, pa.lib.IntegerArray):
        yield leaf, array
    elif isinstance(array, pa.StructArray):
        for number in range(array.type.num_fields):
            yield from _integers(array.field(number), (*leaf, number))
    elif not isinstance(array, pa.lib.NumericArray) and _children(array.type):
        yield from _integers(_items(array), (*leaf, 0))


def _batch_as(batch: pa.RecordBatch, schema: pa.Schema, changed: list[int]) -> pa.RecordBatch:
    if not changed:
        return batch.replace_schema_metadata(schema.metadata)
    columns, rows = batch.columns, batch.num_rows
    types = {number: schema.field(number).type for number in changed}
    alike: dict[tuple[int, int], list[int]] = {}
    for number in changed:
        if len(changed) >= _MANY_COLUMNS and isinstance(column := columns[number], pa.lib.IntegerArray):
            alike.setdefault((column.type.id, types[number].id), []).append(number)
        else:
            columns[number] = _array_as(columns[number], types[number])
    for numbers in alike.values():  # end to end, they cost one call
        joined = _array_as(pa.concat_arrays([columns[number] for number in numbers]), types[numbers[0]])
        for place, number in enumerate(numbers):
            columns[number] = joined.slice(place * rows, rows)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _array_as(array: pa.Array, type_: pa.DataType) -> pa.Array:
    """Arrow's `cast` costs several times as much for each call, and refuses some nulls that lie under nulls."""
    if array.type == type_:
        return array
    if not len(array):
        return pa.nulls(0, type_)
    valid = array.is_valid().buffers()[1] if array.null_count else None
    if isinstance(array, pa.lib.IntegerArray):
        values = kinds.pooled(len(array), kinds.dtype_of(type_))
        values[:] = kinds.as_numpy(array)
        return pa.Array.from_buffers(type_, len(array), [valid, pa.py_buffer(values)])
    if isinstance(array, pa.StructArray):
        children = [_array_as(array.field(number), field.type) for number, field in enumerate(type_)]
        return pa.Array.from_buffers(type_, len(array), [valid], children=children)
    buffers = [valid]
    if not isinstance(array, pa.FixedSizeListArray):
        offsets = kinds.as_numpy(array.offsets)
        buffers.append(pa.py_buffer(offsets - offsets[0]))
    return pa.Array.from_buffers(type_, len(array), buffers, children=[_array_as(_items(array), type_.value_type)])
