"""The marks that tell apart values which Arrow stores alike, and the view of a whole row as one field."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

KIND = b"snapshot:kind"
TUPLE, ARRAY, JSON, IMAGE, VALUE = b"tuple", b"array", b"json", b"image", b"value"
MIXED, PATH, GIVEN = b"mixed", b"path", b"given"
SERIALIZED = (JSON, MIXED)  # each value is kept whole, whatever its type

SPARSE = b"snapshot:sparse"  # on a struct: some row lacked one of its keys
ABSENT = b"snapshot:absent"  # on a key: null means that the row lacked it
INTS = b"snapshot:ints"  # on floats: the whole ones were ints
NUMPY = b"snapshot:numpy"  # on numbers: they were NumPy's scalars
ESCAPED = b"snapshot:escaped"  # on text: see `surrogates`
NAME = b"snapshot:name"  # on each member of a named tuple
AS_LIST = b"snapshot:list"  # on a tuple: it was a list, such as [array, label]
ROOT = "value"

MAX_DEPTH = 50  # Arrow's readers stop at 64 levels
MAX_KEYS = 16_384
_MAP_KEYS_IN_A_ROW, _MAP_KEYS_NESTED = 1024, 256

_DTYPES = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}

FieldPath = tuple[str, ...]
ITEM = "[]"

_FEW_COLUMNS = 32
_FEW_VALUES = 4096  # below this, `min` and `max` take longer to start than to run


def kind_of(field: pa.Field | pa.Schema) -> bytes | None:
    metadata = field.metadata
    return metadata.get(KIND) if metadata else None


def has(field: pa.Field | pa.Schema, mark: bytes) -> bool:
    return mark in (field.metadata or ())


def with_mark(field: pa.Field, mark: bytes, value: bytes = b"1") -> pa.Field:
    return field.with_metadata({**(field.metadata or {}), mark: value})


def without(field: pa.Field, mark: bytes) -> pa.Field:
    if not has(field, mark):
        return field
    rest = {key: value for key, value in field.metadata.items() if key != mark}
    return field.with_metadata(rest) if rest else field.remove_metadata()


def is_sparse(field: pa.Field) -> bool:
    return has(field, SPARSE)


def is_exact(field: pa.Field) -> bool:
    """Whether it has a mark that only exact rows get."""
    return not {ABSENT, INTS, NUMPY}.isdisjoint(field.metadata or ()) or kind_of(field) == PATH


def needs_decoding(field: pa.Field) -> bool:
    """Whether Arrow alone would give other values than a row has."""
    if kind_of(field) or has(field, ESCAPED) or has(field, INTS):
        return True
    children = [field.type.field(index) for index in range(field.type.num_fields)]
    return any(has(child, ABSENT) or needs_decoding(child) for child in children)


def tuple_names(members: Iterable[pa.Field]) -> tuple[str, ...] | None:
    names = [(member.metadata or {}).get(NAME) for member in members]
    return tuple(name.decode() for name in names if name) if names and all(names) else None


def with_tuple_names(members: list[pa.Field], names: tuple[str, ...] | None) -> list[pa.Field]:
    return [with_mark(m, NAME, name.encode()) for m, name in zip(members, names, strict=True)] if names else members


def walk(field: pa.Field, path: FieldPath = ()) -> Iterator[tuple[FieldPath, pa.Field]]:
    """The field, and those of the dicts, tuples and lists within it."""
    yield path, field
    if is_record(field):
        for child in field.type:
            yield from walk(child, (*path, child.name))
    elif is_list(field.type) and kind_of(field) is None:
        yield from walk(field.type.value_field, (*path, ITEM))


def marked(name: str, type_: pa.DataType, kind: bytes) -> pa.Field:
    return pa.field(name, type_, metadata={KIND: kind})


def is_list(type_: pa.DataType) -> bool:
    """True for every Arrow list type but maps."""
    types = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(type_, types) and not pa.types.is_map(type_)


def list_like(type_: pa.DataType, item: pa.Field) -> pa.DataType:
    """The list type with another item."""
    if item.equals(type_.value_field, check_metadata=True):
        return type_
    return pa.large_list(item) if pa.types.is_large_list(type_) else pa.list_(item, getattr(type_, "list_size", -1))


def is_text(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def is_record(field: pa.Field) -> bool:
    """True for dicts and tuples."""
    return pa.types.is_struct(field.type) and kind_of(field) in (None, TUPLE)


def is_used_as_map(keys: int, path: FieldPath) -> bool:
    """Whether dicts that differ in their keys have too many of them to be columns."""
    return keys > (_MAP_KEYS_NESTED if path else _MAP_KEYS_IN_A_ROW)


def field_name(path: FieldPath) -> str:
    return f"field {'.'.join(path).replace('.' + ITEM, ITEM)!r}" if path else "the row itself"


def root_field(schema: pa.Schema) -> pa.Field:
    """The row as one field: a struct of its columns, or the only column of bare values."""
    if kind_of(schema) == VALUE:
        return schema.field(0).with_name(ROOT)
    return pa.field(ROOT, pa.struct(list(schema)), metadata=schema.metadata)


def root_array(batch: pa.RecordBatch) -> pa.Array:
    if kind_of(batch.schema) == VALUE:
        return batch.column(0)
    return batch.to_struct_array() if batch.num_columns else empty_structs(batch.num_rows)


def schema_of(root: pa.Field, has_nulls: bool) -> pa.Schema:
    """The inverse of `root_field`. Columns cannot say that a whole row is None, so such rows stay one value."""
    if is_record(root) and not has_nulls:
        return pa.schema(list(root.type), metadata=root.metadata)
    return pa.schema([root.with_name(ROOT)], metadata={KIND: VALUE})


def batch_of(root: pa.Array, schema: pa.Schema) -> pa.RecordBatch:
    if kind_of(schema) == VALUE:
        return pa.RecordBatch.from_arrays([root], schema=schema)
    if not len(schema):
        return pa.RecordBatch.from_struct_array(root).replace_schema_metadata(schema.metadata)
    return pa.RecordBatch.from_arrays(root.flatten(), schema=schema)


def null_mask(array: pa.Array) -> pa.Array | None:
    return array.is_null() if array.null_count else None


def empty_structs(count: int, mask: pa.Array | None = None) -> pa.Array:
    valid = None if mask is None else numbers(~as_numpy(mask)).buffers()[1]
    return pa.Array.from_buffers(pa.struct([]), count, [valid], children=[])


def structs(children: list[pa.Array], fields: list[pa.Field], count: int, mask: pa.Array | None) -> pa.Array:
    return pa.StructArray.from_arrays(children, fields=fields, mask=mask) if fields else empty_structs(count, mask)


def numbers(values: np.ndarray[Any, Any]) -> pa.Array:
    """A contiguous 1-D array as Arrow, without a copy."""
    if values.dtype == bool:
        return pa.Array.from_buffers(
            pa.bool_(), len(values), [None, pa.py_buffer(np.packbits(values, bitorder="little"))]
        )
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def pooled(count: int, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """As `np.empty`, from Arrow's pool. Its pages are mapped already, and NumPy's would cost a fault each."""
    return np.frombuffer(pa.allocate_buffer(count * dtype.itemsize), dtype)


def dtype_of(type_: pa.DataType) -> np.dtype[Any]:
    """Of integers or floats."""
    return _DTYPES[type_.id]


def as_numpy(column: pa.Array) -> np.ndarray[Any, Any]:
    """Numbers or bools without nulls. Arrow's own `to_numpy` imports pandas, which delays the first row by 0.4 s."""
    start, stop, data = column.offset, column.offset + len(column), column.buffers()[1] or b""
    if isinstance(column, pa.BooleanArray):
        bits = np.unpackbits(np.frombuffer(data, np.uint8)[start // 8 : (stop + 7) // 8], bitorder="little")
        return bits[start % 8 :][: len(column)].view(bool)
    return np.frombuffer(data, _DTYPES[column.type.id], stop if stop > start else 0)[start:]


def extremes(integers: pa.Array) -> tuple[int, int]:
    """Zeros if there is no value."""
    values = as_numpy(integers.drop_null() if integers.null_count else integers)
    if len(values) > _FEW_VALUES:
        return int(values.min()), int(values.max())
    return (values.item(values.argmin()), values.item(values.argmax())) if len(values) else (0, 0)


def offsets_of(lengths: Any, large: bool = False) -> np.ndarray[Any, Any]:
    offsets = np.zeros(len(lengths) + 1, np.int64 if large else np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def lists(lengths: Any, values: pa.Array, type_: pa.DataType, mask: pa.Array | None = None) -> pa.Array:
    """Lists of the given lengths over `values`; `type_` is a list or a large list."""
    large = pa.types.is_large_list(type_)
    offsets = offsets_of(lengths, large)
    return (pa.LargeListArray if large else pa.ListArray).from_arrays(numbers(offsets), values, type_, mask=mask)


def list_items(array: pa.Array) -> pa.Array:
    if type(array) in (pa.ListArray, pa.LargeListArray) and len(array) and not array.null_count:
        offsets = as_numpy(array.offsets)  # `flatten` takes several times as long, and imports Arrow's kernels
        return array.values[offsets.item(0) : offsets.item(-1)]
    try:
        return array.flatten()
    except pa.ArrowNotImplementedError:  # it cannot make an empty array of an extension type, such as UUID
        if list_lengths(array).any():
            raise
        return pa.nulls(0, array.type.value_type)


def list_lengths(array: pa.Array) -> np.ndarray[Any, Any]:
    """How many values each list gives to `flatten()`."""
    if isinstance(array, pa.ListArray | pa.LargeListArray) and not array.null_count:
        offsets = as_numpy(array.offsets)
        return np.asarray(offsets[1:] - offsets[:-1])
    lengths = np.zeros(len(array), np.int64)
    lengths[as_numpy(array.is_valid())] = as_numpy(array.value_lengths().drop_null())
    return lengths


def lengths_of(values: list[Any]) -> np.ndarray[Any, Any]:
    return np.fromiter(map(len, values), np.int64, len(values))


def strings(values: list[Any], type_: pa.DataType, lengths: np.ndarray[Any, Any] | None = None) -> pa.Array:
    """Built from buffers, which is quicker than `pa.array`, and does not import pandas as that does."""
    is_text = bool(values) and type(values[0]) is str
    text = "".join(values) if is_text else None
    if text is not None and text.isascii():
        data = text.encode()
    else:
        values, lengths = (list(map(str.encode, values)), None) if is_text else (values, lengths)
        data = b"".join(values)
    if len(data) >= 2**31:
        raise OverflowError("it takes more than 2 GiB")
    offsets = offsets_of(lengths_of(values) if lengths is None else lengths)
    return pa.Array.from_buffers(type_, len(values), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def size_of(batch: pa.RecordBatch) -> int:
    """About how many bytes its own rows take. `nbytes` counts all that a slice of views or of a dictionary shares."""
    if batch.num_columns > _FEW_COLUMNS:  # an object for each column costs more than one for its type
        with contextlib.suppress(KeyError):
            return int(len(batch) * sum([_DTYPES[type_.id].itemsize for type_ in batch.schema.types]))
    return sum(map(column_size, batch.columns))


def column_size(column: pa.Array) -> int:
    if isinstance(column, pa.lib.NumericArray):  # `nbytes` takes many times as long, which wide tables feel
        return int(len(column) * column.type.byte_width)
    if isinstance(column, pa.DictionaryArray):
        share = min(len(column) / max(len(column.dictionary), 1), 1)
        return int(column.indices.nbytes + share * column_size(column.dictionary))
    if isinstance(column, pa.StringViewArray | pa.BinaryViewArray):
        lengths = np.frombuffer(column.buffers()[1] or b"", np.int32)[4 * column.offset :: 4][: len(column)]
        return int(16 * len(column) + lengths.clip(0).sum())
    try:
        return int(column.nbytes)
    except pa.ArrowException:  # older releases cannot measure views within other types
        return int(column.get_total_buffer_size())
