"""Dealing a run of things to two sides in a fixed ratio, in closed form: no table, and no replay."""

from collections.abc import Callable
from typing import Any

from snapshot._read.plan.randomness import Numbers

WHOLE = 1 << 31  # ratios and phases are counted in these parts of 1


def ratio_of(part: float, whole: float) -> int:
    """Neither side is left with nothing."""
    return min(max(round(WHOLE * (part / whole)), 1), WHOLE - 1)


def portion(count: Any, ratio: Any, phase: Any) -> Numbers:
    """How many of the first `count` go to the side that has `ratio`. The other side gets the rest."""
    dealt: Numbers = (count >> 31) * ratio + (((count & (WHOLE - 1)) * ratio + phase) >> 31)
    return dealt


def portion_for(counts: Numbers) -> Callable[[Any, Any, Any], Numbers]:
    """For counts up to one more than these. Small ones cannot overflow, which saves over half the work."""
    return portion if counts.max(initial=0) >= WHOLE else lambda count, ratio, phase: (count * ratio + phase) >> 31


def place_of(number: Numbers, ratio: int, phase: Any) -> Numbers:
    """Which of all the things is that side's `number`-th, both counted from 0."""
    cycles, rest = divmod(number, ratio)
    place: Numbers = cycles * WHOLE + ((rest + 1) * WHOLE - phase - 1) // ratio
    return place


def other_side(ratio: int, phase: Any) -> tuple[int, Any]:
    """The ratio and phase that deal exactly the rest."""
    return WHOLE - ratio, WHOLE - 1 - phase
