"""Columns of other libraries' types, whose storage is not their value, as columns of ours."""

import functools
import json
import math
import pickletools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._arguments import import_extra
from snapshot._format import exported, kinds
from snapshot._format.conflict import Conflict
from snapshot._format.conform import with_nulls
from snapshot._format.declared import checked_json
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType
from snapshot._notices import warn
from snapshot.errors import InputError

_NAME, _DETAILS = b"ARROW:extension:name", b"ARROW:extension:metadata"
_RAY_FIXED = ("ray.data.arrow_tensor", "ray.data.arrow_tensor_v2")
_RAY_VARYING = "ray.data.arrow_variable_shaped_tensor"

Features = Mapping[FieldPath, Mapping[str, Any]]  # Hugging Face's, by the keys that lead to each; lists add none
_Conversion = tuple[pa.Field, Callable[[pa.Array], pa.Array]]


class Importer:
    """For the batches of one schema."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self._steps: dict[int, Callable[[pa.Array], pa.Array]] = {}
        features = hub_features(schema)
        for index, field in enumerate(schema):
            if conversion := _conversion(field, (field.name,), features):
                self.schema, self._steps[index] = self.schema.set(index, conversion[0]), conversion[1]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if not self._steps:
            return batch
        try:
            columns = [self._steps[i](column) if i in self._steps else column for i, column in enumerate(batch.columns)]
        except Conflict as conflict:
            raise InputError(conflict.at("the input")) from None
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)


def hub_features(schema: pa.Schema) -> Features:
    try:
        return dict(_leaves(json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"], ()))
    except (KeyError, TypeError, ValueError):
        return {}


def _leaves(feature: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Mapping[str, Any]]]:
    if isinstance(feature, list) and feature:
        yield from _leaves(feature[0], path)
    elif isinstance(feature, dict) and not isinstance(feature.get("_type"), str):
        for key, child in feature.items():
            yield from _leaves(child, (*path, key))
    elif isinstance(feature, dict):
        yield from _leaves(feature["feature"], path) if "feature" in feature else [(path, feature)]


def _conversion(field: pa.Field, path: FieldPath, features: Features) -> _Conversion | None:
    type_ = field.type
    if type(type_) is pa.DataType and not field.metadata:  # first, as wide tables have thousands
        return None
    if kinds.has(field, exported.EXPORTED):
        return exported.restoration(field, path)
    if isinstance(type_, pa.BaseExtensionType):  # its library is imported
        details = type_.__arrow_ext_serialize__() if isinstance(type_, pa.ExtensionType) else b""
        found = _of_extension(type_.extension_name, details, field.with_type(type_.storage_type), path, features)
        if found is None:
            return None
        imported, convert = found
        return imported, lambda column: convert(column.storage)
    if kinds.has(field, _NAME):
        name = field.metadata[_NAME].decode(errors="replace")
        found = _of_extension(name, field.metadata.get(_DETAILS, b""), field, path, features)
        if not found and not name.startswith(("datasets.", "arrow.")):
            warn(
                "extension type",
                f"The {kinds.field_name(path)} has the type {name!r}, which is not known here, so its values come "
                f"back as the {type_} that it stores. If those are not what you need, convert them in `map`.",
            )
        return found
    if pa.types.is_struct(type_):
        children = [_conversion(child, (*path, child.name), features) for child in type_]
        return _of_struct(field, children) if any(children) else None
    if kinds.is_list(type_) and (item := _conversion(type_.value_field, path, features)):
        lists = pa.large_list(item[0])
        return field.with_type(lists), lambda column: kinds.lists(
            kinds.list_lengths(column), item[1](kinds.list_items(column)), lists, kinds.null_mask(column)
        )
    return None


def _of_struct(field: pa.Field, children: list[_Conversion | None]) -> _Conversion:
    fields = [child[0] if child else old for child, old in zip(children, field.type, strict=True)]

    def convert(column: pa.Array) -> pa.Array:
        arrays = [child[1](old) if child else old for child, old in zip(children, column.flatten(), strict=True)]
        return kinds.structs(arrays, fields, len(column), kinds.null_mask(column))

    return field.with_type(pa.struct(fields)), convert


def _of_extension(
    name: str, details: bytes, field: pa.Field, path: FieldPath, features: Features
) -> _Conversion | None:
    """`field` has the type of its storage."""
    feature = features.get(path, {})
    if name == "arrow.json" and feature.get("_type") == "Json" and feature.get("decode", True):
        return kinds.marked(field.name, pa.string(), kinds.JSON), lambda column: checked_json(column, path)
    if name in _RAY_FIXED or name == _RAY_VARYING:
        element = (field.type["data"].type if name == _RAY_VARYING else field.type).value_type
        if pa.types.is_integer(element) or pa.types.is_floating(element) or pa.types.is_boolean(element):
            dtype = kinds.as_numpy(pa.nulls(0, element)).dtype
            tensor = TensorType(dtype, None if name == _RAY_VARYING else _ray_shape(details))
            return tensor.field(field.name), functools.partial(_ray_tensors, tensor, path)
    if name == "pandas.period":
        pandas = import_extra("pandas", "pandas", f"Reading the periods in {kinds.field_name(path)}")
        period = functools.partial(pandas.Period, freq=json.loads(details)["freq"])
        return pa.field(field.name, pa.string()), lambda column: pa.array(
            [None if ordinal is None else str(period(ordinal=ordinal)) for ordinal in column.to_pylist()], pa.string()
        )
    return None


def _ray_shape(details: bytes) -> tuple[int, ...]:
    """It is JSON, or from some versions a pickle, which is only looked at and never run."""
    if not details.startswith(b"\x80"):
        return tuple(json.loads(details))
    return tuple(value for code, value, _ in pickletools.genops(details) if code.name.startswith("BININT"))  # type: ignore[misc]


def _ray_tensors(tensor: TensorType, path: FieldPath, column: pa.Array) -> pa.Array:
    present = column.drop_null()
    if tensor.shape is None:
        data, shapes = present.field("data"), list(map(tuple, present.field("shape").to_pylist()))
    else:
        data, shapes = present, [tensor.shape] * len(present)
    elements = data.flatten()
    if elements.null_count or kinds.list_lengths(data).tolist() != list(map(math.prod, shapes)):
        raise Conflict(path, "is a Ray tensor whose values do not fill its shape", "Write the file again.")
    values = np.ascontiguousarray(kinds.as_numpy(elements))
    return with_nulls(tensor.column(values, shapes), kinds.as_numpy(column.is_valid()))
