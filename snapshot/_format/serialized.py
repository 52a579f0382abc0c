"""Values that fit no one column type, each kept whole: as JSON where that holds them, and otherwise as MessagePack.

In the second form, which is called mixed, every array starts with a tag that says what the rest of it is.
"""

import datetime as dt
import decimal
import json
import pathlib
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from snapshot._arguments import import_extra
from snapshot._format import kinds, surrogates, tensors
from snapshot._format.capture import NO_SUBSTITUTE, Unstorable, capture
from snapshot._format.images import EncodedImage, decode_image
from snapshot._format.packed import unpacked
from snapshot._format.tuples import field_names, named_tuple

_SCALARS = frozenset({type(None), bool, float})
_MOST_JSON_BITS = 14_000  # Python reads and writes no int of more than 4,300 digits
_PATHS = {"path": pathlib.Path, "posix path": pathlib.PurePosixPath, "windows path": pathlib.PureWindowsPath}

_to_json = json.JSONEncoder(separators=(",", ":")).encode


def substitute(value: Any, exact: bool) -> Any:
    """What is stored for a captured value, leaving what it holds as it is."""
    while type(value) is Unstorable and value.substitute is not NO_SUBSTITUTE:
        value = value.substitute
        if isinstance(value, pathlib.PurePath) and not exact:
            return str(value)
    return value


def simplified(value: Any, substitutes: bool, exact: bool) -> Any:
    """A captured value as a column would give it back."""
    kind = type(value)
    if kind is str or kind is int or kind in _SCALARS:
        return value
    if kind is dict:
        return {key: simplified(item, substitutes, exact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [simplified(item, substitutes, exact) for item in value]
        return items if isinstance(value, list) else tuple.__new__(kind, items)
    if kind is Unstorable and substitutes and value.substitute is not NO_SUBSTITUTE:
        return simplified(substitute(value, exact), substitutes, exact)
    if isinstance(value, np.generic) and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1 and not exact:
        return value.item()
    return unpacked(value)


def is_json(value: Any, exact: bool) -> bool:
    kind = type(value)
    if kind is str:
        return not (exact and surrogates.has_half(value))  # JSON would join two halves that meet
    if kind is dict:
        return all(type(key) is str and is_json(key, exact) and is_json(item, exact) for key, item in value.items())
    if kind is list:
        return all(is_json(item, exact) for item in value)
    return bool(value.bit_length() <= _MOST_JSON_BITS) if kind is int else kind in _SCALARS


def column(values: list[Any], kind: bytes | None) -> pa.Array:
    """It has no nulls, since None too is a value here. Raises TypeError for what cannot be stored."""
    if kind == kinds.JSON:
        return kinds.strings(list(map(_to_json, values)), pa.string())
    return kinds.strings([msgspec.msgpack.encode(_tagged(value)) for value in values], pa.binary())


def from_mixed(data: bytes) -> Any:
    return _untagged(msgspec.msgpack.decode(data))


def _tagged(value: Any) -> Any:
    kind = type(value)
    if kind in _SCALARS or kind is bytes:
        return value
    if kind is str:
        return ["str", value.encode(errors="surrogatepass")] if surrogates.has_half(value) else value
    if kind is int:
        return value if -(2**63) <= value < 2**64 else ["int", hex(value)]
    if kind is dict:
        return ["dict", *(_tagged(part) for item in value.items() for part in item)]
    if names := field_names(value):
        return ["named tuple", _tagged(names), *map(_tagged, value)]
    if isinstance(value, list) or kind is tuple:
        return ["tuple" if kind is tuple else "list", *map(_tagged, value)]
    if kind is EncodedImage:
        return ["image", bytes(value)]
    if (kind is np.ndarray or isinstance(value, np.generic)) and tensors.is_storable(value.dtype):
        dtype, data = value.dtype.name, value.tobytes()
        return ["array", dtype, data, *value.shape] if kind is np.ndarray else ["scalar", dtype, data]
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return ["decimal" if isinstance(value, decimal.Decimal) else "uuid", str(value)]
    if isinstance(value, pathlib.PurePath):
        return [next(tag for tag, base in _PATHS.items() if isinstance(value, base)), _tagged(str(value))]
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return _tagged_time(value)
    if kind is Unstorable:
        raise TypeError(value.what)
    return _tagged(simplified(capture(value)[0], substitutes=True, exact=True))  # a key, or read from a column


def _tagged_time(value: Any) -> list[Any]:
    if isinstance(value, dt.timedelta):
        return ["timedelta", value.days, value.seconds, value.microseconds, getattr(value, "nanoseconds", 0)]
    if not isinstance(value, dt.datetime | dt.time):
        return ["date", value.toordinal()]
    offset = value.utcoffset()
    zone = getattr(value.tzinfo, "key", None) or (None if offset is None else _tagged_time(offset))
    clock = [value.hour, value.minute, value.second, value.microsecond]
    if isinstance(value, dt.time):
        return ["time", zone, value.fold, *clock]
    return ["datetime", zone, value.fold, getattr(value, "nanosecond", 0), value.year, value.month, value.day, *clock]


def _untagged(value: Any) -> Any:
    return _BUILDERS[value[0]](*map(_untagged, value[1:])) if type(value) is list else value


def _zone(zone: str | dt.timedelta | None) -> dt.tzinfo | None:
    return None if zone is None else zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _pandas() -> Any:
    return sys.modules.get("pandas") or import_extra("pandas", "pandas", "Reading times with nanoseconds")


def _datetime(zone: Any, fold: int, nanoseconds: int, *parts: Any) -> Any:
    value = dt.datetime(*parts).replace(tzinfo=_zone(zone), fold=fold)
    return _pandas().Timestamp(value) + _pandas().Timedelta(nanoseconds) if nanoseconds else value


def _timedelta(days: int, seconds: int, microseconds: int, nanoseconds: int) -> Any:
    value = dt.timedelta(days, seconds, microseconds)
    return _pandas().Timedelta(nanoseconds) + value if nanoseconds else value


def _array(dtype: str, data: bytes, *shape: int) -> Any:
    return np.frombuffer(data, tensors.dtype_named(dtype)).reshape(shape).copy()


_BUILDERS: dict[str, Callable[..., Any]] = {
    "str": lambda data: data.decode(errors="surrogatepass"),
    "int": lambda digits: int(digits, 16),
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "list": lambda *items: list(items),
    "tuple": lambda *members: members,
    "named tuple": lambda names, *members: named_tuple(names)(*members),
    "image": decode_image,
    "array": _array,
    "scalar": lambda dtype, data: _array(dtype, data)[()],
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "date": dt.date.fromordinal,
    "time": lambda zone, fold, *clock: dt.time(*clock).replace(tzinfo=_zone(zone), fold=fold),
    "datetime": _datetime,
    "timedelta": _timedelta,
    **_PATHS,
}
