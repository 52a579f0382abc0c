"""The rows of a view that it did not have in earlier versions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import grouped
from snapshot._read.rows.kept import kept_work
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.bitmap import Bitmap
from snapshot._read.rows.views.row_ids import identities
from snapshot._read.rows.views.selected import Selected

_ROWS_AT_ONCE = 1 << 20


class Unseen(Selected):
    """`was_seen` gives a bool for each id of one of the base's versions, and `earlier` names all that it goes by."""

    def __init__(self, base: Rows, was_seen: Callable[[int, Numbers], Numbers], earlier: Any) -> None:
        self.parents, self.base, self._was_seen, self._earlier = [base], base, was_seen, earlier
        self._kept = Bitmap()

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Unseen(parents[0], self._was_seen, self._earlier)

    def describe(self, first: int | None = None) -> str:
        raise NotImplementedError("No state names it.")

    def selection(self) -> tuple[Bitmap, bool]:
        (count, is_complete), kept = self.base.extent(), self._kept
        if not kept.rows:
            self._kept = kept_work(self.base, count, ["unseen", self._earlier], lambda: self._up_to(count), Bitmap)
        elif kept.rows < count:
            self._kept = self._up_to(count)
        return self._kept, is_complete

    def _up_to(self, count: int) -> Bitmap:
        kept = self._kept
        while kept.rows < count:
            sources, ids, _ = identities(self.base, np.arange(kept.rows, min(kept.rows + _ROWS_AT_ONCE, count)))
            is_new = np.empty(len(ids), bool)
            for source, places, _ in grouped(sources):
                is_new[places] = ~self._was_seen(source, ids[places])
            kept = kept.extended(is_new)
        return kept
