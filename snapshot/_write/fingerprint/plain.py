"""A quick digest for long lists, which are too many to walk in Python. It sees every value, type and order."""

import datetime
import decimal
import pickle
import types
import uuid
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
from xxhash import xxh3_64

from snapshot._write.fingerprint.arrays import array_digest

_WITHOUT_SETS = 3  # this protocol has no code for a set, so the pickler asks about its class
_TIMES = (datetime.datetime, datetime.date, datetime.time, datetime.timedelta, datetime.timezone, zoneinfo.ZoneInfo)
_PICKLED_BY_VALUE = frozenset({*_TIMES, decimal.Decimal, uuid.UUID, bytearray, complex})


class _PlainPickler(pickle.Pickler):
    def __init__(self, write: Callable[[bytes], None], of_others: Callable[[Any], Any]) -> None:
        super().__init__(types.SimpleNamespace(write=write), _WITHOUT_SETS)
        self.fast = True  # no references, so equal values are written as identical ones are
        self._of_others = of_others

    def reducer_override(self, value: Any) -> Any:
        """It is asked about all but the built-in scalars and containers."""
        if value is set or value is frozenset:
            raise ValueError("a set has another order in each process")
        if value is slice or type(value) in _PICKLED_BY_VALUE:
            return NotImplemented
        if (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
            return slice, (type(value).__name__, value.dtype.str, (value.shape, array_digest(np.asarray(value))))
        if type(value) is type and value in _PICKLED_BY_VALUE:
            return NotImplemented
        return slice, (self._of_others(value),)


def plain_digest(items: list[Any], of_others: Callable[[Any], Any]) -> str | None:
    """None if they hold a set or a cycle. `of_others` gives a plain value for each object."""
    state = xxh3_64()
    try:
        _PlainPickler(state.update, of_others).dump(items)
    except (ValueError, RecursionError):
        return None
    return state.hexdigest()
