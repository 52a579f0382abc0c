"""Rows in the types of Hugging Face's `datasets`, with their features. That library is not needed."""

import functools
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format import exported, kinds, serialized
from snapshot._format.conform import with_nulls
from snapshot._format.decode import decode_column
from snapshot._format.json_values import as_builtins
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType
from snapshot._integrations.export.survey import Survey
from snapshot._integrations.look.media import is_bytes, is_file
from snapshot._read.fetch.projection import column_of, fields_of
from snapshot.errors import SchemaError

_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_DTYPES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}
_DTYPES["date64[ms]"] = "date64"
_IS_VALUE = re.compile(
    r"null|bool|u?int\d+|(half)?float|double|(large_)?(string|binary)|(date|time|duration|decimal(128|256)).*"
)
_ARRAY_RANKS = range(2, 6)  # Array2D to Array5D


class _Converted(NamedTuple):
    field: pa.Field
    feature: dict[str, Any]
    convert: Callable[[pa.Array], pa.Array]


class HubFormat:
    def __init__(self, survey: Survey) -> None:
        self._survey, stored = survey, survey.row_type.schema
        self._is_one_value = kinds.kind_of(stored) == kinds.VALUE  # rows of which some are None too
        fields = {kinds.ROOT: stored.field(0)} if self._is_one_value else fields_of(stored)
        is_row = self._is_one_value and kinds.is_record(stored.field(0))
        self._columns = {name: self._plan(field, () if is_row else (name,)) for name, field in fields.items()}
        features = {name: each.feature for name, each in self._columns.items()}
        marks = {key: value for key, value in (stored.metadata or {}).items() if key.startswith(b"snapshot:")}
        metadata = marks | {b"huggingface": json.dumps({"info": {"features": features}})}
        self.schema = pa.schema([each.field for each in self._columns.values()], metadata)

    def batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._columns:
            raise SchemaError("These rows have no columns, which only JSON Lines can express.")
        columns = batch.columns if self._is_one_value else [column_of(batch, name)[0] for name in self._columns]
        converted = [each.convert(column) for each, column in zip(self._columns.values(), columns, strict=True)]
        return pa.RecordBatch.from_arrays(converted, schema=self.schema)

    def _plan(self, field: pa.Field, path: FieldPath) -> _Converted:
        field, type_ = field.with_nullable(True), field.type
        if (tensor := TensorType.of(field)) and (converted := self._arrays(field, tensor, path)):
            return converted
        if kinds.kind_of(field) == kinds.IMAGE:
            return _files(field, "Image")
        if media := self._survey.media.get((*path, "bytes") if is_file(field) else path):
            return _files(field, media.kind.title())
        if _needs_json(field, path):
            return _json(field)
        if pa.types.is_struct(type_):
            return self._records(field, path)
        if kinds.is_list(type_):
            return self._lists(field, path)
        if pa.types.is_map(type_):
            return self._maps(field, path)
        if isinstance(type_, pa.UuidType):
            return _cast(field, pa.string(), _value(pa.string()))._replace(convert=_uuids_as_text)
        if pa.types.is_dictionary(type_):
            inner = self._plan(field.with_type(type_.value_type), path)
            return inner._replace(convert=lambda column: inner.convert(column.dictionary_decode()))
        names = self._survey.classes.get(".".join(key for key in path if key != kinds.ITEM))
        if names and pa.types.is_integer(type_):
            return _cast(field, pa.int64(), {"names": list(map(str, names)), "_type": "ClassLabel"})
        if is_bytes(field) or pa.types.is_fixed_size_binary(type_):
            type_ = type_ if type_ == pa.binary() else pa.large_binary()
        type_ = pa.large_string() if type_ == pa.string_view() else type_
        return _cast(field, type_, _value(type_)) if _IS_VALUE.fullmatch(str(type_)) else _json(field)

    def _records(self, field: pa.Field, path: FieldPath) -> _Converted:
        children = [self._plan(child, (*path, child.name)) for child in field.type]
        fields = [child.field for child in children]

        def convert(column: pa.Array) -> pa.Array:
            arrays = [child.convert(array) for child, array in zip(children, column.flatten(), strict=True)]
            return kinds.structs(arrays, fields, len(column), kinds.null_mask(column))

        features = {child.field.name: child.feature for child in children}
        return _Converted(field.with_type(pa.struct(fields)), features, convert)

    def _lists(self, field: pa.Field, path: FieldPath) -> _Converted:
        item = self._plan(field.type.value_field, (*path, kinds.ITEM))
        type_ = pa.list_(item.field)

        def convert(column: pa.Array) -> pa.Array:
            items = item.convert(kinds.list_items(column))
            return kinds.lists(kinds.list_lengths(column), items, type_, kinds.null_mask(column))

        return _Converted(field.with_type(type_), {"feature": item.feature, "_type": "List"}, convert)

    def _maps(self, field: pa.Field, path: FieldPath) -> _Converted:
        pairs = pa.list_(pa.struct({"key": field.type.key_type, "value": field.type.item_type}))
        inner = self._lists(pa.field(field.name, pairs), path)
        return _Converted(
            exported.marked(inner.field, field), inner.feature, lambda maps: inner.convert(maps.cast(pairs))
        )

    def _has_nulls(self, path: FieldPath) -> bool:
        row_type = self._survey.row_type
        return row_type.has_nulls(path if kinds.is_record(kinds.root_field(row_type.schema)) else path[1:])

    def _arrays(self, field: pa.Field, tensor: TensorType, path: FieldPath) -> _Converted | None:
        """Lists with a level for each axis. None where the rows differ in their number of axes."""
        rank = len(tensor.shape) if tensor.shape is not None else 1 if tensor.flat else self._survey.ranks.get(path)
        if rank is None:
            return None
        element = pa.from_numpy_dtype(exported.plain_dtype(tensor.dtype))
        is_complex = tensor.dtype.kind == "c"
        type_, feature, metadata = element, _value(element), {}
        for _ in range(rank + is_complex):
            type_, feature = pa.list_(type_), {"feature": feature, "_type": "List"}
        is_numeric = tensor.dtype.kind not in "mMc" and not self._has_nulls(path)  # it would give NaNs for None
        if tensor.shape and rank in _ARRAY_RANKS and all(tensor.shape) and is_numeric:
            feature = {"shape": tensor.shape, "dtype": _value(element)["dtype"], "_type": f"Array{rank}D"}
            metadata = {
                "ARROW:extension:name": f"datasets.features.features.Array{rank}DExtensionType",
                "ARROW:extension:metadata": json.dumps([tensor.shape, feature["dtype"]]),
            }
        original = TensorType(tensor.dtype, tensor.shape, tensor.flat, tensor.scalar).field(field.name)
        converted = exported.marked(pa.field(field.name, type_, metadata=metadata), _as_absent(original, field))
        return _Converted(converted, feature, functools.partial(_nested_lists, tensor, rank, type_, path))


def _value(type_: pa.DataType) -> dict[str, Any]:
    return {"dtype": _DTYPES.get(str(type_), str(type_)), "_type": "Value"}


def _cast(field: pa.Field, type_: pa.DataType, feature: dict[str, Any]) -> _Converted:
    converted = field if field.type == type_ else exported.marked(pa.field(field.name, type_), field)
    return _Converted(converted, feature, lambda column: column.cast(type_))


def _uuids_as_text(column: pa.Array) -> pa.Array:
    return pa.array([value and str(value) for value in column.to_pylist()], pa.string())


def _as_absent(field: pa.Field, like: pa.Field) -> pa.Field:
    return kinds.with_mark(field, kinds.ABSENT) if kinds.has(like, kinds.ABSENT) else field


def _files(field: pa.Field, feature: str) -> _Converted:
    def convert(column: pa.Array) -> pa.Array:
        if pa.types.is_struct(column.type):
            parts = dict(zip(column.type.names, column.flatten(), strict=True))
        else:
            parts = {"bytes": column, "path": pa.nulls(len(column))}
        children = [parts[child.name].cast(child.type) for child in _FILE]
        return kinds.structs(children, list(_FILE), len(column), kinds.null_mask(column))

    return _Converted(exported.marked(pa.field(field.name, _FILE), field), {"_type": feature}, convert)


def _needs_json(field: pa.Field, path: FieldPath) -> bool:
    """Whether a typed column would change its values: give a dict keys that it lacked, or make floats of ints."""
    if kinds.kind_of(field) in kinds.SERIALIZED or (kinds.has(field, kinds.INTS) and len(path) > 1):
        return True
    if not kinds.is_record(field):
        return False
    keys_vary = any(kinds.has(child, kinds.ABSENT) for child in field.type)
    return not field.type.num_fields or (keys_vary and all(_is_json(inner) for _, inner in kinds.walk(field)))


def _is_json(field: pa.Field) -> bool:
    types = (pa.types.is_struct, kinds.is_list, kinds.is_text, pa.types.is_integer, pa.types.is_floating)
    is_plain = any(is_one(field.type) for is_one in types) or field.type in (pa.bool_(), pa.null())
    return is_plain and kinds.kind_of(field) in (None, kinds.JSON)


def _json(field: pa.Field) -> _Converted:
    def convert(column: pa.Array) -> pa.Array:
        if isinstance(column, pa.JsonArray):
            column = column.storage
        elif kinds.kind_of(field) != kinds.JSON:
            present = kinds.as_numpy(column.is_valid())
            values = [value for value, is_there in zip(decode_column(column, field), present, strict=True) if is_there]
            texts = serialized.column(as_builtins(values), kinds.JSON) if values else pa.nulls(0, pa.string())
            column = with_nulls(texts, present)
        return pa.ExtensionArray.from_storage(pa.json_(), column.cast(pa.string()))

    as_json = _as_absent(kinds.marked(field.name, pa.string(), kinds.JSON), field)
    original = field if isinstance(field.type, pa.JsonType) else as_json
    return _Converted(exported.marked(pa.field(field.name, pa.json_()), original), {"_type": "Json"}, convert)


def _nested_lists(tensor: TensorType, rank: int, type_: pa.DataType, path: FieldPath, column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(column), type_)
    arrays = tensor.stacked(column.drop_null()) if tensor.shape is not None else tensor.arrays(column.drop_null())
    if tensor.shape is not None:
        values, shapes = np.ravel(arrays), np.tile(np.array(tensor.shape, np.int64), (len(arrays), 1))
    elif odd := next((array.shape or "()" for array in arrays if array.ndim != rank), None):
        raise SchemaError(
            f"The {kinds.field_name(path)} has arrays of {rank} axes and one of shape {odd}, and no one feature holds "
            "both. Give them one number of axes, or export as 'webdataset' or 'jsonl'."
        )
    else:
        values, shapes = np.concatenate(arrays, axis=None), np.array([array.shape for array in arrays], np.int64)
    plain = exported.plain_dtype(tensor.dtype)
    if tensor.dtype.kind == "c":
        values, shapes = values.view(plain), np.column_stack([shapes, np.full(len(shapes), 2)])
    values = values.astype(plain, copy=False)
    lists = pa.array(values) if plain.kind in "mM" else kinds.numbers(np.ascontiguousarray(values))
    for axis in reversed(range(shapes.shape[1])):
        lists = kinds.lists(np.repeat(shapes[:, axis], shapes[:, :axis].prod(1)), lists, pa.list_(lists.type))
    return with_nulls(lists, kinds.as_numpy(column.is_valid()))
