"""A loader's `map`, and the generator of random numbers that it may ask for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import CoroutineType, GeneratorType
from typing import Any, NamedTuple

import numpy as np

from snapshot._read.plan.randomness import Numbers, key_of
from snapshot.errors import InvalidArgumentError

_NO_ROWS = {
    type(None): "None. To leave rows out, use ds.filter, or raise in map and pass max_errors",
    GeneratorType: "a generator. To make several rows of one, use snapshot.save(ds, path, map=function)",
    CoroutineType: "a coroutine. Use a plain function with threads, or snapshot.save(ds, path, map=function)",
}


class UnusableResultError(InvalidArgumentError):
    """A mistake in the function, which `max_errors` does not pass over."""


class FailedRow(NamedTuple):
    """In the place of a row."""

    error: Exception


@dataclass(frozen=True)
class RowFunction:
    function: Callable[..., Any]
    seed: int | None  # None if it takes no `rng`

    def apply(self, rows: list[Any], epoch: int, numbers: Numbers) -> list[Any]:
        results: list[Any] = []
        key = None if self.seed is None else key_of(self.seed, epoch, "map")
        for row in rows:  # a call of our own for each would cost more than many functions do
            try:
                if type(row) is FailedRow:
                    result = row
                elif key is None:
                    result = self.function(row)
                else:
                    rng = np.random.Generator(np.random.PCG64([key, numbers.item(len(results))]))
                    result = self.function(row, rng=rng)
            except Exception as error:
                result = FailedRow(error)
            results.append(_unusable(result) if type(result) in _NO_ROWS and result is not row else result)
        return results


def _unusable(result: Any) -> FailedRow:
    if result is not None:
        result.close()
    return FailedRow(UnusableResultError(f"A loader's map must return a row, but gave {_NO_ROWS[type(result)]}."))


def row_function(function: object, seed: int) -> RowFunction | None:
    if function is None:
        return None
    if not callable(function):
        raise InvalidArgumentError(f"map must be a function that takes a row, not {function!r}.")
    return RowFunction(function, seed if _takes_rng(function) else None)


def _takes_rng(function: Callable[..., Any]) -> bool:
    try:
        # A torch module's `__call__` takes anything, and hands it to `forward`.
        _, *after_the_row = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # some built-in functions have no signature
        return False
    return any(parameter.name == "rng" and parameter.default is parameter.empty for parameter in after_the_row)
