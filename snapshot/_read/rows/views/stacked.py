"""Filters of a filter, as one view, so that any number of them take linear time and no recursion."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from snapshot._read.rows.rows import DEEPEST_RECIPE, Rows
from snapshot._read.rows.views.bitmap import Bitmap
from snapshot._read.rows.views.condition import Condition
from snapshot._read.rows.views.filtered import Filtered
from snapshot._read.rows.views.selected import Selected, Selection

_ROWS_AT_ONCE = 1 << 20


def filtered(rows: Rows, condition: Condition) -> Rows:
    if isinstance(rows, StackedFilters):
        return StackedFilters([_Level(rows.base, rows.top, condition)])
    return StackedFilters([_Level(rows, None, condition)]) if isinstance(rows, Filtered) else Filtered(rows, condition)


class _Level(Selected):
    """The rows that pass the filters up to one, which it reads straight from the base."""

    def __init__(self, base: Rows, below: "_Level | None", condition: Condition) -> None:
        self.parents, self.base, self.below, self.condition = [base], base, below, condition
        self.own, self.in_base = Filtered(below or base, condition), Bitmap()

    def describe(self, first: int | None = None) -> str:
        """Only to name the work that the next filter keeps."""
        kept = self.selection()[0]
        return f"filter {kept.digest(kept.rows)} of {self.base.describe()}"

    def selection(self) -> tuple[Bitmap, bool]:
        (count, is_complete), stale = self.base.extent(), []
        level: _Level | None = self
        while level and level.in_base.rows < count:
            stale.append(level)
            level = level.below
        for level in reversed(stale):
            level.catch_up()
        return self.in_base, is_complete

    def catch_up(self) -> None:
        among, in_base = self.below.in_base if self.below else None, self.in_base
        own = self.own.selection()[0]
        while among is not None and (start := in_base.rows) < among.rows:
            mask = np.zeros(min(among.rows - start, _ROWS_AT_ONCE), bool)
            kept = np.arange(*own.count_before(among.count_before(np.array([start, start + len(mask)]))))
            mask[among.pick(own.pick(kept)) - start] = True
            in_base = in_base.extended(mask)
        # Another thread may have come further.
        self.in_base = max(self.in_base, own if among is None else in_base, key=lambda bitmap: bitmap.rows)


class StackedFilters(Selected):
    """To states and orders, it is the filters that it was made of."""

    def __init__(self, levels: list[_Level]) -> None:
        self.top = levels[-1]
        self.parents, self.base = self.top.parents, self.top.base

    def __reduce__(self) -> tuple[Any, ...]:
        return StackedFilters, (self._stack(),)  # the lowest first, so that pickle need not recurse

    def _stack(self) -> list[_Level]:
        levels = [self.top]
        while below := levels[-1].below:
            levels.append(below)
        return levels[::-1]

    def over(self, parents: Sequence[Rows]) -> Rows:
        rows = parents[0]
        for level in self._stack():
            rows = filtered(rows, level.condition)
        return rows

    def selection(self) -> tuple[Bitmap, bool]:
        return self.top.selection()

    def levels(self, selection: Selection) -> Sequence[Bitmap]:
        return [level.own.selection()[0] for level in self._stack()]

    def is_counted(self) -> bool:
        return self.base.is_counted() and self.top.in_base.rows == self.base.extent().rows

    def check(self) -> None:
        for level in self._stack():
            level.own.check()

    def describe(self, first: int | None = None) -> str:
        if first == 0:
            return "filter"
        texts = []
        for kept in reversed(self.levels(self.selection()[0])):
            first = None if first is None else int(kept.pick(np.array([first - 1]))[0]) + 1
            texts.append(f"filter {kept.digest(first or kept.rows)} of ")
        return "".join(texts) + self.base.describe(first)

    def recipe(self) -> list[Any]:
        settings, recipe = [[level.own.condition.settings()] for level in self._stack()], self.base.recipe()
        for own in settings[:DEEPEST_RECIPE]:
            recipe = [Filtered.__name__, own, recipe]
        return recipe + settings[DEEPEST_RECIPE:]
