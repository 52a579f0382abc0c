"""A loader's `pad`: sequences of numbers, made one length and stacked."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._arguments import whole_number
from snapshot._format import kinds
from snapshot._format.capture import is_instance, tensor_as_array
from snapshot._format.decode import decode_column
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import Array, TensorType
from snapshot._format.tokens import is_labels, is_mask, label_padding, with_room_for_ignored
from snapshot._read.plan.randomness import running_total
from snapshot.errors import InvalidArgumentError


@dataclass(frozen=True)
class _Sequences:
    """A column of them, end to end. It can be sliced as a list can."""

    values: Array
    offsets: Array

    def __getitem__(self, rows: slice) -> "_Sequences":
        return _Sequences(self.values, self.offsets[rows.start : rows.stop + 1])

    def lengths(self) -> Array:
        lengths: Array = self.offsets[1:] - self.offsets[:-1]
        return lengths

    def stacked(self, value: Any, multiple: int) -> Array:
        lengths, values = self.lengths(), self.values[self.offsets[0] : self.offsets[-1]]
        width = -(-int(lengths.max(initial=0)) // multiple) * multiple
        if len(values) == len(lengths) * width:
            return values.reshape(len(lengths), width).copy()
        rows = np.full((len(lengths), width), value, self.values.dtype)
        rows[np.arange(width) < lengths[:, None]] = values
        return rows


@dataclass(frozen=True)
class Padding:
    values: dict[FieldPath, Any]  # for all that lies at or under each path
    multiple: int
    refusal: str = ""  # with this, sequences are only stacked, and it is the advice if their lengths differ
    optional: frozenset[FieldPath] = frozenset()  # those of `values` that a batch need not have

    def decode(self, column: pa.Array, field: pa.Field, path: FieldPath) -> Any:
        """A column as `decode_column` gives it, or ready for `apply` if its type says that it is to be padded."""
        if self._value_at(path) is None:
            return decode_column(column, field)
        if tensor := TensorType.of(field):
            if not (tensor.flat or len(tensor.shape or ()) == 1) or not _is_numeric(tensor.dtype):
                return decode_column(column, field)
            return _joined([np.empty(0, tensor.dtype) if x is None else x for x in decode_column(column, field)])
        if not kinds.is_list(field.type) or not _is_number(field.type.value_type):
            return decode_column(column, field)
        elements = column.flatten()
        if elements.null_count:
            raise InvalidArgumentError(
                f"pad cannot stack {kinds.field_name(path)}, as one of its lists holds None. Replace that in map."
            )
        lengths = column.value_lengths().fill_null(0)
        return _Sequences(kinds.as_numpy(elements), running_total(kinds.as_numpy(lengths)))

    def apply(self, batch: Any, by_value: bool, as_lists: bool) -> Any:
        """`by_value` is for what `map` returned, which has no schema to say what is a sequence of numbers."""
        unused = set(self.values) - {(), *self.optional}

        def padded(column: Any, path: FieldPath) -> Any:
            if isinstance(column, dict):
                return {name: padded(child, (*path, str(name))) for name, child in column.items()}
            if isinstance(column, tuple):
                children = [padded(child, (*path, str(place))) for place, child in enumerate(column)]
                return type(column)(*children) if hasattr(column, "_fields") else tuple(children)
            if self.refusal and isinstance(column, np.ndarray):
                return column
            value = self._value_at(path)
            if value is None or (sequences := _sequences_in(column, by_value, np.result_type(value))) is None:
                return column
            unused.difference_update(path[:depth] for depth in range(len(path) + 1))
            if self.refusal and len(set(sequences.lengths().tolist())) > 1:
                raise InvalidArgumentError(f"The rows differ in the length of {kinds.field_name(path)}. {self.refusal}")
            sequences, value = self._for_its_role(sequences, value, path)
            if value:
                _check_fits(value, sequences.values.dtype, path)
            rows = sequences.stacked(value, self.multiple)
            return rows.tolist() if as_lists else rows

        batch = padded(batch, ())
        if unused and not self.refusal:
            raise InvalidArgumentError(
                f"pad names {'.'.join(min(unused))!r}, but the batch has no column of that name that holds lists of "
                "numbers or 1-D arrays."
            )
        return batch

    def _for_its_role(self, sequences: _Sequences, value: Any, path: FieldPath) -> tuple[_Sequences, Any]:
        """A value that is given for many columns is a token, which would count as a label, or as a mask's one."""
        name, dtype, is_its_own = "".join(path[-1:]), sequences.values.dtype, path in self.values
        if self.refusal or not is_labels(name, dtype):
            return sequences, 0 if is_mask(name) and not is_its_own else value
        value = value if is_its_own else label_padding(value)
        if value < 0 and dtype.kind == "u":  # only this batch's values, of all that were read with them
            own = sequences.values[sequences.offsets[0] : sequences.offsets[-1]]
            sequences = _Sequences(own.astype(with_room_for_ignored(dtype)), sequences.offsets - sequences.offsets[0])
        return sequences, value

    def _value_at(self, path: FieldPath) -> Any:
        return next((value for named, value in self.values.items() if path[: len(named)] == named), None)


def checked_padding(pad: object, pad_multiple: object) -> Padding | None:
    multiple = whole_number("pad_multiple", pad_multiple, 1)
    if pad is None and multiple > 1:
        raise InvalidArgumentError("pad_multiple needs a value to pad with. Give pad too, as in pad=0.")
    return None if pad is None else Padding(_by_path(pad, ()), multiple)


def _by_path(pad: object, path: FieldPath) -> dict[FieldPath, Any]:
    if isinstance(pad, Mapping):
        return {at: value for name, child in pad.items() for at, value in _by_path(child, (*path, str(name))).items()}
    if not isinstance(pad, numbers.Real | np.bool_):
        raise InvalidArgumentError(f"pad must be a number or a dict of a number for each column, not {pad!r}.")
    return {path: pad.item() if isinstance(pad, np.generic) else pad}


def _sequences_in(column: Any, by_value: bool, dtype_if_empty: np.dtype[Any]) -> _Sequences | None:
    if isinstance(column, _Sequences):
        return column
    if is_instance(column, "torch", "Tensor") and column.ndim == 2:
        column = tensor_as_array(column)
    if isinstance(column, np.ndarray):
        if column.ndim != 2 or not _is_numeric(column.dtype):
            return None
        return _Sequences(column.ravel(), np.arange(len(column) + 1) * column.shape[1])
    if not by_value or not isinstance(column, list) or all(value is None for value in column):
        return None
    arrays = [_as_sequence([] if value is None else value) for value in column]
    if any(array is None for array in arrays):
        return None
    # An empty list has no type of its own, and NumPy would make it, and so the batch, floats.
    typed = (array for array, value in zip(arrays, column, strict=True) if hasattr(value, "dtype") or value)
    empty = np.empty(0, getattr(next(typed, None), "dtype", dtype_if_empty))
    return _joined([array if array is not None and len(array) else empty for array in arrays])


def _as_sequence(value: Any) -> Array | None:
    if is_instance(value, "torch", "Tensor"):
        value = tensor_as_array(value)
    elif isinstance(value, list) and all(isinstance(first, numbers.Number | np.bool_) for first in value[:1]):
        value = np.array(value)
    return value if isinstance(value, np.ndarray) and value.ndim == 1 and _is_numeric(value.dtype) else None


def _joined(arrays: list[Array]) -> _Sequences:
    return _Sequences(np.concatenate(arrays), running_total(np.fromiter(map(len, arrays), np.int64)))


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" or dtype.isbuiltin == 2  # bfloat16 and the like


def _is_number(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_boolean(type_))


def _check_fits(value: Any, dtype: np.dtype[Any], path: FieldPath) -> None:
    if dtype.kind not in "biu":
        return
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (least <= value <= most and value == int(value)):
        raise InvalidArgumentError(
            f"pad={value!r} does not fit {kinds.field_name(path)}, which holds {dtype}. Give each column its own "
            "value, as in pad={name: value}, or convert the column in map."
        )
