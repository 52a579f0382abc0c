"""Which position in the source goes with any number of rows."""

from typing import NamedTuple

from snapshot._table.records import Failure, Position


class Mark(NamedTuple):
    """After `row` rows the source is at `position`. Each further row is an item, or `within_item`, a row of one."""

    row: int
    position: Position
    within_item: bool = False
    skipped: tuple[Failure, ...] = ()


class RowPositions:
    def __init__(self, start: Position, units_are_items: bool = False) -> None:
        self._marks = [Mark(0, start)]
        self._units_are_items = units_are_items
        self.add = self._marks.append

    def __len__(self) -> int:
        return len(self._marks)

    @property
    def last(self) -> Mark:
        return self._marks[-1]

    def _reached(self, row: int) -> int:
        index = len(self._marks) - 1
        while self._marks[index].row > row:
            index -= 1
        return index

    def position(self, row: int) -> Position:
        mark = self._marks[self._reached(row)]
        at, more = mark.position, row - mark.row
        if mark.within_item:
            at = Position(at.unit, at.items, at.rows + more, at.witness)
        elif more:
            at = Position(at.unit, at.items + more)
        return Position(at.unit + at.items, 0, at.rows) if self._units_are_items else at

    def advance(self, row: int) -> tuple[Position, list[Failure]]:
        """The position after `row` rows, and the items skipped since the last call."""
        position, index = self.position(row), self._reached(row)
        skipped = [failure for mark in self._marks[: index + 1] for failure in mark.skipped]
        self._marks[: index + 1] = [self._marks[index]._replace(skipped=())]
        return position, skipped
