"""How many elements each chunk's lists hold, by column. A chunk that lacks a column takes no room."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from snapshot._table.records import Chunk

TOTAL = np.dtype([("chunk", "<u4"), ("column", "<u4"), ("elements", "<i8"), ("lists", "<i8")])


class Totals(NamedTuple):
    """Those of a run of chunks, in their order."""

    columns: list[str]
    table: np.ndarray[Any, Any]  # of TOTAL; chunks count from the start of the run, and columns within `columns`

    @staticmethod
    def of(chunks: Sequence[Chunk]) -> "Totals":
        numbers: dict[str, int] = {}
        rows = [
            (place, numbers.setdefault(column, len(numbers)), *counts)
            for place, chunk in enumerate(chunks)
            for column, counts in chunk.totals.items()
        ]
        return Totals(list(numbers), np.array(rows, TOTAL))

    @staticmethod
    def joined(runs: Iterable[tuple[int, "Totals"]]) -> "Totals":
        """Each run comes with the number of its first chunk."""
        numbers: dict[str, int] = {}
        tables = [np.empty(0, TOTAL)]
        for first, run in runs:
            table = run.table.copy()
            table["chunk"] += first
            table["column"] = np.array([numbers.setdefault(c, len(numbers)) for c in run.columns])[table["column"]]
            tables.append(table)
        return Totals(list(numbers), np.concatenate(tables))

    def of_column(self, column: str) -> np.ndarray[Any, Any]:
        if column not in self.columns:
            return self.table[:0]
        return self.table if len(self.columns) == 1 else self.table[self.table["column"] == self.columns.index(column)]


class ColumnTotals:
    """One column's totals for every chunk of a growing log. Each run is looked at once."""

    def __init__(self, column: str) -> None:
        self._column, self._runs_seen = column, 0
        self._table = np.zeros((0, 2), np.int64)

    def catch_up(self, runs: list[tuple[int, Totals]], chunks: int) -> np.ndarray[Any, Any]:
        """`runs` may only have grown since the last call, and may go past `chunks`."""
        table, seen = self._table, self._runs_seen
        new = [(first, run.of_column(self._column)) for first, run in runs[seen:]]
        needed = max([chunks, *(first + int(found["chunk"][-1]) + 1 for first, found in new if len(found))])
        if needed > len(table):
            table = np.concatenate([table, np.zeros((needed, 2), np.int64)])
        for first, found in new:
            table[first:, 0][found["chunk"]], table[first:, 1][found["chunk"]] = found["elements"], found["lists"]
        self._table, self._runs_seen = table, seen + len(new)
        return table[:chunks]
