"""The interface between what is read and the executor that reads it."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, final

from snapshot._format.rowtype import RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import project
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.randomness import Numbers
from snapshot._table.version import Version
from snapshot.errors import WaitTimeoutError

DEEPEST_RECIPE = 100  # shared readers have stored digests of nested recipes, but a digest recurses


class Extent(NamedTuple):
    rows: int  # that are known; it only grows, and so do the rows at its end
    is_complete: bool


class Awaited(NamedTuple):
    version: Version  # whose next rows a view lacks
    why: str = ""  # rows that are published have not come yet, if there is a reason to give


class Beneath(NamedTuple):
    """Some of the rows that a view was asked about, as other `Rows` have them."""

    rows: "Rows"
    numbers: Numbers  # its own
    places: Numbers | slice = slice(None)  # which of those that were asked about
    source: int = 0  # the place of its first version among the view's


class Rows(ABC):
    """Rows numbered from 0: those of a stored version, or a view of other rows. Thread-safe and picklable.

    It is a length, `extent`, and a lookup: `load` for the values, and `beneath` for where they are stored. What a view
    leaves undefined is that of its first parent. Ids, stored lengths and lineage are functions built on those.
    """

    parents: Sequence["Rows"] = ()
    settings: Sequence[Any] = ()  # what decides its rows, besides its parents
    joins_rows = False  # it has rows of each parent, and not only of its first
    keeps_ids = True  # each of its rows is one of a parent's

    def extent(self) -> Extent:
        """As of the last `poll`."""
        return self.parents[0].extent()

    @abstractmethod
    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        """Read one known row or more, in any order and with any repeats."""

    def beneath(self, numbers: Numbers) -> list[Beneath]:
        """One step towards the stored rows."""
        return [Beneath(self.parents[0], numbers)]

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        """The way back, for rows of one of `versions`: the first known row that each is, or -1."""
        return self.parents[0].from_stored(source, numbers)

    def row_type(self, as_of: int | None = None) -> RowType:
        """That of all the rows so far, or what it was when a known row was published."""
        return self.parents[0].row_type(as_of)

    def metadata(self) -> dict[str, Any]:
        return self.parents[0].metadata()

    # How its rows lie, for a shuffle.

    def layout(self) -> Layout:
        """How the known rows lie in blocks. A chunk that it has listed never changes."""
        return self.parents[0].layout()

    def is_in_stored_order(self) -> bool:
        return all(parent.is_in_stored_order() for parent in self.parents)

    def from_stored_order(self, numbers: Numbers) -> Numbers:
        """The rows that `layout` numbers so. A shuffle goes by these, so that neighbours share blocks."""
        return numbers

    # How a state, a group or a cache knows it again. They store these two, so no word or class name may change.

    def recipe(self) -> list[Any]:
        """How it is made. It reads no row, and stays the same while a save goes on, but may hold functions."""
        return [type(self).__name__, list(self.settings), *(parent.recipe() for parent in self.parents)]

    def describe(self, first: int | None = None) -> str:
        """What it has chosen: a text that differs wherever the same snapshots give other rows.

        With `first`, it speaks only of so many rows, which must be known, so that it holds while a save goes on.
        """
        return self.parents[0].describe(first)

    def versions(self) -> list[Version]:
        """Those that it reads, always in the same order."""
        return [version for parent in self.parents for version in parent.versions()]

    def over(self, parents: Sequence["Rows"]) -> "Rows":
        """The same view of other rows. One that only another view or a loader makes needs none."""
        raise NotImplementedError

    # While it is not known to the end.

    def check(self) -> None:
        """Raise for a mistake that the rows so far have shown."""
        for parent in self.parents:
            parent.check()

    def is_counted(self) -> bool:
        """Whether `extent` can answer without reading rows."""
        return all(parent.is_counted() for parent in self.parents)

    def has_an_end(self) -> bool:
        """Whether it ends at a row of its own, which a running save need only reach."""
        return bool(self.parents) and all(parent.has_an_end() or parent.extent().is_complete for parent in self.parents)

    def waits_for(self) -> Awaited:
        return next((p for p in self.parents if not p.extent().is_complete), self.parents[0]).waits_for()

    # Built on the above.

    @final
    def poll(self) -> Extent:
        poll_versions(self)
        return self.extent()

    def wait_for(self, count: float = math.inf, stop: threading.Event | None = None) -> Extent:
        """Wait for so many rows, the end, or `stop`. It raises as `Version.wait_for` does."""
        while True:
            seen = {version: version.rows for version in self.versions()}  # first, as another thread may poll
            extent = self.extent()
            if extent.rows >= count or extent.is_complete or (stop and stop.is_set()):
                return extent
            version, why = self.waits_for()
            try:
                version.wait_for(seen[version] + 1, stop)
            except WaitTimeoutError as error:
                raise type(error)(f"{error} {why}".rstrip()) from None

    def length(self) -> int:
        extent = self.wait_for() if self.has_an_end() else self.poll()
        if not extent.is_complete:
            url = self.waits_for().version.store.url
            raise TypeError(f"{url} is still being saved, so it has no length yet. See snapshot.wait.")
        return extent.rows

    @final
    def name(self) -> str:
        """For messages."""
        urls = list(dict.fromkeys(version.store.url for version in self.versions()))
        return ", ".join(urls) if len(urls) <= 3 else f"{urls[0]} and {len(urls) - 1} others"


def views_in(rows: Rows, partners: bool = True) -> Iterator[Rows]:
    """A view and all that it is made of, depth first. Without `partners`, only those that its rows have ids from."""
    todo = [rows]
    while todo:
        yield (rows := todo.pop())
        todo += reversed(rows.parents if partners or rows.joins_rows else rows.parents[:1])


def own_versions(rows: Rows) -> list[Version]:
    """Those whose ids its rows have, each once."""
    stored = (view for view in views_in(rows, partners=False) if not view.parents)
    return list(dict.fromkeys(version for view in stored for version in view.versions()))


def to_stored(rows: Rows, numbers: Numbers) -> Iterator[Beneath]:
    """Some known rows, as the rows of each version have them."""
    if not rows.parents:
        yield Beneath(rows, numbers)
    elif len(numbers):
        for step in rows.beneath(numbers):
            for found in to_stored(step.rows, step.numbers):
                places = found.places if isinstance(step.places, slice) else step.places[found.places]
                yield Beneath(found.rows, found.numbers, places, step.source + found.source)


def poll_versions(rows: Rows) -> None:
    """Look once for news of the saves, without counting any rows."""
    for version in dict.fromkeys(rows.versions()):
        version.poll()


def loaded_type(rows: Rows, numbers: Numbers, columns: Columns, reading: ReadContext) -> RowType:
    """The type of a buffer of these rows. Ask after loading the parents', so that it is no older than theirs."""
    return project(rows.row_type(None if reading.is_final else int(numbers.max())), columns)
