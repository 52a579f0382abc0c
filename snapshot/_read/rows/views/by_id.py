"""A part of a split by row id.

A row is dealt by its key: its id, or in a part that is split again, how many lower keys that part would hold.
So neither the other rows nor the views between decide its part.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from snapshot._read.plan.portions import WHOLE
from snapshot._read.plan.randomness import Numbers, key_of, running_total
from snapshot._read.rows.kept import kept_work
from snapshot._read.rows.rows import Rows, to_stored
from snapshot._read.rows.views.bitmap import Bitmap
from snapshot._read.rows.views.concat import Concat
from snapshot._read.rows.views.lineage import Joined
from snapshot._read.rows.views.periodic import Periodic, Ratio
from snapshot._read.rows.views.picked import Picked
from snapshot._read.rows.views.selected import Selected, Selection
from snapshot._read.rows.views.shares import Share

_ROWS_AT_ONCE = 1 << 20
_FIRST_LOOK = 1 << 12


class _KeyRuns(NamedTuple):
    """Some rows' keys, in the rows' order."""

    firsts: Numbers
    counts: Numbers

    def between(self, start: int, stop: int) -> "_KeyRuns":
        edges = running_total(self.counts)
        inside = edges.clip(start, max(start, stop))
        return _KeyRuns(self.firsts + (inside - edges).clip(0)[:-1], np.diff(inside))


class _InRuns:
    """A part of rows whose keys are in runs. It takes time and memory for each run, not for each row."""

    def __init__(self, rule: Periodic, keys: _KeyRuns) -> None:
        # An empty run at the end stands for the row after the last.
        firsts, counts = (np.append(column[keys.counts > 0], 0) for column in keys)
        self._rule, self._starts, lowest = rule, running_total(counts)[:-1], rule.count_before(firsts)
        self.keys = _KeyRuns(lowest, rule.count_before(firsts + counts) - lowest)
        self._before, self.rows = running_total(self.keys.counts)[:-1], int(self._starts[-1])
        self._row_to_key, self._number_to_key = firsts - self._starts, lowest - self._before

    def __len__(self) -> int:
        return int(self._before[-1])

    def pick(self, numbers: Numbers) -> Numbers:
        run = np.searchsorted(self._before, numbers, "right") - 1 if len(self._before) > 2 else 0
        picked: Numbers = self._rule.pick(numbers + self._number_to_key[run]) - self._row_to_key[run]
        return picked

    def count_before(self, base_rows: Numbers) -> Numbers:
        run = np.searchsorted(self._starts, base_rows, "right") - 1
        counts: Numbers = self._rule.count_before(base_rows + self._row_to_key[run]) - self._number_to_key[run]
        return counts


class IdPart(Selected):
    def __init__(self, base: Rows, share: Share, key: int, earlier: list[Ratio], own: Ratio) -> None:
        self.parents, self.base, self._share, self.settings = [base], base, share, (key, earlier, own)
        self.rule = Periodic(key, earlier, own)
        self._last: _InRuns | Bitmap | None = None
        self._rows_as_numbered = 0

    def over(self, parents: Sequence[Rows]) -> Rows:
        return IdPart(parents[0], self._share, *self.settings)

    def recipe(self) -> list[Any]:
        return ["_Part", list(self.settings), self.base.recipe()]  # as stored groups name it

    def selection(self) -> tuple[Selection, bool]:
        (count, is_complete), last = self.base.extent(), self._last
        if last is None or last.rows < count:
            runs = _key_runs(self.base, count)
            self._last = last = self._row_by_row(count) if runs is None else _InRuns(self.rule, runs)
        if is_complete:
            way_out = "So few ids can all fall to the other parts. Give another seed or a larger share, or use `by`."
            self._share.check_count(len(last), count, way_out)
        return last, is_complete

    def _row_by_row(self, count: int) -> Bitmap:
        def extended(bitmap: Bitmap) -> Bitmap:
            while bitmap.rows < count:
                bitmap = bitmap.extended(self._holds(bitmap.rows, min(bitmap.rows + _ROWS_AT_ONCE, count)))
            return bitmap

        if isinstance(self._last, Bitmap):
            return extended(self._last)
        return kept_work(self.base, count, ["split", self.settings], lambda: extended(Bitmap()), Bitmap)

    def _holds(self, start: int, stop: int) -> Numbers:
        found, earlier = np.empty(stop - start, bool), _splits_of(self.base)
        for stored, numbers, places, source in to_stored(self.base, np.arange(start, stop)):
            own = stored.versions()[0].row_ids.ids_of(numbers)
            for rule in earlier[source]:
                own = rule.count_before(own)
            found[places] = self.rule.holds(own)
        return found

    def is_as_numbered(self, rows: int | None = None) -> bool:
        """Whether the base's first rows would be dealt alike by their numbers, as earlier releases dealt them."""
        selection = self.selection()[0]
        rows = self.base.extent().rows if rows is None else rows
        if rows <= self._rows_as_numbered or self.settings[1:] == ([], (WHOLE, 0)):
            return True
        start, size = self._rows_as_numbered, _FIRST_LOOK
        if (runs := _key_runs(self.base, rows)) is not None:
            starts = running_total(runs.counts)[:-1]
            start = int(starts[(runs.firsts != starts) & (runs.counts > 0)].min(initial=rows))
        while start < rows:
            edges = np.array([start, min(start + size, rows)])
            own, numbered = (each.pick(np.arange(*each.count_before(edges))) for each in (selection, self.rule))
            if not np.array_equal(own, numbered):
                return False
            start, size = start + size, min(2 * size, _ROWS_AT_ONCE)
        self._rows_as_numbered = rows
        return True

    def describe(self, first: int | None = None) -> str:
        selection = self.selection()[0]
        of_base = first and int(selection.pick(np.array([first - 1]))[0]) + 1
        count, how = len(selection) if first is None else first, "" if self.is_as_numbered(of_base) else " by id"
        return f"{count} of split{how} {key_of(repr(self.settings)):016x} of {self.base.describe(of_base)}"


def _splits_of(rows: Rows) -> list[list[Periodic]]:
    """For each of `versions`, the parts that its rows have come through, the first first."""
    below = [splits for parent in rows.parents for splits in _splits_of(parent)] if rows.parents else [[]]
    return [[*splits, rows.rule] for splits in below] if isinstance(rows, IdPart) else below


def _key_runs(rows: Rows, count: int) -> _KeyRuns | None:
    """Of the first rows, or None if that would take a look at each."""
    if not count:
        return _KeyRuns(*np.empty((2, 0), np.int64))
    if not rows.parents:
        runs = rows.versions()[0].row_ids.runs()
        return _KeyRuns(runs["first"], runs["count"]).between(0, count)
    if isinstance(rows, Concat):
        return _joined_runs(rows.parents, count)
    if not isinstance(rows, Selected):
        return _key_runs(rows.sides()[0] if isinstance(rows, Joined) else rows.parents[0], count)
    selection = rows.selection()[0]
    if isinstance(selection, _InRuns):
        return selection.keys.between(0, count)
    if isinstance(rows, Picked) and rows.is_run:
        start = int(selection.pick(np.zeros(1, np.int64))[0])
        whole = _key_runs(rows.base, start + count)
        return None if whole is None else whole.between(start, start + count)
    return None


def _joined_runs(parts: Sequence[Rows], count: int) -> _KeyRuns | None:
    found = []
    for part in parts:
        if count:
            if (runs := _key_runs(part, own := min(part.extent().rows, count))) is None:
                return None
            found.append(runs)
            count -= own
    return _KeyRuns(*map(np.concatenate, zip(*found, strict=True)))
