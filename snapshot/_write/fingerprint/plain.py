"""A quick digest for long lists of plain data, which are too many to walk in Python."""

import pickle
import types
from typing import Any

import msgspec
from xxhash import xxh3_64

_AT_ONCE = 1024


class _OnlyPlain(pickle.Pickler):
    """Pickle asks here about all but the built-in scalars and containers, and msgpack would pass over their types."""

    def reducer_override(self, value: Any) -> Any:
        raise TypeError


def plain_digest(items: list[Any]) -> str | None:
    """None if they hold anything else."""
    state = xxh3_64()
    try:
        for start in range(0, len(items), _AT_ONCE):
            some = items[start : start + _AT_ONCE]
            _OnlyPlain(types.SimpleNamespace(write=len)).dump(some)
            state.update(msgspec.msgpack.encode(some, order="deterministic"))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    return state.hexdigest()
