"""The arguments of `pack`, and what they come to for a type of rows."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._arguments import one_of, whole_number
from snapshot._format import kinds
from snapshot._format.rowtype import RowType, describe
from snapshot._format.tensors import TensorType, element_dtype
from snapshot._format.tokens import IGNORED, INPUT_IDS, is_labels, is_mask, label_padding, with_room_for_ignored
from snapshot._read.rows.views.columns import checked_names
from snapshot.errors import InvalidArgumentError

POSITIONS, SEGMENTS = "position_ids", "segment_ids"
_LONGEST = 1 << 26  # a row of several such columns stays under the limit of 1 GiB


Role = Literal["tokens", "labels", "mask", "other"]


class PackedColumn(NamedTuple):
    stored: str
    name: str
    dtype: np.dtype[Any]
    is_wrapped: bool  # each document is a batch of one, as a tokenizer returns it, and its length is not stored
    role: Role
    eos: Any
    pad: Any
    eos_follows: bool  # it is learnt only if its document's last token is

    def eos_after(self, last_values: np.ndarray[Any, Any]) -> Any:
        return last_values if self.role == "mask" else np.where(last_values == IGNORED, IGNORED, self.eos)


@dataclass(frozen=True)
class PackSpec:
    length: int
    columns: tuple[str, ...] | None
    mode: str
    eos: Any
    pad: Any
    overflow: str | None
    guards_answers: bool  # nothing was said about cutting

    def settings(self) -> list[Any]:
        return [self.length, self.columns, self.mode, self.eos, self.pad, self.overflow or "split"]

    def state_key(self, first: PackedColumn | None) -> tuple[str, str, str]:
        """A reader's state holds a digest of this. It has the values as they were given, whatever the column's role."""

        def given(values: Any, otherwise: Any) -> Any:
            assert first is not None
            value = values.get(first.name, otherwise) if isinstance(values, Mapping) else values
            return first.dtype.type(value) if _fits(value, first.dtype) else value

        text = f"{first.stored} {given(self.eos, None)} {given(self.pad, 0)}" if first else ""
        return self.mode, self.overflow or "split", text

    def columns_of(self, row_type: RowType, is_final: bool) -> list[PackedColumn] | None:
        """None while a running save has not shown their types."""
        root = kinds.root_field(row_type.schema)
        is_bare = not kinds.is_record(root)
        fields = {kinds.ROOT: root} if is_bare else {field.name: field for field in root.type}
        names = self.columns or _only_list(fields)
        if is_bare and names == (INPUT_IDS,):
            names = (kinds.ROOT,)
        if not is_final and not (names and all(name in fields and not _has_no_type(fields[name]) for name in names)):
            return None
        if not names:
            held = ", ".join(f"{name} ({describe(field)})" for name, field in fields.items()) or "none"
            raise InvalidArgumentError(
                f"pack needs a column of numeric lists or 1-D arrays, but the columns are: {held}. Tokenise text in "
                "save's map first."
            )
        shown = [INPUT_IDS] if is_bare else list(names)
        for argument, values in (("eos", self.eos), ("pad", self.pad)):
            if isinstance(values, Mapping) and (unknown := [key for key in values if key not in shown]):
                raise InvalidArgumentError(f"{argument} names {unknown[0]!r}, which is not packed. These are: {shown}.")
        dtypes = {name: _checked_dtype(stored, name, fields) for stored, name in zip(names, shown, strict=True)}
        roles = _roles(dtypes)
        return [
            self._column(stored, name, dtypes[name], _dtype_of(fields[stored], wrapped=True) is not None, roles)
            for stored, name in zip(names, shown, strict=True)
        ]

    def _column(
        self, stored: str, name: str, dtype: np.dtype[Any], is_wrapped: bool, roles: dict[str, Role]
    ) -> PackedColumn:
        role, pad = roles[name], self._pad_of(name, roles)
        dtype = with_room_for_ignored(dtype) if role == "labels" and pad == label_padding(pad) else dtype
        eos, follows = (None, False) if self.eos is None else self._eos_of(name, roles)
        eos = None if self.eos is None else _fitted("eos", eos, name, dtype)
        return PackedColumn(stored, name, dtype, is_wrapped, role, eos, _fitted("pad", pad, name, dtype), follows)

    def _pad_of(self, name: str, roles: dict[str, Role]) -> Any:
        usual = label_padding(self.pad) if roles[name] == "labels" else 0
        if isinstance(self.pad, Mapping):
            return self.pad.get(name, usual)
        if roles[name] == "other" and self.pad != 0:
            raise _needs_its_own("pad", self.pad, name, roles)
        return self.pad if roles[name] == "tokens" else usual

    def _eos_of(self, name: str, roles: dict[str, Role]) -> tuple[Any, bool]:
        """The value, and whether it follows the last of its document."""
        tokens = next((other for other, role in roles.items() if role == "tokens"), name)
        by_column = self.eos if isinstance(self.eos, Mapping) else {tokens: self.eos}
        if name in by_column and (isinstance(self.eos, Mapping) or roles[name] == "tokens"):
            return by_column[name], False
        if roles[name] == "mask":
            return 0, True
        if roles[name] == "labels" and tokens in by_column:
            return by_column[tokens], True
        if isinstance(self.eos, Mapping):
            raise InvalidArgumentError(f"eos has no value for {name!r}. Give one for each column but labels and masks.")
        raise _needs_its_own("eos", self.eos, name, roles)

    def row_type(self, columns: list[PackedColumn]) -> RowType:
        dtypes = {column.name: column.dtype for column in columns} | dict.fromkeys(
            (POSITIONS, SEGMENTS), np.dtype("i4")
        )
        return RowType(pa.schema([TensorType(dtype, (self.length,)).field(name) for name, dtype in dtypes.items()]))


def pack_spec(length: int, columns: Any, mode: str | None, eos: Any, pad: Any, overflow: str | None) -> PackSpec:
    if whole_number("length", length, 1) > _LONGEST:
        raise InvalidArgumentError(f"length may be at most {_LONGEST:,}, not {length:,}.")
    guards_answers = mode is None and overflow is None
    mode = "split" if mode is None else one_of("mode", mode, ("split", "whole"))
    keeps_all = overflow is None or one_of("overflow", overflow, ("split", "truncate", "error")) == "split"
    if mode == "split" and not keeps_all:
        raise InvalidArgumentError(f'overflow={overflow!r} goes with mode="whole". mode="split" cuts every document.')
    names = None if columns is None else tuple(checked_names(columns))
    eos, pad = (dict(value) if isinstance(value, Mapping) else value for value in (eos, pad))
    return PackSpec(int(length), names, mode, eos, pad, overflow, guards_answers)


def _only_list(fields: dict[str, pa.Field]) -> tuple[str, ...]:
    flat = {name: dtype for name, field in fields.items() if (dtype := _dtype_of(field)) is not None}
    wrapped = {name: dtype for name, field in fields.items() if (dtype := _dtype_of(field, wrapped=True)) is not None}
    # Beside a list, arrays of more axes are likelier to be images than tokens.
    found = flat | {name: each for name, each in wrapped.items() if not flat or name == INPUT_IDS or _role(name, each)}
    if len(found) > 1:
        roles = _roles({name: dtype for name, dtype in found.items() if name not in (POSITIONS, SEGMENTS)})
        together = [name for name, role in roles.items() if role != "other"]
        raise InvalidArgumentError(
            f"Several columns could be packed: {', '.join(found)}. Name them, as in columns={together}."
        )
    return tuple(found) or tuple(name for name, field in fields.items() if len(fields) == 1 and _has_no_type(field))


def _role(name: str, dtype: np.dtype[Any]) -> Role | None:
    return "labels" if is_labels(name, dtype) else "mask" if is_mask(name) or dtype.kind == "b" else None


def _roles(dtypes: dict[str, np.dtype[Any]]) -> dict[str, Role]:
    """The tokens are `input_ids`, or else the first column that is neither labels nor a mask."""
    roles = {name: _role(name, dtype) for name, dtype in dtypes.items()}
    tokens = INPUT_IDS if INPUT_IDS in roles else next((name for name, role in roles.items() if not role), None)
    return {name: "tokens" if name == tokens else role or "other" for name, role in roles.items()}


def _needs_its_own(argument: str, value: Any, name: str, roles: dict[str, Role]) -> InvalidArgumentError:
    example = {each: value if role == "tokens" else 0 for each, role in roles.items() if role in ("tokens", "other")}
    return InvalidArgumentError(
        f"{argument}={value!r} is a token, and {name!r} holds neither the tokens, labels nor a mask, so it needs its "
        f"own value. Give one, as in {argument}={example}."
    )


def _checked_dtype(stored: str, name: str, fields: dict[str, pa.Field]) -> np.dtype[Any]:
    if stored not in fields:
        raise InvalidArgumentError(f"There is no column {stored!r} to pack. The columns are: {', '.join(fields)}.")
    if name in (POSITIONS, SEGMENTS):
        raise InvalidArgumentError(f"pack makes {name!r} itself. Leave that column out, or rename it.")
    field = fields[stored]
    if _has_no_type(field):
        return np.dtype(np.int64)
    for dtype in (_dtype_of(field), _dtype_of(field, wrapped=True)):
        if dtype is not None:
            return dtype
    advice = " Tokenise text in save's map first." if not TensorType.of(field) else ""
    raise InvalidArgumentError(
        f"The column {stored!r} is {describe(field)}, but pack needs numeric lists, or arrays of the shape (n,) or "
        f"(1, n).{advice}"
    )


def _has_no_type(field: pa.Field) -> bool:
    return bool(pa.types.is_null(field.type.value_type if kinds.is_list(field.type) else field.type))


def _dtype_of(field: pa.Field, wrapped: bool = False) -> np.dtype[Any] | None:
    """Of a column of sequences of numbers, or of what may be such sequences `wrapped` in an axis of one."""
    if tensor := TensorType.of(field):
        is_flat = tensor.flat or len(tensor.shape or ()) == 1
        may_be_wrapped = not is_flat and (tensor.shape is None or tensor.shape[:-1] == (1,))
        is_plain = tensor.dtype.kind in "biuf" and tensor.dtype.isbuiltin == 1
        return tensor.dtype if is_plain and (may_be_wrapped if wrapped else is_flat) else None
    if kinds.kind_of(field) or not kinds.is_list(field.type):
        return None
    if wrapped:
        return _dtype_of(field.type.value_field)
    if kinds.kind_of(item := field.type.value_field):
        return None
    is_number = pa.types.is_integer(item.type) or pa.types.is_floating(item.type) or pa.types.is_boolean(item.type)
    return element_dtype(item.type) if is_number else None


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    if not isinstance(value, numbers.Real | np.bool_):
        return False
    number: Any = value
    if dtype.kind == "f":
        return not float(np.finfo(dtype).max) < abs(number if isinstance(number, int) else float(number)) < np.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))


def _fitted(argument: str, value: Any, column: str, dtype: np.dtype[Any]) -> Any:
    if not _fits(value, dtype):
        raise InvalidArgumentError(
            f"{argument}={value!r} does not fit the column {column!r}, which holds {dtype.name}. Give a value that "
            f"does, as {argument}={{column: value}} if the columns differ, or save that column in a wider type."
        )
    return dtype.type(value)
