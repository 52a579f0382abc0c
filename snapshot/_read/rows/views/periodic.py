"""One part of all the whole numbers. It needs no table of them, so a split of any size starts at once."""

import functools
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.portions import place_of, portion
from snapshot._read.plan.randomness import Numbers, hashes, key_of
from snapshot._read.plan.sorting import distinct, grouped

_PERIOD = 128  # a part is at most a quarter of this from its share
_PATTERNS = 2048
_DENSE = 8  # up to so many times their count, listing the part between some numbers is quicker than testing each

Ratio = tuple[int, int]  # and its phase


class Periodic:
    """In each period, the parts get their counts in closed form, and a pattern says which numbers those are."""

    def __init__(self, key: int, earlier: list[Ratio], own: Ratio) -> None:
        self._key, self._earlier, self._own = key, earlier, own

    def holds(self, numbers: Numbers) -> Numbers:
        """A bool for each of one number or more."""
        low, stop = int(numbers.min()), int(numbers.max()) + 1
        if stop - low > _DENSE * len(numbers):
            is_own: Numbers = self.count_before(numbers + 1) > self.count_before(numbers)
            return is_own
        is_own = np.zeros(stop - low, bool)
        is_own[self.pick(np.arange(*self.count_before(np.array([low, stop])))) - low] = True
        return is_own.take(numbers - low)

    def _totals(self, periods: Numbers) -> tuple[Numbers, Numbers]:
        """Before each period: the rows that the earlier parts leave, and this part's."""
        left = periods * _PERIOD
        for ratio in self._earlier:
            left = portion(left, *ratio)
        return left, portion(left, *self._own)

    def _tables(self, periods: Numbers) -> tuple[Numbers, Numbers, list[tuple[Numbers, "_Slots"]]]:
        """This part's rows before each period, each period's pattern, and the periods that share a table."""
        (left, own), (left_after, own_after) = self._totals(periods), self._totals(periods + 1)
        patterns = (hashes(periods, self._key) % np.uint64(_PATTERNS)).view(np.int64)
        groups = grouped((_PERIOD - (left_after - left)) * 256 + own_after - own)
        return own, patterns, [(places, _slots(self._key, *divmod(run, 256))) for run, places, _ in groups]

    def count_before(self, numbers: Numbers) -> Numbers:
        periods, inside = np.divmod(numbers, _PERIOD)
        counts, patterns, tables = self._tables(periods)
        for places, slots in tables:
            counts[places] += slots.count_before[patterns[places], inside[places]]
        return counts

    def pick(self, numbers: Numbers) -> Numbers:
        if not len(places := numbers):
            return numbers
        for ratio in reversed([*self._earlier, self._own]):
            places = place_of(places, *ratio)
        periods, which = distinct(places // _PERIOD)
        before, patterns, tables = self._tables(periods)
        kept, firsts, count = [], np.empty_like(before), 0
        for some, slots in tables:
            kept.append(slots.rows[patterns[some]].ravel())
            firsts[some] = count + np.arange(len(some)) * slots.rows.shape[1]
            count += len(kept[-1])
        rows: Numbers = (periods * _PERIOD)[which] + np.concatenate(kept)[(firsts - before)[which] + numbers]
        return rows


class _Slots(NamedTuple):
    """For each pattern: the rows of a period that a part has, and how many of them lie before each row."""

    rows: Numbers
    count_before: Numbers


@functools.lru_cache(32)
def _slots(key: int, first: int, count: int) -> _Slots:
    """A pattern gives each row of a period a slot, and each part has a run of the slots."""
    is_own = (first <= _patterns(key)) & (_patterns(key) < first + count)
    rows = np.nonzero(is_own)[1].astype(np.uint8).reshape(_PATTERNS, count)
    return _Slots(rows, np.cumsum(is_own, 1, np.uint8) - is_own)


@functools.lru_cache(8)
def _patterns(key: int) -> Numbers:
    bits = hashes(np.arange(_PATTERNS * _PERIOD), key_of(key, "patterns"))
    return np.argsort(bits.reshape(_PATTERNS, _PERIOD)).astype(np.uint8)
