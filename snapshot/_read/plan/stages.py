"""A mixture's weights, stage by stage."""

import math
import numbers
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from snapshot._arguments import whole_number
from snapshot._read.plan.blend import Stage
from snapshot.errors import InvalidArgumentError

SCALE = 1 << 32  # what a stage's weights add up to, so that 1 to 3 and 0.25 to 0.75 are the same
_LEAST_SHARE_OF = 64  # a rare source still needs a few blocks for each rank


def names_in(stages: list[Stage]) -> set[str]:
    return {name for stage in stages for name, _ in stage.weights}


def window_bytes(shuffle_bytes: int, stages: list[Stage]) -> dict[str, int]:
    """Each source's part of the buffer. Its first stage decides, so later ones change no order."""
    sizes: dict[str, int] = {}
    for stage in reversed(stages):
        least = SCALE // max(len(stage.weights), _LEAST_SHARE_OF)
        shares = {name: max(weight, least) for name, weight in stage.weights}
        whole = sum(shares.values())
        sizes |= {name: max(shuffle_bytes * share // whole, 1) for name, share in shares.items()}
    return sizes


def no_rows(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The source {name!r} has a weight, but no rows. Check its filter and path, or give it no weight."
    )


def checked_stages(weights: Any, names: Sequence[str]) -> list[Stage]:
    given = [(0, weights)] if isinstance(weights, Mapping) else weights
    is_pairs = isinstance(given, Sequence) and all(isinstance(each, Sequence) and len(each) == 2 for each in given)
    if not is_pairs or not given or not all(isinstance(each[1], Mapping) for each in given):
        raise InvalidArgumentError(
            f"weights must be {{name: number}}, or stages [(0, {{...}}), (first_row, {{...}})], not {weights!r}."
        )
    stages: list[Stage] = []
    last = -1
    for first_row, stage_weights in given:
        first_row = whole_number("A stage's first row", first_row)
        if first_row <= last or (last < 0 < first_row):
            raise InvalidArgumentError(
                f"The stages must start at row 0 and rise, but they start at {[each[0] for each in given]}."
            )
        last, scaled = first_row, scaled_weights(_checked_weights(stage_weights, names, first_row))
        if not stages or stages[-1].weights != scaled:  # a stage that changes nothing must not change the order
            stages.append(Stage(min(first_row, 2**61), scaled))
    return stages


def _checked_weights(weights: Mapping[str, Any], names: Sequence[str], first_row: int) -> Mapping[str, float]:
    for name, weight in weights.items():
        if name not in names:
            raise InvalidArgumentError(
                f"weights names {name!r}, which is no source. The sources are: {', '.join(names)}."
            )
        if isinstance(weight, bool) or not isinstance(weight, numbers.Real) or not _is_in_range(weight):
            raise InvalidArgumentError(f"The weight of {name!r} must be a finite number of at least 0, not {weight!r}.")
    if not any(weights.values()):
        raise InvalidArgumentError(f"The weights from row {first_row:,} are all zero. Give some source a weight.")
    return weights


def _is_in_range(weight: Any) -> bool:
    return bool(0 <= (weight if isinstance(weight, int) else float(weight)) <= sys.float_info.max)


def scaled_weights(weights: Mapping[str, float]) -> tuple[tuple[str, int], ...]:
    most = float(max(weights.values()))
    total = math.fsum(float(weight) / most for weight in weights.values())
    return tuple((n, max(round(float(w) / most / total * SCALE), 1)) for n, w in sorted(weights.items()) if w)
