"""The rows that meet a condition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from snapshot._rows.rows import Rows
from snapshot._views.bitmap import Bitmap
from snapshot._views.columns import selected_columns
from snapshot._views.condition import Condition
from snapshot._views.scanning import scan_runs
from snapshot._views.selected import Selected

_ROWS_AT_ONCE = 1 << 22  # as bytes, before they are packed


class Filtered(Selected):
    """It looks at all the known rows when it is first asked for any, so every rank deals out the same ones."""

    def __init__(self, base: Rows, condition: Condition) -> None:
        self.parents, self.base, self.condition = [base], base, condition
        self._looked_at = selected_columns(base, condition.columns)
        self._kept = Bitmap()
        if all(version.complete and version.rows for version in base.versions()):
            condition.check(self._looked_at.row_type())

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Filtered(parents[0], self.condition)

    def selection(self) -> tuple[Bitmap, bool]:
        (count, is_complete), kept = self.base.extent(), self._kept
        if kept.rows < count:
            masks, done = [], kept.rows
            for run in scan_runs(self._looked_at, done, count, "filter"):
                masks.append(self.condition.mask(run, done))
                done += len(masks[-1])
                if done == count or done - kept.rows >= _ROWS_AT_ONCE:
                    kept, masks = kept.extended(np.concatenate(masks)), []
            if kept.rows > self._kept.rows:  # another thread may have come further
                self._kept = kept
        return kept, is_complete

    def is_counted(self) -> bool:
        return self.base.is_counted() and self._kept.rows == self.base.extent().rows

    def check(self) -> None:
        self._looked_at.check()

    def describe(self, first: int | None = None) -> str:
        """By the rows that it keeps, as code cannot be compared."""
        if first == 0:
            return "filter"
        kept = self.selection()[0]
        looked_at = None if first is None else int(kept.pick(np.array([first - 1]))[0]) + 1
        return f"filter {kept.digest(looked_at or kept.rows)} of {self.base.describe(looked_at)}"

    def settings(self) -> list[Any]:
        return [self.condition.settings()]
