"""The user's code and data, on their way to a worker."""

import functools
import io
import marshal
import pickle
import sys
from types import CodeType
from typing import Any

import cloudpickle

from snapshot.errors import FailedPreconditionError

_CACHED_FUNCTION = type(functools.cache(len))


class _FunctionPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if type(value) is _CACHED_FUNCTION and _travels_by_value(value.__wrapped__):  # pickle would store only its name
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _travels_by_value(function: Any) -> bool:
    """As those of the main script do, and those within others, which a worker cannot import."""
    module = getattr(function, "__module__", None) or "__main__"
    by_value = ("__main__", *cloudpickle.list_registry_pickle_by_value())
    is_sent = any(f"{module}.".startswith(f"{name}.") for name in by_value) or module not in sys.modules
    return is_sent or "<" in getattr(function, "__qualname__", "")


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def dump(value: Any) -> bytes:
    file = io.BytesIO()
    _FunctionPickler(file).dump(value)
    return file.getvalue()


def load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise FailedPreconditionError(
            f"A worker cannot load the data or `map` ({type(error).__name__}: {error}). Install the same packages "
            "and modules wherever workers run."
        ) from None
