"""A loader's `pad`: sequences and arrays of numbers, made one shape and stacked."""

import contextlib
import dataclasses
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
from snapshot._format.tensors import Array, TensorType, element_dtype
from snapshot._format.tokens import is_labels, is_mask, label_padding, with_room_for_ignored
from snapshot._read.fetch.ragged import Axes, Ragged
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

    def stacked(self, value: Any, multiple: int, dtype: np.dtype[Any]) -> Array:
        lengths, values = self.lengths(), self.values[self.offsets[0] : self.offsets[-1]]
        width = -(-int(lengths.max(initial=0)) // multiple) * multiple
        if len(values) == len(lengths) * width:
            return values.reshape(len(lengths), width).astype(dtype)
        rows = np.full((len(lengths), width), value, dtype)
        rows[np.arange(width) < lengths[:, None]] = values
        return rows


@dataclass(frozen=True)
class Padding:
    values: dict[FieldPath, Any]  # for all that lies at or under each path
    multiple: int
    refusal: str = ""  # with this, sequences are only stacked, and it is the advice if their lengths differ
    optional: frozenset[FieldPath] = frozenset()  # those of `values` that a batch need not have
    lists: frozenset[FieldPath] = frozenset()  # the columns that are never stacked
    lengths: dict[FieldPath, int | None] = dataclasses.field(default_factory=dict)  # along which axis, if it is given
    seen: dict[FieldPath, Axes] = dataclasses.field(default_factory=dict, compare=False)

    def decode(self, column: pa.Array, field: pa.Field, path: FieldPath) -> Any:
        """A column as `decode_column` gives it, or ready for `apply` if its type says that it is to be padded."""
        if self._value_at(path) is None:
            return decode_column(column, field)
        if tensor := TensorType.of(field):
            if not _is_numeric(tensor.dtype) or tensor.shape == ():
                return decode_column(column, field)
            if not (tensor.flat or len(tensor.shape or ()) == 1):
                return self._decoded_arrays(decode_column(column, field), tensor.dtype, path)
            return _joined([np.empty(0, tensor.dtype) if x is None else x for x in decode_column(column, field)])
        item, depth = field.type, 0
        while kinds.is_list(item):
            item, depth = item.value_type, depth + 1
        if not depth or not is_number(item):
            return decode_column(column, field)
        if depth > 1:
            return self._decoded_arrays(decode_column(column, field), element_dtype(item), path, depth)
        elements = column.flatten()
        if elements.null_count:
            raise InvalidArgumentError(
                f"pad cannot stack {kinds.field_name(path)}, as one of its lists holds None. Replace that in map."
            )
        lengths = column.value_lengths().fill_null(0)
        return _Sequences(kinds.as_numpy(elements), running_total(kinds.as_numpy(lengths)))

    def _decoded_arrays(self, column: Any, dtype: np.dtype[Any], path: FieldPath, ndim: int | None = None) -> Any:
        if self.refusal or not isinstance(column, list):
            return column
        arrays = [value if ndim is None else _as_array(value, path) for value in column]
        ragged = self._ragged(arrays, dtype, path, ndim)
        return dataclasses.replace(ragged, dtype=dtype)

    def _ragged(self, arrays: list[Any], dtype: np.dtype[Any], path: FieldPath, ndim: int | None = None) -> Ragged:
        """`dtype` is for a batch that has no values."""
        known = len(self.seen[path].first) if path in self.seen else 1
        ndim = ndim or max([known, *(array.ndim for array in arrays if array is not None)])
        arrays = [None if each is None or (each.ndim < ndim and not each.size) else each for each in arrays]
        if any(each is not None and each.ndim != ndim for each in arrays):
            raise _cannot_stack(path, "its arrays differ in their number of axes")
        dtypes = {each.dtype for each in arrays if each is not None}
        return self._noted(Ragged(arrays, np.result_type(*dtypes) if dtypes else dtype, ndim), path)

    def _noted(self, ragged: Ragged, path: FieldPath) -> Ragged:
        if shapes := ragged.shapes():
            self.seen.setdefault(path, Axes(min(shapes))).note(shapes)
        return ragged

    def apply(self, batch: Any, by_value: bool, as_lists: bool) -> Any:
        """`by_value` is for what `map` returned, which has no schema to say what is a sequence of numbers."""
        unused = {*self.values, *self.lists, *self.lengths} - {(), *self.optional}
        lengths: dict[FieldPath, Array] = {}

        def padded(column: Any, path: FieldPath) -> Any:
            if isinstance(column, dict):
                columns = {name: padded(child, (*path, str(name))) for name, child in column.items()}
                for name in column if lengths else ():
                    if (own := lengths.pop((*path, str(name)), None)) is not None:
                        if f"{name}_length" in columns:
                            raise InvalidArgumentError(
                                f"pad_lengths adds '{name}_length', which the rows have already."
                            )
                        columns[f"{name}_length"] = own.tolist() if as_lists else own
                return columns
            if isinstance(column, tuple):
                children = [padded(child, (*path, str(place))) for place, child in enumerate(column)]
                return type(column)(*children) if hasattr(column, "_fields") else tuple(children)
            above = [path[:depth] for depth in range(len(path) + 1)]
            if self.lists and not self.lists.isdisjoint(above):
                unused.difference_update(self.lists.intersection(above))
                return list(column)
            if (self.refusal and isinstance(column, np.ndarray)) or (value := self._value_at(path)) is None:
                return column
            if (found := self._found(column, by_value, np.result_type(value), path)) is None:
                return column
            unused.difference_update(above)
            axes = [self.lengths[each] for each in above if each in self.lengths]
            rows, own = self._stacked(found, value, path, axes[0] if axes else None)
            lengths.update({path: own} if axes else {})
            return rows.tolist() if as_lists else rows

        batch = padded(batch, ())
        if unused and not self.refusal:
            raise InvalidArgumentError(
                f"pad{'_lengths' * (min(unused) in self.lengths)} names {'.'.join(min(unused))!r}, but the batch has "
                "no column of that name that holds lists or arrays of numbers to pad."
            )
        if lengths:
            raise InvalidArgumentError("pad_lengths adds a key to each batch, so the rows must be dicts.")
        return batch

    def _found(self, column: Any, by_value: bool, dtype: np.dtype[Any], path: FieldPath) -> _Sequences | Ragged | None:
        """`dtype` is for a batch that has no values."""
        if isinstance(column, _Sequences | Ragged):
            return column
        if path not in self.seen and (sequences := _sequences_in(column, by_value, dtype)) is not None:
            return sequences
        if self.refusal:
            return None
        if not isinstance(column, list):
            array = tensor_as_array(column) if is_instance(column, "torch", "Tensor") else column
            is_stacked = array.ndim > 2 and _is_numeric(array.dtype)
            return self._noted(Ragged(array, array.dtype, array.ndim - 1), path) if is_stacked else None
        if (
            not by_value
            or not all(map(_holds_numbers, column))
            or (path not in self.seen and not any(map(_is_given, column)))
        ):
            return None
        return self._ragged([_as_array(value, path) for value in column], dtype, path)

    def _stacked(self, found: _Sequences | Ragged, value: Any, path: FieldPath, axis: int | None) -> tuple[Any, Array]:
        """And each row's length."""
        ndim = found.ndim if isinstance(found, Ragged) else 1
        if axis is not None and not -ndim <= axis < ndim:
            raise InvalidArgumentError(f"pad_lengths names axis {axis} of {kinds.field_name(path)}, which has {ndim}.")
        if isinstance(found, Ragged):
            dtype, value = self._for_its_role(found.dtype, value, path)
            axes = self.seen.get(path, Axes((0,) * ndim))
            varying = axes.varying | ({0} if ndim == 1 else set() if axis is None else {axis % ndim})
            rows = dataclasses.replace(found, dtype=dtype).stacked(value, self.multiple, axes, varying)
            return rows, found.lengths(min(varying, default=0) if axis is None else axis)
        if self.refusal and len(set(found.lengths().tolist())) > 1:
            raise InvalidArgumentError(f"The rows differ in the length of {kinds.field_name(path)}. {self.refusal}")
        dtype, value = self._for_its_role(found.values.dtype, value, path)
        return found.stacked(value, self.multiple, dtype), found.lengths()

    def _for_its_role(self, dtype: np.dtype[Any], value: Any, path: FieldPath) -> tuple[np.dtype[Any], Any]:
        """A value that is given for many columns is a token, which would count as a label, or as a mask's one."""
        name, is_its_own = "".join(path[-1:]), path in self.values
        if self.refusal or not is_labels(name, dtype):
            value = 0 if is_mask(name) and not is_its_own else value
        elif (value := value if is_its_own else label_padding(value)) < 0 and dtype.kind == "u":
            dtype = with_room_for_ignored(dtype)
        if value:
            _check_fits(value, dtype, path)
        return dtype, value

    def _value_at(self, path: FieldPath) -> Any:
        return next((value for named, value in self.values.items() if path[: len(named)] == named), None)


def checked_padding(pad: object, pad_multiple: object, pad_lengths: object = False) -> Padding | None:
    multiple = whole_number("pad_multiple", pad_multiple, 1)
    lengths = {} if pad_lengths is False else _by_path(None if pad_lengths is True else pad_lengths, ())
    if not isinstance(pad_lengths, bool | Mapping) or not all(
        type(axis) in (int, type(None)) for axis in lengths.values()
    ):
        raise InvalidArgumentError(f"pad_lengths must be True, False or {{column: axis}}, not {pad_lengths!r}.")
    if pad is None:
        if multiple > 1 or lengths:
            name = "pad_lengths" if lengths else "pad_multiple"
            raise InvalidArgumentError(f"{name} needs a value to pad with. Give pad too, as in pad=0.")
        return None
    given = _by_path(pad, ())
    if wrong := [value for value in given.values() if not isinstance(value, numbers.Real | None)]:
        raise InvalidArgumentError(f"pad must be a number or a dict of a number for each column, not {wrong[0]!r}.")
    values = {path: value for path, value in given.items() if value is not None}
    return Padding(values, multiple, lists=frozenset(given.keys() - values.keys()), lengths=lengths)


def _by_path(given: object, path: FieldPath) -> dict[FieldPath, Any]:
    if isinstance(given, Mapping):
        return {at: value for name, child in given.items() for at, value in _by_path(child, (*path, str(name))).items()}
    return {path: given.item() if isinstance(given, np.generic) else given}


def check_stacked(batch: Any, lists: frozenset[FieldPath], path: FieldPath = ()) -> None:
    """After `map`. Or a column would be an array in one batch and a list in the next."""
    if path in lists:
        return
    if isinstance(batch, dict | tuple):
        for name, column in batch.items() if isinstance(batch, dict) else enumerate(batch):
            check_stacked(column, lists, (*path, str(name)))
    elif isinstance(batch, list) and all(map(_is_an_array, batch)):
        first, *others = dict.fromkeys(tuple(array.shape) for array in batch)
        if others:
            pad = "".join(f"{{{name!r}: " for name in path), "}" * len(path)
            as_a_list = f"keep them a list with pad={'None'.join(pad)}" if path else "return each in a dict"
            raise InvalidArgumentError(
                f"The arrays that map returns are stacked, but {kinds.field_name(path)} has the shapes {first} and "
                f"{others[0]}. Pad them with pad={'0'.join(pad)}, or {as_a_list}."
            )


def _is_an_array(value: Any) -> bool:
    return _is_numeric(value.dtype) if isinstance(value, np.ndarray) else is_instance(value, "torch", "Tensor")


def _is_given(value: Any) -> bool:
    return value is not None


def _holds_numbers(value: Any) -> bool:
    """Whether it is None, or an array or nested lists of them."""
    if not isinstance(value, list):
        return value is None or (_is_an_array(value) and value.ndim > 0)
    return (
        not value
        or isinstance(value[0], numbers.Number | np.bool_)
        or (value[0] is not None and _holds_numbers(value[0]))
    )


def _as_array(value: Any, path: FieldPath) -> Array | None:
    if not isinstance(value, list):
        array: Array | None = tensor_as_array(value) if is_instance(value, "torch", "Tensor") else value
        return array
    with contextlib.suppress(ValueError):
        if _is_numeric((array := np.array(value)).dtype):
            return array if value else None
    raise _cannot_stack(path, "the lists inside one of its rows differ in length, or hold None")


def _cannot_stack(path: FieldPath, why: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"pad cannot stack {kinds.field_name(path)}, as {why}. Mend that in map, or name only the other columns, as "
        "in pad={name: 0}."
    )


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


def is_number(type_: pa.DataType) -> bool:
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
