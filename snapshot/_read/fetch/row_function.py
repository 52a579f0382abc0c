"""A loader's `map`, and the generator of random numbers that it may ask for."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot._read.plan.randomness import Numbers, key_of
from snapshot.errors import InvalidArgumentError


@dataclass(frozen=True)
class RowFunction:
    function: Callable[..., Any]
    seed: int | None  # None if it takes no `rng`

    def apply(self, rows: list[Any], epoch: int, numbers: Numbers) -> list[Any]:
        if self.seed is None:
            return [self.function(row) for row in rows]
        key = key_of(self.seed, epoch, "map")
        generators = (np.random.Generator(np.random.PCG64([key, number])) for number in numbers.tolist())
        return [self.function(row, rng=rng) for row, rng in zip(rows, generators, strict=True)]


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
