"""The types of data in memory, which its stamp passes over: there a date is its text, and a tuple is a list."""

import dataclasses
import datetime
import zoneinfo
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.capture import is_instance
from snapshot._format.foreign import hub_features
from snapshot._write.fingerprint.stamps import digest

_MOST_ITEMS, _MOST_WITHIN, _MOST_KEYS, _DEEPEST = 256, 4, 1000, 4


def types_of(data: Any) -> list[str]:
    """Of columns, or of a sample of the items, as whatever changes one row's types mostly changes them all."""
    if isinstance(data, pa.Table):
        return [repr(hub_features(data.schema))]
    return sorted(_types(data, (), _MOST_ITEMS))


def _types(value: Any, path: tuple[str, ...], most: int) -> set[str]:
    found = {f"{path}: {_words(value)}"}
    if len(path) > _DEEPEST:
        return found
    if isinstance(value, Mapping):
        named = value.items() if len(value) <= _MOST_KEYS else ()
        return found.union(*(_types(item, (*path, key), most) for key, item in named if isinstance(key, str)))
    if dataclasses.is_dataclass(type(value)):
        return found | _types(getattr(value, "__dict__", {}), path, most)
    if is_instance(value, "pandas", "Series") and value.dtype == object:
        value = value.to_numpy()
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.ravel()
    elif not isinstance(value, list | tuple):
        return found
    is_a_row = isinstance(value, tuple) and len(value) <= _MOST_ITEMS
    sample = value if is_a_row else value[:: len(value) // most + 1]
    return found.union(*(_types(item, (*path, "[]"), _MOST_WITHIN) for item in sample))


def _words(value: Any) -> str:
    name = type(value).__name__
    if isinstance(value, datetime.datetime | datetime.time):
        zone = value.tzinfo  # another kind may be printed with its address
        return f"{name} {zone if isinstance(zone, datetime.timezone | zoneinfo.ZoneInfo) else type(zone).__name__}"
    if isinstance(value, tuple):
        return f"tuple {getattr(value, '_fields', '')}"
    if isinstance(value, np.ndarray):
        return f"{name} {value.dtype}"
    if is_instance(value, "pandas", "Series") or is_instance(value, "polars", "Series"):
        is_categorical = str(value.dtype) == "category"
        return f"{name} {(digest(value.dtype.categories), value.dtype.ordered) if is_categorical else value.dtype}"
    return name
