"""What a plan hands to the executor."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import grouped

NO_LIMIT = 2**63 - 1  # for a span's positions


class Picks(NamedTuple):
    """A table with a line for each row that was picked."""

    sources: Numbers
    rows: Numbers  # in its source
    numbers: Numbers  # that key its `rng`: a dataset's row, or a mixture's position
    is_repeat: Numbers  # of bools: it only fills a batch

    @staticmethod
    def of(rows: Numbers, sources: Numbers | None = None, numbers: Numbers | None = None) -> "Picks":
        """Columns of one value take no memory."""
        sources = np.broadcast_to(0, len(rows)) if sources is None else sources
        return Picks(sources, rows, rows if numbers is None else numbers, np.broadcast_to(False, len(rows)))

    @staticmethod
    def joined(parts: list["Picks"]) -> "Picks":
        return parts[0] if len(parts) == 1 else Picks(*map(np.concatenate, zip(*parts, strict=True)))

    def cut(self, start: int, stop: int | None) -> "Picks":
        return Picks(*[column[start:stop] for column in self])

    def take(self, places: Numbers) -> "Picks":
        return Picks(*[column[places] for column in self])


@dataclass(frozen=True, eq=False)
class Stock:
    """Rows of one source that are read at once, and kept for as long as the spans list them."""

    source: int
    rows: Numbers
    rest_of: "Stock | None" = None  # an earlier one that ends with these rows, so they need not be read again


class Stocked(NamedTuple):
    """Where a span's picks are."""

    stocks: list[Stock]  # with those that only later spans draw on
    parts: list[tuple[Stock, Numbers, Numbers]]  # a stock, which of the picks it has, and at which of its places


def stocked_for(picks: Picks) -> Stocked:
    """Stocks of exactly these rows."""
    by_source = grouped(picks.sources)
    parts = [(Stock(source, picks.rows[some]), some, np.arange(len(some))) for source, some, _ in by_source]
    return Stocked([stock for stock, _, _ in parts], parts)


class RankSpan(NamedTuple):
    """One rank's rows of one window. Those after its last batch's end begin a batch that a later span ends."""

    picks: Picks
    ends: range | Numbers  # for each batch that it ends, how many of its picks come before that
    positions: range | Numbers  # after the step of each of those batches
    limit: int  # no position counts as more than this
    stocked: Stocked | None = None  # without it, exactly the picks are read


class Wait(NamedTuple):
    """The plan can go on once a source has so many rows, or has ended."""

    source: int
    rows: int
    if_it_fails: RankSpan | None = None  # ends the batch that is under way


def as_array(numbers: range | Numbers) -> Numbers:
    return np.arange(numbers.start, numbers.stop, numbers.step) if isinstance(numbers, range) else numbers
