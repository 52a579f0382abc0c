"""The digest of one value: an item, an option, or a function with all that it holds."""

from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot._write.fingerprint.arrays import array_digest
from snapshot._write.fingerprint.walker import Walker


def digest(value: Any) -> str:
    """It is quick for plain data, in which it passes over the order of keys, and takes a tuple for a list."""
    try:
        return xxh3_64_hexdigest(msgspec.msgpack.encode(value, enc_hook=_stand_in, order="deterministic"))
    except (TypeError, ValueError, OverflowError, RecursionError, BufferError):  # huge integers, odd keys, cycles
        return Walker().whole(value, "value")


def _stand_in(value: Any) -> Any:
    if isinstance(value, str | bytes | int | float) and not isinstance(value, np.generic):
        return repr(value)
    if (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind not in "OTV":
        return [value.dtype.name, value.shape, array_digest(np.asarray(value))]
    return Walker().whole(value, "value")
