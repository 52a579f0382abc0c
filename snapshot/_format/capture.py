"""Copy a row as it is taken, so that its source may reuse every part of it."""

import dataclasses
import datetime
import decimal
import enum
import pathlib
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from snapshot._format import tensors
from snapshot._format.images import EncodedImage, UnstorableImage, encode_image
from snapshot._format.kinds import MAX_DEPTH
from snapshot._format.packed import PACKED, pack
from snapshot._format.tuples import ListRecord, tuple_like

_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)
SMALL = frozenset({int, float, bool, type(None), decimal.Decimal, *_TIMES})
_PLAIN_DTYPES = frozenset(map(np.dtype, "?bhilBHILefd"))
_SMALL_BYTES = 8
_DICT = frozenset({dict})
_ARRAYS = frozenset({np.ndarray, EncodedImage})
NO_SUBSTITUTE = ...  # it is itself after pickling
ROW_BYTES = 32  # so that rows of next to nothing still fill a budget
FLAT_VALUE_BYTES = 24  # a value and its share of the row
# A column costs as much in each batch as a hundred of its values do, so wide rows get larger batches.
_WIDE_KEYS, _WIDE_DISCOUNT = 256, 16


@dataclasses.dataclass(slots=True)
class ByteBudget:
    """Bytes, roughly: threads may race on them."""

    limit: int
    used: int = 0


class Unstorable:
    """Stands in for a value that cannot be stored as it is, until encoding can say in which field and row it was.

    Some have a `substitute`, such as a dict for a dataclass. It is stored, but never given to `map` for the original.
    """

    def __init__(self, what: str, substitute: Any = NO_SUBSTITUTE) -> None:
        self.what, self.substitute = what, substitute


def capture(value: Any, depth: int = 0) -> tuple[Any, int]:
    """A private copy made of plain types, and about how many bytes it takes to store."""
    kind = type(value)
    copy: Any
    if depth > MAX_DEPTH:
        raise TooDeep
    if kind is dict:
        copy = value.copy()
        return copy, _capture_members((copy,), dict.items, depth)
    if kind is not list and kind is not tuple:
        return _capture_leaf(value, depth)
    if not value or type(value[0]) is not dict:
        if kind is list and (packed := pack(value)):
            return packed, _SMALL_BYTES * len(value)
        if SMALL.issuperset(map(type, value)):
            return kind(value), _SMALL_BYTES * len(value)
    copy = list(value)
    size = _capture_members((copy,), enumerate, depth)
    if kind is list and not _ARRAYS.isdisjoint(map(type, copy)) and _are_unlike(copy):
        return ListRecord(copy), size
    return tuple(copy) if kind is tuple else copy, size


def _capture_members(copies: Iterable[Any], members_of: Callable[[Any], Iterable[tuple[Any, Any]]], depth: int) -> int:
    """Deepen shallow copies of dicts or lists, and return their size.

    It runs for every member of every row, so the usual ones are handled in line, and a list's dicts in one call.
    """
    size = 0
    for copy in copies:
        size += _SMALL_BYTES * len(copy)
        for key, item in members_of(copy):
            kind = type(item)
            if kind is str or kind is bytes:
                size += len(item)
            elif kind in SMALL:
                continue
            elif kind is list and (packed := pack(item)):
                copy[key] = packed
                size += _SMALL_BYTES * len(item)
            elif kind is np.ndarray and item.dtype in _PLAIN_DTYPES:
                copy[key] = item.copy()
                size += item.nbytes
            else:
                try:
                    if kind is list and depth + 2 <= MAX_DEPTH and _DICT.issuperset(map(type, item)):
                        copy[key] = dicts = list(map(dict.copy, item))
                        size += _SMALL_BYTES * len(dicts) + _capture_members(dicts, dict.items, depth + 2)
                    else:
                        copy[key], item_size = capture(item, depth + 1)
                        size += item_size
                except TooDeep:
                    if depth:
                        raise
                    copy[key] = Unstorable(f"values nested more than {MAX_DEPTH} deep")
    return size


def _are_unlike(items: list[Any]) -> bool:
    """Empty arrays and lists fit among any arrays, as they have no type yet."""
    dtypes = {item.dtype for item in items if type(item) is np.ndarray and item.size}
    others = {type(item) for item in items if item is not None and type(item) is not np.ndarray and not _is_empty(item)}
    return len(dtypes) + len(others) > 1


def _is_empty(item: Any) -> bool:
    return type(item) is list and not item


def capture_each(values: Iterable[Any]) -> list[Any]:
    values = list(values)
    return values if SMALL.issuperset(map(type, values)) else [capture(value)[0] for value in values]


def capture_into(captured: list[Any], rows: Iterator[Any], budget: ByteBudget) -> bool:
    """Append copies of rows until they fill the budget, and return True, or until there are no more.

    This loop is what a save of small rows spends its time in, so dicts of immutable values are handled in line.
    """
    small, value_bytes, size = SMALL, FLAT_VALUE_BYTES, budget.used
    for row in rows:
        if type(row) is dict and row:
            row = row.copy()
            for item in row.values():
                if type(item) is int:
                    continue
                if type(item) is str or type(item) is bytes:
                    size += len(item)
                elif type(item) not in small:
                    size += ROW_BYTES + _capture_members((row,), dict.items, 0)
                    break
            else:
                keys = len(row)
                size += value_bytes * (keys if keys <= _WIDE_KEYS else max(_WIDE_KEYS, keys // _WIDE_DISCOUNT))
        else:
            row, row_size = capture(row)
            size += ROW_BYTES + row_size
        captured.append(row)
        if size >= budget.limit:
            return True
    budget.used = size
    return False


class TooDeep(Exception):
    """Unwinds at once, as a cycle has no end of branches."""


def _capture_leaf(value: Any, depth: int) -> tuple[Any, int]:
    kind = type(value)
    if kind is str or kind is bytes or kind is EncodedImage or kind in PACKED:
        return value, len(value) + _SMALL_BYTES
    if kind in SMALL:
        return value, _SMALL_BYTES
    if kind is np.ndarray and value.dtype in _PLAIN_DTYPES:
        return value.copy(), value.nbytes
    if kind is Unstorable:  # a row that another process captured
        return value, 0 if value.substitute is NO_SUBSTITUTE else capture(value.substitute, depth)[1]
    return _capture_unusual(value, depth)


def _capture_unusual(value: Any, depth: int) -> tuple[Any, int]:
    if is_instance(value, "torch", "Tensor"):
        try:
            value = tensor_as_array(value)
        except (TypeError, RuntimeError):
            return Unstorable(f"a {value.layout} tensor of {value.dtype}"), 0
    if isinstance(value, np.ma.MaskedArray):
        return Unstorable("a masked array"), 0
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUST":
            return capture(value.tolist(), depth)
        if not tensors.is_storable(value.dtype):
            return Unstorable(f"an array of {value.dtype}"), 0
        return np.array(value, value.dtype.newbyteorder("="), order="C"), value.nbytes
    if isinstance(value, np.generic) and tensors.is_storable(value.dtype):
        return value, _SMALL_BYTES
    if is_instance(value, "PIL.Image", "Image"):
        try:
            encoded = encode_image(value)
        except UnstorableImage as error:
            return Unstorable(str(error)), 0
        return encoded, len(encoded)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None, _SMALL_BYTES
    if isinstance(value, _TIMES):
        return value, _SMALL_BYTES
    if isinstance(value, str):
        return capture(str.__str__(value))
    if isinstance(value, tuple) and (named := tuple_like(value)):
        members, size = capture(tuple(value), depth)
        return named(*members), size
    if not isinstance(value, enum.Enum) or isinstance(value, int):
        for accepted, plain in _PLAIN_TYPES:
            if isinstance(value, accepted):
                return capture(plain(value), depth)
    what = f"a value of type {type(value).__qualname__}"
    if isinstance(value, uuid.UUID | pathlib.PurePath):
        return Unstorable(what, value), len(str(value))
    if (simpler := _simpler(value)) is NO_SUBSTITUTE:
        return Unstorable(what), 0
    substitute, size = capture(simpler, depth + isinstance(value, enum.Enum))
    return Unstorable(what, substitute), size


def _simpler(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if is_instance(value, "pydantic", "RootModel"):
        return value.root
    if is_instance(value, "pydantic", "BaseModel") or is_instance(value, "pydantic.v1", "BaseModel"):
        return dict(value)
    if is_instance(value, "pandas", "Period") or is_instance(value, "pandas", "Interval"):
        return str(value)
    return NO_SUBSTITUTE


_PLAIN_TYPES: list[tuple[Any, Any]] = [
    (bytes | bytearray | memoryview, bytes),
    (Mapping, dict),
    (tuple, tuple),
    (list, list),
    (int, int),
    (float, float),
    (complex, np.complex128),
]


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for an optional library, which cannot have made the value unless it is imported already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def tensor_as_array(tensor: Any) -> tensors.Array:
    """A torch tensor as an array that may share its memory."""
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")):  # torch hands these to NumPy only as integers
        bits = getattr(sys.modules["torch"], f"int{8 * tensor.element_size()}")
        return np.asarray(tensor.detach().view(bits).numpy(force=True)).view(tensors.dtype_named(name))
    return np.asarray(tensor.numpy(force=True))


def is_storable(captured: Any) -> bool:
    if isinstance(captured, dict):
        return all(map(is_storable, captured.values()))
    if isinstance(captured, list | tuple):
        return all(map(is_storable, captured))
    return not isinstance(captured, Unstorable)
