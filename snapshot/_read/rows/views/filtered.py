"""The rows that meet a condition."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from snapshot._read.rows.kept import kept_work
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.bitmap import Bitmap
from snapshot._read.rows.views.columns import selected_columns
from snapshot._read.rows.views.condition import Condition
from snapshot._read.rows.views.scanning import scan_runs
from snapshot._read.rows.views.selected import Selected

_ROWS_AT_ONCE = 1 << 22  # as bytes, before they are packed


class Filtered(Selected):
    """It looks at all the known rows when it is first asked for any, so every rank deals out the same ones."""

    def __init__(self, base: Rows, condition: Condition) -> None:
        self.parents, self.base, self.condition = [base], base, condition.for_rows(base)
        self._looked_at = selected_columns(base, self.condition.columns)
        self._kept = Bitmap()
        self._locks: dict[int, threading.Lock] = {}  # by process, as a fork may leave one held
        self._is_checked = False
        self._check_condition()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_locks": {}}

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Filtered(parents[0], self.condition)

    def selection(self) -> tuple[Bitmap, bool]:
        count, is_complete = self.base.extent()
        if self._kept.rows < count:
            with self._locks.setdefault(os.getpid(), threading.Lock()):  # no row is judged twice
                if self._kept.rows or not self.condition.is_repeatable:
                    self._look_up_to(count)
                else:
                    settings = ["filter", [self.condition.settings()], self.condition.columns]
                    self._kept = kept_work(self.base, count, settings, lambda: self._look_up_to(count), Bitmap)
        if is_complete:
            self.condition.check_count(len(self._kept), count)
        return self._kept, is_complete

    def _look_up_to(self, count: int) -> Bitmap:
        masks, done = [], self._kept.rows
        for run in scan_runs(self._looked_at, done, count, "filter") if done < count else ():
            masks.append(self.condition.mask(run, done))
            done += len(masks[-1])
            if done == count or done - self._kept.rows >= _ROWS_AT_ONCE:
                self._kept, masks = self._kept.extended(np.concatenate(masks)), []
        return self._kept

    def is_counted(self) -> bool:
        return self.base.is_counted() and self._kept.rows == self.base.extent().rows

    def check(self) -> None:
        self._looked_at.check()
        self._check_condition()

    def _check_condition(self) -> None:
        versions = self.versions()
        if not self._is_checked and all(v.complete for v in versions) and any(v.rows for v in versions):
            self.condition.check(self._looked_at.row_type())
            self._is_checked = True

    def describe(self, first: int | None = None) -> str:
        """By the rows that it keeps, as code cannot be compared."""
        if first == 0:
            return "filter"
        kept = self.selection()[0]
        looked_at = None if first is None else int(kept.pick(np.array([first - 1]))[0]) + 1
        return f"filter {kept.digest(looked_at or kept.rows)} of {self.base.describe(looked_at)}"

    def recipe(self) -> list[Any]:
        return ["Filtered", [self.condition.settings()], self.base.recipe()]
