"""The digest of one value: an item, an option, or a function with all that it holds."""

from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot._write.fingerprint.arrays import array_digest
from snapshot._write.fingerprint.walker import Walker

_DEEPEST_SORTED = 6  # as deep as rows are shredded, which forgets the order and the class of their keys


def digest(value: Any) -> str:
    """It passes over the order of keys. It is quick for plain data, in which it takes a tuple for a list."""
    try:
        return xxh3_64_hexdigest(msgspec.msgpack.encode(value, enc_hook=_stand_in, order="deterministic"))
    except (TypeError, ValueError, OverflowError, RecursionError, BufferError):  # huge integers, odd keys, cycles
        return Walker().whole(_in_order(value, _DEEPEST_SORTED), "value")


def _in_order(value: Any, depth: int) -> Any:
    if depth and type(value) is list:
        return [_in_order(item, depth - 1) for item in value]
    if depth and type(value) is dict and all(isinstance(key, str) for key in value):
        return {str.__str__(key): _in_order(value[key], depth - 1) for key in sorted(value)}
    return value


def _stand_in(value: Any) -> Any:
    if isinstance(value, str | bytes | int | float) and not isinstance(value, np.generic):
        return repr(value)
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OTV":
        return [value.dtype.name, value.shape, array_digest(np.asarray(value))]
    return Walker().whole(value, "value")
