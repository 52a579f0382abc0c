"""The rows of a view that it did not have in earlier versions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.kept import kept_work
from snapshot._read.rows.rows import Rows, to_stored
from snapshot._read.rows.views.bitmap import Bitmap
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
            numbers = np.arange(kept.rows, min(kept.rows + _ROWS_AT_ONCE, count))
            is_new = np.empty(len(numbers), bool)
            for stored, own, places, source in to_stored(self.base, numbers):
                is_new[places] = ~self._was_seen(source, stored.versions()[0].row_ids.ids_of(own))
            kept = kept.extended(is_new)
        return kept
