"""Lists of plain ints or floats, such as token ids, copied and checked in one call.

`marshal` writes each small int as the tag `i` and four bytes, and each float as `g` and eight. Any other value has
another tag, so the tags prove what the list holds. That is several times as quick as looking at each value's type.
"""

import marshal
from typing import Any

import numpy as np

_VERSION, _HEADER = 2, 5  # the last version that never writes references
_LAYOUTS = {int: (b"i", "<i4", np.int64), float: (b"g", "<f8", np.float64)}
_WIDTHS = {int: 5, float: 9}


class Packed:
    __slots__ = ("count", "data", "kind")

    def __init__(self, data: bytes, count: int, kind: type) -> None:
        self.data, self.count, self.kind = data, count, kind

    def __len__(self) -> int:
        return self.count


def pack(values: list[Any]) -> Packed | None:
    """None unless the list holds only floats, or only ints of 32 bits."""
    kind = type(values[0]) if values else str
    if kind not in _WIDTHS or type(values[-1]) is not kind:
        return None
    try:
        data = marshal.dumps(values, _VERSION)
    except ValueError:
        return None
    return (
        Packed(data, len(values), kind) if data[_HEADER :: _WIDTHS[kind]] == _LAYOUTS[kind][0] * len(values) else None
    )


def joined(lists: list[Any]) -> np.ndarray[Any, Any] | None:
    """The values end to end, if all the lists are empty or packed alike."""
    filled = list(filter(None, lists))
    if set(map(type, filled)) != {Packed} or len(kinds := {packed.kind for packed in filled}) > 1:
        return None
    _, stored, widened = _LAYOUTS[kinds.pop()]
    data = b"".join([packed.data[_HEADER:] for packed in filled])
    return np.frombuffer(data, [("tag", "u1"), ("value", stored)])["value"].astype(widened)


def unpacked(value: Any) -> Any:
    """A captured value with plain lists throughout."""
    kind = type(value)
    if kind is dict:
        return {key: unpacked(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind(map(unpacked, value))
    return marshal.loads(value.data) if kind is Packed else value
