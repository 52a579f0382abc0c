"""What `snapshot log` says of a save. Objects are named and never printed, as they may hold a password."""

import functools
import os
from typing import Any

from snapshot._read.dataset import Dataset, rows_of
from snapshot._storage.urls import scheme_of, without_credentials
from snapshot._table.records import Origin
from snapshot._write.sources.files import Files
from snapshot._write.sources.input_file import printable

_MOST_INPUTS = 20


def origin_of(data: Any, function: Any, mode: str) -> Origin:
    inputs = [without_credentials(printable(text)) for text in _inputs(data)]
    if len(inputs) > _MOST_INPUTS:
        inputs[_MOST_INPUTS - 1 :] = [f"and {len(inputs) - _MOST_INPUTS + 1:,} more"]
    return Origin(mode, inputs, None if function is None else _name_of(function))


def _inputs(data: Any) -> list[str]:
    if isinstance(data, str | os.PathLike | Files):
        patterns = data.patterns if isinstance(data, Files) else [os.fsdecode(data)]
        return [p if p == "-" or scheme_of(p) else os.path.abspath(os.path.expanduser(p)) for p in patterns]
    if isinstance(data, Dataset):
        return list(dict.fromkeys(f"{v.store.url} version {v.head.version}" for v in rows_of(data).versions()))
    return [_name_of(data)]


def _name_of(value: Any) -> str:
    while isinstance(value, functools.partial):
        value = value.func
    named = value if callable(value) and isinstance(getattr(value, "__qualname__", None), str) else type(value)
    module = getattr(named, "__module__", None)
    return str(named.__qualname__) if module in (None, "builtins", "__main__") else f"{module}.{named.__qualname__}"
