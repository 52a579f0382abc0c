"""What a worker needs from an input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from snapshot._format.rowtype import RowType
from snapshot._format.rules import Rules
from snapshot._read.rows.views.lineage import ItemFinder
from snapshot._storage.store import Upload
from snapshot._table.records import Chunk, InputPart, Position
from snapshot._table.row_ids import Numbers


@dataclass(frozen=True)
class Items:
    """Python values, one for each item. They may be lazy, and are used up before the next piece is asked for."""

    values: Iterable[Any]


@dataclass(frozen=True)
class BadItem:
    """One item that could not be read. Within `max_errors` it is skipped, and the pieces go on."""

    error: Exception


@dataclass(frozen=True)
class At:
    """The items that follow start at this unit. A source of several parts says so as it enters each.

    That keeps a position meaningful when a forced resume finds other parts added or removed.
    """

    unit: int


@dataclass(frozen=True)
class WholeChunk:
    """All of a unit, where a rewrite can make its chunk from the bytes of another."""

    row_type: RowType
    rows: int
    raw_size: int
    suffix: str
    write: Callable[[Upload], Chunk]  # adds all its bytes


# A batch holds one item in each row, takes a few megabytes at most, and is never changed by the source afterwards.
Piece: TypeAlias = Items | pa.RecordBatch | BadItem | At | WholeChunk


class Source(ABC):
    """A sequence of units, numbered from 0: the items of a list, or the bytes of files laid end to end.

    An item belongs to the unit at which it starts. Reading the ranges between any boundaries gives the same items,
    in the same order, as reading the whole.
    """

    units: int
    first_split: int = 1  # units in a split until their cost is known
    units_are_items = False  # then going on after n items needs no reading
    units_are_chunks = False  # each is stored as one, however long it takes, and is announced by an `At`
    is_stream = False  # its content is unknown until it is read, so a resume checks the last item passed over
    movable = True  # another process can read it
    lenient = False  # its values are JSON, so a field of unlike values is kept as JSON rather than refused
    runs_code = False  # the user's code makes its items, perhaps from files that we know nothing of
    is_told_by_listing = False  # while its files' sizes and dates stay as they are, so do its items
    has_only_sizes = False  # nothing else tells whether some of its files have changed
    repeats_items = False  # an earlier save of the same rows has met them

    @abstractmethod
    def read(self, start: int, stop: int) -> Iterator[Piece]:
        """The items that start in [start, stop). Raising fails the save, whatever `max_errors` is."""

    @abstractmethod
    def parts(self) -> Sequence[InputPart]:
        """What the units come from, in order. The same input gives the same parts on any machine."""

    def parts_like(self, parts: list[InputPart], earlier: list[InputPart]) -> list[InputPart]:
        """Its `parts`, stamped in the way of an earlier save's where there are several ways."""
        return parts

    def held(self) -> Any:
        """The Python objects that its items come from, whose digest takes the place of its parts' stamps."""
        return None

    def interpretation(self) -> dict[str, Any]:
        """What was decided from all the parts together, so that adding one may change the items of the others."""
        return {}

    def units_per_item(self, start: int, stop: int) -> float:
        """A quick estimate for a range, or 0."""
        return 0

    def quick_units(self, size: int) -> int:
        """How many units make about `size` bytes, if there are many and they need only be converted. Otherwise 0."""
        return 0

    def in_input(self, position: Position) -> Position:
        """Where one of its items is in the save's input."""
        return position

    def item_finder(self) -> ItemFinder | None:
        """If its items are rows of snapshots, which have ids."""
        return None

    def row_numbers(self, start: Position, stop: Position) -> Numbers:
        """For that finder, those of the items between two positions."""
        return np.arange(start.unit + start.items, stop.unit + stop.items)

    def boundary(self, unit: int) -> int:
        """The first unit at or after `unit` at which a range may start; `units` if there is none."""
        return min(unit, self.units)

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        """Like `boundary`, but on a fixed grid. Map batches start afresh at each, wherever the splits end."""
        return self.boundary(-(-unit // batch_size) * batch_size)

    def locate(self, start: int, item: int) -> str:
        """Words for a message: where to find the item that comes `item` items after unit `start`."""
        return f"item {start + item}"

    def for_map(self) -> "Source":
        """This source, giving each item exactly as it is written, where a batch would fill in keys or widen numbers."""
        return self

    def for_item_map(self) -> "Source":
        """Like `for_map`, for a `map` that takes one item at a time."""
        return self.for_map()

    def with_rules(self, rules: Rules) -> "Source":
        """This source, making its batches by the rules of a save."""
        return self.for_map() if rules.exact or rules.serialized else self

    def settings(self) -> dict[str, Any]:
        """The options that change which items are read. A resume compares them."""
        return {}

    def metadata(self) -> dict[str, Any]:
        """What the input adds to the snapshot's metadata."""
        return {}

    def empty_schema(self) -> pa.Schema | None:
        """The columns of an input without rows, if it knows them."""
        return None
