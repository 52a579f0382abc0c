"""Lists of plain ints or floats, such as token ids, copied and checked in one call.

`marshal` writes each small int as the tag `i` and four bytes, and each float as `g` and eight. Any other value has
another tag, so the tags prove what the list holds. That is several times as quick as looking at each value's type.
"""

import marshal
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

_VERSION, _HEADER = 2, 5  # the last version that never writes references


class PackedList(bytes):
    __slots__ = ()
    tag: ClassVar[bytes]
    layout: ClassVar[np.dtype[Any]]
    width: ClassVar[int]


class _Ints(PackedList):
    __slots__ = ()
    tag, layout, width = b"i", np.dtype([("tag", "u1"), ("value", "<i4")]), 5


class _Floats(PackedList):
    __slots__ = ()
    tag, layout, width = b"g", np.dtype([("tag", "u1"), ("value", "<f8")]), 9


_INT_TAGS = slice(_HEADER, None, _Ints.width)
_PACKED_AS: dict[type, tuple[type[PackedList], bytes, slice]] = {
    int: (_Ints, _Ints.tag, _INT_TAGS),
    float: (_Floats, _Floats.tag, slice(_HEADER, None, _Floats.width)),
}
PACKED = frozenset({_Ints, _Floats})


def pack(values: list[Any]) -> PackedList | None:
    """None unless the list holds only floats, or only ints of 32 bits."""
    if not values or (first := type(values[0])) not in _PACKED_AS or type(values[-1]) is not first:
        return None
    kind, tag, tags = _PACKED_AS[first]
    try:
        data = marshal.dumps(values, _VERSION)
    except ValueError:
        return None
    return kind(data) if data[tags] == tag * len(values) else None


def pack_ints(lists: tuple[list[Any], ...]) -> bytes | None:
    """Many lists in one call. None unless they hold only ints of 32 bits.

    The header of a list or a tuple is as wide as an int, with a tag of its own and then its length.
    """
    try:
        data = marshal.dumps(lists, _VERSION)
    except ValueError:
        return None
    return data if data[_INT_TAGS].translate(None, b"i") == b"[" * len(lists) else None


def joined_ints(packs: list[bytes]) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """From `pack_ints`: the values end to end, and the length of each list."""
    items = np.frombuffer(b"".join(packs), _Ints.layout)
    are_ints = items["tag"] == ord("i")
    headers = items[np.flatnonzero(~are_ints)]
    return items["value"][are_ints].astype(np.int64), headers["value"][headers["tag"] == ord("[")]


def packed_apart(data: bytes) -> Iterator[PackedList | list[Any]]:
    """From `pack_ints`: each list as it is when captured alone."""
    return (pack(values) or values for values in marshal.loads(data))


def values_of(packed: PackedList) -> np.ndarray[Any, Any]:
    values = np.frombuffer(packed, packed.layout, offset=_HEADER)["value"]
    return values.astype(f"{values.dtype.kind}8")


def joined(lists: list[Any]) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]] | None:
    """The values end to end and the length of each list, if all are empty or packed alike."""
    filled = list(filter(None, lists))
    kinds = set(map(type, filled))
    if len(kinds) != 1 or not issubclass(kind := kinds.pop(), PackedList):
        return None
    values = np.frombuffer(b"".join([packed[_HEADER:] for packed in filled]), kind.layout)["value"]
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    return values.astype(f"{values.dtype.kind}8"), (sizes - _HEADER).clip(0) // kind.width


def unpacked(value: Any) -> Any:
    """A captured value with plain lists throughout."""
    kind = type(value)
    if kind is dict:
        return {key: unpacked(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(unpacked, value))
    if isinstance(value, tuple):
        return tuple.__new__(kind, map(unpacked, value))
    return marshal.loads(value) if kind in PACKED else value
