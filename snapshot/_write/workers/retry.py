"""The skipped items of another source, as a source of their own."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._read.rows.views.lineage import ItemFinder
from snapshot._table.records import InputPart, Position
from snapshot._table.row_ids import Numbers
from snapshot._table.skipped import Skipped
from snapshot._write.sources.source import At, BadItem, Items, Piece, Source
from snapshot._write.workers.calls import pass_over, witness
from snapshot.errors import SourceChangedError


class RetrySource(Source):
    """A unit is one item, or one batch that failed after some of its rows. So each batch of `map` is one unit."""

    repeats_items = True

    def __init__(self, origin: Source, skipped: list[Skipped]) -> None:
        self._origin, self._skipped = origin, skipped
        self.units, self.movable, self.lenient = len(skipped), origin.movable and not origin.is_stream, origin.lenient
        self._cursors: dict[int, _Cursor] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cursors": {}}

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for unit in range(start, stop):
            yield At(unit)
            yield from self._items(self._skipped[unit])

    def _items(self, skipped: Skipped) -> Iterator[Piece]:
        at, origin = skipped.at, self._origin
        if origin.units_are_items and skipped.items == 1:
            pieces = origin.read(at.unit + at.items, at.unit + at.items + 1)
            yield from (piece for piece in pieces if not isinstance(piece, At))
            return
        # One pass finds all the items of a compressed file or an iterator. No other thread has the cursor meanwhile.
        cursor = self._cursors.pop(at.unit, None)
        if cursor is None or cursor.passed > at.items:
            cursor = _Cursor(origin.read(at.unit, origin.units))
        cursor.skip_to(at.items)
        found = 0
        while found < skipped.items:
            piece = cursor.take()
            if piece is None or (at.witness and isinstance(piece, Items) and not _is(piece, at.witness)):
                raise SourceChangedError(
                    f"The source does not repeat itself: {origin.locate(at.unit, at.items)} is not the one that was "
                    "skipped. Give the same items in the same order."
                )
            if skipped.items == 1 or not isinstance(piece, BadItem):  # one within a batch was skipped on its own
                found += 1
                yield piece
        self._cursors = {at.unit: cursor}

    def parts(self) -> Sequence[InputPart]:
        return self._origin.parts()

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        return self.boundary(unit)

    def in_input(self, position: Position) -> Position:
        at = self._skipped[min(position.unit, self.units - 1)].at
        return Position(at.unit, at.items + position.items, position.rows, at.witness)

    def item_finder(self) -> ItemFinder | None:
        return self._origin.item_finder()

    def row_numbers(self, start: Position, stop: Position) -> Numbers:
        numbers: list[int] = []
        for unit, (at, items) in enumerate(self._skipped[start.unit : stop.unit + 1], start.unit):
            own = range(at.unit + at.items, at.unit + at.items + items)
            numbers += own[start.items if unit == start.unit else 0 : stop.items if unit == stop.unit else None]
        return np.array(numbers, np.int64)

    def locate(self, start: int, item: int) -> str:
        at = self.in_input(Position(start, item))
        return self._origin.locate(at.unit, at.items)

    def empty_schema(self) -> pa.Schema | None:
        return self._origin.empty_schema()


def _is(item: Items, digest: str) -> bool:
    return witness(next(iter(item.values))) == digest


class _Cursor:
    def __init__(self, pieces: Iterator[Piece]) -> None:
        self._pieces = (piece for piece in pieces if not isinstance(piece, At))
        self._rest: list[Piece] = []
        self.passed = 0

    def _next(self) -> Any:
        return self._rest.pop() if self._rest else next(self._pieces, None)

    def skip_to(self, item: int) -> None:
        while self.passed < item and (piece := self._next()) is not None:
            count, _, self._rest = pass_over(piece, item - self.passed, False)
            self.passed += count
            if self.passed < item:
                self._rest = []

    def take(self) -> Piece | None:
        """The next item alone."""
        while (piece := self._next()) is not None:
            if isinstance(piece, Items):
                values = iter(piece.values)
                if not (first := list(itertools.islice(values, 1))):
                    continue
                piece, self._rest = Items(first), [Items(values)]
            elif not isinstance(piece, BadItem):
                if not piece.num_rows:
                    continue
                piece, self._rest = piece.slice(0, 1), [piece.slice(1)]
            self.passed += 1
            found: Piece = piece
            return found
        return None
