"""JSON for every value that a row can hold."""

import cmath
import datetime
import io
import json
import pathlib
from typing import Any

import msgspec
import numpy as np

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_CALENDAR_UNITS = {"Y": "P{}Y", "M": "P{}M"}
_DIGITS_OF_UNIT = {"ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}


def simpler(value: Any) -> Any:
    """A stand-in for a value that msgspec does not know."""
    if isinstance(value, np.ndarray | np.generic):
        return _from_numpy(np.asarray(value))
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, datetime.datetime):  # pandas's, which has nanoseconds
        return value.isoformat().replace("+00:00", "Z")
    if hasattr(value, "to_timedelta64"):
        return _duration(value.to_timedelta64())
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, pathlib.PurePath):
        return str(value)
    if hasattr(value, "getbands"):  # a PIL image
        file = io.BytesIO()
        exif = value.info.get("exif", b"")  # its rotation
        value.save(file, "PNG" if value.mode in _PNG_MODES else "TIFF", compress_level=1, exif=exif)
        return file.getvalue()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON; try --format arrow")


def _from_numpy(array: np.ndarray[Any, Any]) -> Any:
    if array.dtype.kind in "mM":
        if array.ndim:
            return [_from_numpy(np.asarray(part)) for part in array]
        return None if np.isnat(array) else str(array) if array.dtype.kind == "M" else _duration(array[()])
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], axis=-1)
    return array.tolist()


def _duration(value: Any) -> str:
    unit = np.datetime_data(value.dtype)[0]
    digits = _DIGITS_OF_UNIT.get(unit, 0)
    count = int(value.astype(f"m8[{unit if digits or unit in _CALENDAR_UNITS else 's'}]").astype(np.int64))
    seconds, fraction = divmod(abs(count), 10**digits)
    number = f"{seconds}.{fraction:0{digits}}".rstrip("0") if fraction else seconds
    return "-" * (count < 0) + _CALENDAR_UNITS.get(unit, "PT{}S").format(number)


_ENCODER = msgspec.json.Encoder(enc_hook=simpler)


def as_builtins(value: Any) -> Any:
    """With only the types that JSON has."""
    return msgspec.to_builtins(value, enc_hook=simpler)


def json_lines(values: list[Any], nan_as_null: bool = False) -> bytes:
    """NaN and the infinities are spelled as Python's `json` spells them. msgspec, which is quicker, writes null."""
    try:
        data = _ENCODER.encode_lines(values)
        if nan_as_null or b"null" not in data or not _has_non_finite(values):
            return data
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can escape but UTF-8 cannot hold
        pass
    plain = as_builtins(values)
    if nan_as_null:
        plain = json.loads(json.dumps(plain), parse_constant=lambda _: None)
    text = "".join(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n" for value in plain)
    return text.encode(errors="backslashreplace")


def json_text(value: Any) -> str:
    return json_lines([value])[:-1].decode()


def _has_non_finite(values: list[Any] | tuple[Any, ...]) -> bool:
    for value in values:
        kind = type(value)
        if kind is str or kind is int or value is None:
            continue
        if kind is float or kind is complex:
            found = not cmath.isfinite(value)
        elif kind is dict or isinstance(value, list | tuple):
            found = _has_non_finite(tuple(value.values()) if kind is dict else value)
        else:
            found = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fcV"
            found = found and not np.isfinite(value).all()
        if found:
            return True
    return False
