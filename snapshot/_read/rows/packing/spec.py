"""The arguments of `pack`, and what they come to for a type of rows."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._arguments import one_of, whole_number
from snapshot._format import kinds
from snapshot._format.rowtype import RowType, describe
from snapshot._format.tensors import TensorType, element_dtype
from snapshot._read.rows.views.columns import checked_names
from snapshot.errors import InvalidArgumentError

POSITIONS, SEGMENTS, BARE_VALUES = "position_ids", "segment_ids", "input_ids"
_LONGEST = 1 << 26  # a row of several such columns stays under the limit of 1 GiB


class PackedColumn(NamedTuple):
    stored: str
    name: str
    dtype: np.dtype[Any]
    eos: Any
    pad: Any


@dataclass(frozen=True)
class PackSpec:
    length: int
    columns: tuple[str, ...] | None
    mode: str
    eos: Any
    pad: Any
    overflow: str

    def columns_of(self, row_type: RowType, is_final: bool) -> list[PackedColumn] | None:
        """None while a running save has not shown their types."""
        root = kinds.root_field(row_type.schema)
        is_bare = not kinds.is_record(root)
        fields = {kinds.ROOT: root} if is_bare else {field.name: field for field in root.type}
        names = self.columns or _only_list(fields)
        if is_bare and names == (BARE_VALUES,):
            names = (kinds.ROOT,)
        if not is_final and not (names and all(name in fields and not _has_no_type(fields[name]) for name in names)):
            return None
        if not names:
            held = ", ".join(f"{name} ({describe(field)})" for name, field in fields.items()) or "none"
            raise InvalidArgumentError(
                f"pack needs a column of numeric lists or 1-D arrays, but the columns are: {held}. Tokenise text in "
                "save's map first."
            )
        shown = [BARE_VALUES] if is_bare else list(names)
        for argument, values in (("eos", self.eos), ("pad", self.pad)):
            if isinstance(values, Mapping) and (unknown := [key for key in values if key not in shown]):
                raise InvalidArgumentError(f"{argument} names {unknown[0]!r}, which is not packed. These are: {shown}.")
        return [self._column(stored, name, fields) for stored, name in zip(names, shown, strict=True)]

    def _column(self, stored: str, name: str, fields: dict[str, pa.Field]) -> PackedColumn:
        if stored not in fields:
            raise InvalidArgumentError(f"There is no column {stored!r} to pack. The columns are: {', '.join(fields)}.")
        if name in (POSITIONS, SEGMENTS):
            raise InvalidArgumentError(f"pack makes {name!r} itself. Leave that column out, or rename it.")
        dtype = np.dtype(np.int64) if _has_no_type(fields[stored]) else _dtype_of(fields[stored])
        if dtype is None:
            raise InvalidArgumentError(
                f"The column {stored!r} is {describe(fields[stored])}, but pack needs numeric lists or 1-D arrays. "
                "Tokenise text in save's map first."
            )
        if isinstance(self.eos, Mapping) and name not in self.eos:
            raise InvalidArgumentError(f"eos has no value for {name!r}. Give one for each packed column.")
        eos = self.eos[name] if isinstance(self.eos, Mapping) else self.eos
        pad = self.pad.get(name, 0) if isinstance(self.pad, Mapping) else self.pad
        eos = None if self.eos is None else _fitted("eos", eos, name, dtype)
        return PackedColumn(stored, name, dtype, eos, _fitted("pad", pad, name, dtype))

    def row_type(self, columns: list[PackedColumn]) -> RowType:
        dtypes = {column.name: column.dtype for column in columns} | dict.fromkeys(
            (POSITIONS, SEGMENTS), np.dtype("i4")
        )
        return RowType(pa.schema([TensorType(dtype, (self.length,)).field(name) for name, dtype in dtypes.items()]))


def pack_spec(length: int, columns: Any, mode: str, eos: Any, pad: Any, overflow: str) -> PackSpec:
    if whole_number("length", length, 1) > _LONGEST:
        raise InvalidArgumentError(f"length may be at most {_LONGEST:,}, not {length:,}.")
    mode = one_of("mode", mode, ("split", "whole"))
    if one_of("overflow", overflow, ("split", "truncate", "error")) != "split" and mode == "split":
        raise InvalidArgumentError(f'overflow={overflow!r} goes with mode="whole". mode="split" cuts every document.')
    names = None if columns is None else tuple(checked_names(columns))
    eos, pad = (dict(value) if isinstance(value, Mapping) else value for value in (eos, pad))
    return PackSpec(int(length), names, mode, eos, pad, overflow)


def _only_list(fields: dict[str, pa.Field]) -> tuple[str, ...]:
    names = tuple(name for name, field in fields.items() if _dtype_of(field) is not None)
    if len(names) > 1:
        raise InvalidArgumentError(
            f"Several columns could be packed: {', '.join(names)}. Name them, as in columns={list(names[:1])}."
        )
    return names or tuple(name for name, field in fields.items() if len(fields) == 1 and _has_no_type(field))


def _has_no_type(field: pa.Field) -> bool:
    return bool(pa.types.is_null(field.type.value_type if kinds.is_list(field.type) else field.type))


def _dtype_of(field: pa.Field) -> np.dtype[Any] | None:
    if tensor := TensorType.of(field):
        is_plain = tensor.dtype.kind in "biuf" and tensor.dtype.isbuiltin == 1
        return tensor.dtype if is_plain and (tensor.flat or len(tensor.shape or ()) == 1) else None
    if kinds.kind_of(field) or not kinds.is_list(field.type) or kinds.kind_of(item := field.type.value_field):
        return None
    is_number = pa.types.is_integer(item.type) or pa.types.is_floating(item.type) or pa.types.is_boolean(item.type)
    return element_dtype(item.type) if is_number else None


def _fitted(argument: str, value: Any, column: str, dtype: np.dtype[Any]) -> Any:
    fits = isinstance(value, numbers.Real | np.bool_)
    if fits and dtype.kind == "f":
        size = abs(value if isinstance(value, int) else float(value))
        fits = not float(np.finfo(dtype).max) < size < np.inf
    elif fits:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = low <= value <= high and value == int(value)
    if not fits:
        raise InvalidArgumentError(
            f"{argument}={value!r} does not fit the column {column!r}, which holds {dtype.name}. Give a value that "
            f"does, as {argument}={{column: value}} if the columns differ, or save that column in a wider type."
        )
    return dtype.type(value)
