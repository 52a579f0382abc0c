"""The user's code and data, on their way to a worker."""

import io
import marshal
import pickle
from types import CodeType
from typing import Any

import cloudpickle

from snapshot.errors import FailedPreconditionError


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def dump(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def load(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:
        raise FailedPreconditionError(
            f"A worker cannot load the data or `map` ({type(error).__name__}: {error}). Install the same packages "
            "and modules wherever workers run."
        ) from None
