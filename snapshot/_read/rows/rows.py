"""The interface between what is read and the executor that reads it."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, final

import numpy as np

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


class ListTotals(NamedTuple):
    """A column's elements, and its lists that have any, as two columns with a row for each of `layout`'s chunks."""

    of_chunks: Numbers  # it may list later chunks too
    of_blocks: Callable[[Numbers], Numbers]  # the same for each block of some chunks


class Rows(ABC):
    """Rows numbered from 0: those of a stored version, or a view of other rows. Thread-safe and picklable.

    A view must define `over`, `describe` and `load`. What else it leaves undefined is that of its first parent, and
    the final methods are built on the others.
    """

    parents: Sequence["Rows"] = ()
    joins_rows = False  # it has rows of each parent, and not only of its first

    @abstractmethod
    def over(self, parents: Sequence["Rows"]) -> "Rows":
        """The same view of other rows."""

    @abstractmethod
    def describe(self, first: int | None = None) -> str:
        """For states: a text that differs wherever the same snapshots give other rows.

        With `first`, it speaks only of so many rows, which must be known, so that it holds while a save goes on.
        """

    @abstractmethod
    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        """Read one known row or more, in any order and with any repeats."""

    def settings(self) -> list[Any]:
        """What decides its rows, besides its parents."""
        return []

    def recipe(self) -> list[Any]:
        """How it is made. Unlike `describe`, this stays the same while a save goes on, but may hold functions."""
        return [type(self).__name__, self.settings(), *(parent.recipe() for parent in self.parents)]

    def extent(self) -> Extent:
        """As of the last `poll`."""
        return self.parents[0].extent()

    def layout(self) -> Layout:
        """How the known rows lie in blocks. A chunk that it has listed never changes."""
        return self.parents[0].layout()

    def row_type(self, as_of: int | None = None) -> RowType:
        """That of all the rows so far, or what it was when a known row was published."""
        return self.parents[0].row_type(as_of)

    def metadata(self) -> dict[str, Any]:
        return self.parents[0].metadata()

    def check(self) -> None:
        """Raise for a mistake that the rows so far have shown."""
        for parent in self.parents:
            parent.check()

    def is_in_stored_order(self) -> bool:
        return all(parent.is_in_stored_order() for parent in self.parents)

    def from_stored_order(self, numbers: Numbers) -> Numbers:
        """The rows that `layout` numbers so. A shuffle goes by these, so that neighbours share blocks."""
        return numbers

    def beneath(self, numbers: Numbers) -> list[tuple["Rows", Numbers, Numbers]]:
        """One step towards the stored rows: each view that has some of these, which of them, and its own numbers."""
        return [(self.parents[0], np.arange(len(numbers)), numbers)]

    def to_stored(self, numbers: Numbers) -> tuple[Numbers, Numbers]:
        """For each of these known rows: the place of its version in `versions`, and its number in that version."""
        return self.parents[0].to_stored(numbers)

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        """The inverse, for rows of one version: the first known row that each is, or -1."""
        return self.parents[0].from_stored(source, numbers)

    def lengths(self, column: str, numbers: Numbers) -> Numbers | None:
        """Of these rows' lists in a column, if that can be told without reading the lists."""
        return None

    def list_totals(self, column: str) -> ListTotals | None:
        """Where they are stored."""
        return None

    def is_counted(self) -> bool:
        """Whether `extent` can answer without reading rows."""
        return all(parent.is_counted() for parent in self.parents)

    def has_an_end(self) -> bool:
        """Whether it ends at a row of its own, which a running save need only reach."""
        return bool(self.parents) and all(parent.has_an_end() or parent.extent().is_complete for parent in self.parents)

    def versions(self) -> list[Version]:
        """Those that it reads, always in the same order."""
        return [version for parent in self.parents for version in parent.versions()]

    def at(self, versions: Iterator[Version]) -> "Rows":
        """The same view of other versions, one in the place of each of its own."""
        parents = [parent.at(versions) for parent in self.parents]
        return self if all(new is old for new, old in zip(parents, self.parents, strict=True)) else self.over(parents)

    def waits_for(self) -> Version:
        """The version whose next rows it lacks."""
        return next((p for p in self.parents if not p.extent().is_complete), self.parents[0]).waits_for()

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
            version = self.waits_for()
            try:
                version.wait_for(seen[version] + 1, stop)
            except WaitTimeoutError as error:
                raise type(error)(f"{error} {self.holds_back()}".rstrip()) from None

    def holds_back(self) -> str:
        """Why rows that are published have not come yet, if there is a reason to give."""
        return next(filter(None, (parent.holds_back() for parent in self.parents)), "")

    def length(self) -> int:
        extent = self.wait_for() if self.has_an_end() else self.poll()
        if not extent.is_complete:
            raise TypeError(
                f"{self.waits_for().store.url} is still being saved, so it has no length yet. See snapshot.wait."
            )
        return extent.rows

    @final
    def name(self) -> str:
        """For messages."""
        urls = list(dict.fromkeys(version.store.url for version in self.versions()))
        return ", ".join(urls) if len(urls) <= 3 else f"{urls[0]} and {len(urls) - 1} others"


def poll_versions(rows: Rows) -> None:
    """Look once for news of the saves, without counting any rows."""
    for version in dict.fromkeys(rows.versions()):
        version.poll()


def loaded_type(rows: Rows, numbers: Numbers, columns: Columns, reading: ReadContext) -> RowType:
    """The type of a buffer of these rows. Ask after loading the parents', so that it is no older than theirs."""
    return project(rows.row_type(None if reading.is_final else int(numbers.max())), columns)
