"""Named tuples, and lists that are used as tuples."""

import collections
import functools
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from snapshot._format import kinds


class ListRecord(list[Any]):
    """A captured list such as [array, label]. Its items are unlike, so each gets a column as a tuple's members do."""


@functools.lru_cache(1024)
def named_tuple(names: tuple[str, ...]) -> Any:
    """The class that stands for every named tuple with these fields. No user's class is needed to unpickle it."""
    members = {"__slots__": (), "__reduce__": lambda self: (_rebuild, (names, tuple(self)))}
    return type("Row", (collections.namedtuple("Row", names, rename=True),), members)


def _rebuild(names: tuple[str, ...], members: tuple[Any, ...]) -> Any:
    return named_tuple(names)(*members)


def field_names(value: Any) -> tuple[str, ...] | None:
    names = getattr(value, "_fields", None) if isinstance(value, tuple) else None
    is_named = isinstance(names, tuple) and len(names) == len(value) and all(type(name) is str for name in names)
    return names if is_named and names else None


def tuple_like(value: tuple[Any, ...]) -> Any:
    """Our class for a named tuple, or None for any other."""
    names = field_names(value)
    return named_tuple(names) if names else None


def tuple_builder(field: pa.Field) -> Callable[[Iterable[Any]], Any]:
    """What makes a value of a field of tuples from its members."""
    if kinds.has(field, kinds.AS_LIST):
        return list
    names = kinds.tuple_names(field.type)
    return functools.partial(tuple.__new__, named_tuple(names)) if names else tuple
