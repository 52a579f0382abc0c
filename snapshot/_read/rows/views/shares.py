"""The shares that a split is asked for."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

from snapshot.errors import InvalidArgumentError


class Share(NamedTuple):
    name: str
    fraction: float

    def check_count(self, count: int, among: int, way_out: str) -> None:
        if not count and self.fraction * among >= 1:
            raise InvalidArgumentError(
                f"The part {self.name!r} of this split is empty, though its share of {among:,} rows is "
                f"{round(self.fraction * among):,}. {way_out}"
            )


def check_shares(shares: Any) -> None:
    example = 'such as {"train": 0.98, "test": 0.02}'
    if not isinstance(shares, Mapping) or not shares or not all(isinstance(name, str) for name in shares):
        raise InvalidArgumentError(f"split takes a dict of names and shares, {example}, not {shares!r}.")
    for name, share in shares.items():
        if isinstance(share, bool) or not isinstance(share, numbers.Real) or not float(share) > 0:
            raise InvalidArgumentError(f"The share of {name!r} must be a number above 0, not {share!r}.")
    if not math.isclose(total := math.fsum(shares.values()), 1, abs_tol=1e-6):
        raise InvalidArgumentError(f"The shares add up to {total:g}, not 1. Give fractions, {example}.")
