"""What Arrow's JSON reader does not tell: which floats were written as integers, and which nulls were written."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any, TypedDict

import msgspec
import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.facts import GIVEN_INT, Fact
from snapshot._format.given import Notes
from snapshot._format.kinds import FieldPath


def notes_of(data: bytes, schema: pa.Schema, in_doubt: list[Fact]) -> Notes | None:
    """Of lines that Arrow has read, or None if they are not quite JSON after all."""
    if not in_doubt:
        return {}
    decode = _decoder(pa.struct(list(schema)), frozenset(path for path, _ in in_doubt))
    try:
        found: dict[FieldPath, list[Any]] = {(): decode(data)}
    except (ValueError, msgspec.MsgspecError):
        return None
    notes: Notes = {}
    for path, what in in_doubt:
        if what == GIVEN_INT:
            values = _values_at(path, found)
            flags = map(isinstance, values, itertools.repeat(int))
        else:
            values = _values_at(path[:-1], found)
            held = map(dict.get, values, itertools.repeat(path[-1]), itertools.repeat(False))
            flags = map(operator.is_, held, itertools.repeat(None))
        if (mask := np.frombuffer(bytes(flags), bool)).any():
            notes[path, what] = mask
    return notes


def _values_at(path: FieldPath, found: dict[FieldPath, list[Any]]) -> list[Any]:
    """Those that are not None."""
    if path not in found:
        outer = _values_at(path[:-1], found)
        are_lists = outer and type(outer[0]) is list
        inner = itertools.chain.from_iterable(outer) if are_lists else map(dict.get, outer, itertools.repeat(path[-1]))
        found[path] = [value for value in inner if value is not None]
    return found[path]


@functools.lru_cache(16)
def _decoder(row: pa.DataType, paths: frozenset[FieldPath]) -> Callable[[bytes], list[Any]]:
    """It passes over all other keys, which takes a fraction of the time."""
    return msgspec.json.Decoder(_narrowed(row, set(paths))).decode_lines


def _narrowed(type_: pa.DataType, paths: set[FieldPath]) -> Any:
    def within(key: str) -> set[FieldPath]:
        return {path[1:] for path in paths if path and path[0] == key}

    if pa.types.is_struct(type_):
        keys = {key: _narrowed(type_[key].type, within(key)) | None for key in {path[0] for path in paths if path}}
        return TypedDict("Keys", keys, total=False)  # type: ignore[operator]
    if pa.types.is_list(type_):
        return list[_narrowed(type_.value_type, within(kinds.ITEM)) | None]  # type: ignore[misc]
    return int | float | str | bool
