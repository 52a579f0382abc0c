"""The ids of a version's rows, as runs of consecutive ones. It does no I/O."""

import copy
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Numbers: TypeAlias = np.ndarray[Any, Any]  # of int64
Runs: TypeAlias = np.ndarray[Any, Any]  # of RUN

# `count` numbers from `first`. `changed` is the version that last changed those rows, or 0.
RUN = np.dtype([(name, "<i8") for name in ("first", "count", "changed")])
ABSENT = -1


class Numbering(NamedTuple):
    """Ids compare only within one. Each overwrite begins another, as did a delete by a release without ids."""

    snapshot: str
    start: int  # the `first_chunk` of the version that began it


def runs_of(first: Any, count: Any = 1, changed: Any = 0) -> Runs:
    """From numbers, or arrays of them. Empty runs are left out, and neighbours joined."""
    first, count, changed = np.broadcast_arrays(*map(np.atleast_1d, (first, count, changed)))
    first, count, changed = (column[count > 0] for column in (first, count, changed))
    begins = np.ones(len(first), bool)
    begins[1:] = (first[1:] != first[:-1] + count[:-1]) | (changed[1:] != changed[:-1])
    runs = np.empty(np.count_nonzero(begins), RUN)
    runs["first"], runs["changed"] = first[begins], changed[begins]
    runs["count"] = np.add.reduceat(count, np.flatnonzero(begins))
    return runs


def numbers_in(runs: Runs) -> Numbers:
    return _spread(runs["first"], runs["count"])


def _spread(firsts: Numbers, counts: Numbers) -> Numbers:
    numbers: Numbers = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return numbers


class RowIds:
    """It never changes. Its last run has no end, as appended rows take the next ids."""

    def __init__(self, runs: Runs | None = None, next_id: int = 0) -> None:
        runs = np.empty(0, RUN) if runs is None else runs
        self._starts = np.append(0, np.cumsum(runs["count"]))
        self._firsts, self._changed = np.append(runs["first"], next_id), np.append(runs["changed"], 0)
        self._order = np.argsort(self._firsts, kind="stable")  # which is quick where they rise, as they mostly do
        self.rows = int(self._starts[-1])

    def with_rows(self, rows: int) -> "RowIds":
        """After appends."""
        if rows < self._starts[-1]:
            raise ValueError("it has ids for more rows than there are")
        grown = copy.copy(self)
        grown.rows = rows
        return grown

    @property
    def next_id(self) -> int:
        """Every id that has been given is below it."""
        return int(self._firsts[-1] + self.rows - self._starts[-1])

    def runs(self) -> Runs:
        """Of ids, in stored order."""
        return runs_of(self._firsts, self._counts(), self._changed)

    def ids_of(self, numbers: Numbers) -> Numbers:
        run = self._run_of(numbers)
        ids: Numbers = numbers + (self._firsts[run] - self._starts[run])
        return ids

    def changed_in(self, numbers: Numbers) -> Numbers:
        """The version that last changed each row, or 0."""
        return self._changed[self._run_of(numbers)]

    def numbers_of(self, ids: Numbers) -> Numbers:
        """ABSENT for an id that no row has."""
        run = self._order[np.searchsorted(self._firsts, ids, "right", self._order) - 1]
        inside = ids - self._firsts[run]
        stops = np.where(run + 1 < len(self._starts), self._starts.take(run + 1, mode="clip"), self.rows)
        return np.where((inside >= 0) & (inside < stops - self._starts[run]), self._starts[run] + inside, ABSENT)

    def missing_from(self, other: "RowIds") -> Runs:
        """The numbers of the rows whose ids another version of the same numbering lacks."""
        runs = np.concatenate([self.runs(), other.runs()])
        edges = np.unique(np.append(runs["first"], runs["first"] + runs["count"]))
        numbers = self.numbers_of(edges[:-1])
        missing = np.flatnonzero((numbers != ABSENT) & (other.numbers_of(edges[:-1]) == ABSENT))
        missing = missing[np.argsort(numbers[missing])]
        return runs_of(numbers[missing], np.diff(edges)[missing])

    def changed_since(self, version: int) -> Runs:
        """The numbers of the rows that a later version than this one changed."""
        return runs_of(self._starts, self._counts() * (self._changed > version), self._changed)

    def edited(self, sources: Runs, added: int) -> "RowIds":
        """Those of a version whose rows are these, by number. Its `added` rows are numbered on from `rows`."""
        firsts, stops = sources["first"], sources["first"] + sources["count"]
        lowest = self._run_of(firsts)
        spans = np.searchsorted(self._starts, stops) - lowest
        run = _spread(lowest, spans)
        ends = np.append(self._starts[1:], self.rows + added)
        starts = np.maximum(self._starts[run], np.repeat(firsts, spans))
        counts = np.minimum(ends[run], np.repeat(stops, spans)) - starts
        changed = np.maximum(self._changed[run], np.repeat(sources["changed"], spans))
        return RowIds(runs_of(starts + self._firsts[run] - self._starts[run], counts, changed), self.next_id + added)

    def _run_of(self, numbers: Numbers) -> Numbers:
        return np.searchsorted(self._starts, numbers, "right") - 1

    def _counts(self) -> Numbers:
        return np.diff(self._starts, append=self.rows)
