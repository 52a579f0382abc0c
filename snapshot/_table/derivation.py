"""Which source rows a snapshot's rows were made from, as runs. It does no I/O."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snapshot._table.records import Ancestor
from snapshot._table.row_ids import Numbering, Numbers

Table: TypeAlias = np.ndarray[Any, Any]  # of ITEMS

# A run of `count` items, which are source rows. `key`, `place` and `row` are those of the first, and count up.
ITEMS = np.dtype(
    [
        ("key", "<i8"),  # the number of its source, and then its id there
        ("count", "<i8"),
        ("changed", "<i8"),  # the source's version that last changed it
        ("stamp", "<i8"),  # a digest of whatever else decides its value: the view's columns, and its partners
        ("place", "<i8"),  # its number in the input
        ("row", "<i8"),  # the id of the first row that was made from it
        ("each", "<i8"),  # how many rows were
        ("batch", "<i8"),  # tells apart the calls of a batched map; 0 without one
        ("flags", "<i8"),
    ]
)
ID_BITS = 40
ID_MASK = (1 << ID_BITS) - 1

CONTINUED = 1  # an earlier run has the item too, as a commit or a failure cut its call short
FAILED = 2
UNEVEN = 4  # its batch gave another number of rows than it took

_ALIKE_IN_A_RUN = ("changed", "stamp", "each", "batch", "flags")


class Derivation(NamedTuple):
    """Its runs are in the order in which their rows were stored."""

    sources: list[Ancestor]
    items: Table

    @property
    def is_even(self) -> bool:
        """Whether each row is known to come from one item. One uneven batch casts doubt on all."""
        return not (self.items["flags"] & UNEVEN).any()


def numbering_of(source: Ancestor) -> Numbering:
    return Numbering(source.snapshot, source.start)


def table_of(runs: int, **columns: Any) -> Table:
    table = np.zeros(runs, ITEMS)
    for name, column in ({"count": 1} | columns).items():
        table[name] = column
    return table


def joined(table: Table) -> Table:
    """With each run that goes on from the one before made a part of it."""
    before, after = table[:-1], table[1:]
    follows = (after["key"] == before["key"] + before["count"]) & (after["place"] == before["place"] + before["count"])
    follows &= (after["row"] == before["row"] + rows_in(before)) | (after["each"] == 0)
    for name in _ALIKE_IN_A_RUN:
        follows &= after[name] == before[name]
    firsts = np.flatnonzero(np.append(True, ~follows)[: len(table)])
    runs = table[firsts]
    runs["count"] = np.add.reduceat(table["count"], firsts)
    return runs


def rows_in(table: Table) -> Numbers:
    rows: Numbers = table["count"] * table["each"]
    return rows


def starts_of(counts: Numbers) -> Numbers:
    starts: Numbers = np.cumsum(counts) - counts
    return starts


def edges_of(*tables: Table) -> Numbers:
    """The keys at which any run begins or ends."""
    return np.unique(
        np.concatenate([each for table in tables for each in (table["key"], table["key"] + table["count"])])
    )


def pieces_of(firsts: Numbers, counts: Numbers, edges: Numbers) -> tuple[Numbers, Numbers, Numbers]:
    """Runs of numbers, cut at ascending `edges`. For each piece: its run, how far into that it begins, its length."""
    lowest = np.searchsorted(edges, firsts, "right")
    cuts = np.maximum(np.searchsorted(edges, firsts + counts) - lowest, 0)
    run = np.repeat(np.arange(len(firsts)), cuts + 1)
    nth = np.arange(len(run)) - starts_of(cuts + 1)[run]
    padded = np.append(edges, 0)
    starts = np.where(nth > 0, padded[lowest[run] + nth - 1], firsts[run])
    stops = np.where(nth < cuts[run], padded[lowest[run] + nth], (firsts + counts)[run])
    return run, starts - firsts[run], stops - starts


def sliced(table: Table, run: Numbers, offsets: Numbers, counts: Numbers) -> Table:
    pieces = table[run]
    pieces["key"] += offsets
    pieces["place"] += offsets
    pieces["row"] += offsets * pieces["each"]
    pieces["count"] = counts
    return pieces


def cut(table: Table, edges: Numbers) -> Table:
    """Tables that are cut at the `edges_of` them all have runs whose keys are either the same or apart."""
    return sliced(table, *pieces_of(table["key"], table["count"], edges))


def row_by_row(table: Table) -> Table:
    """With one row for each item of every run, so an item that made several is there as many times."""
    table = table[table["each"] > 0]
    lengths = np.where(table["each"] > 1, rows_in(table), 1)
    run = np.repeat(np.arange(len(table)), lengths)
    nth, each = np.arange(len(run)) - starts_of(lengths)[run], table["each"][run]
    rows = sliced(table, run, nth // each, np.where(each > 1, 1, table["count"][run]))
    rows["row"] += nth % each
    rows["each"] = 1
    return rows


def equal_pairs(ours: Numbers, theirs: Numbers) -> tuple[Numbers, Numbers]:
    """The places of every two that are equal, in the order of `ours`."""
    order = np.argsort(theirs, kind="stable")
    low, high = (np.searchsorted(theirs[order], ours, side) for side in ("left", "right"))
    own = np.repeat(np.arange(len(ours)), high - low)
    return own, order[np.arange(len(own)) + (low - starts_of(high - low))[own]]


def overlaps(ours: Table, theirs: Table) -> tuple[Table, Table]:
    """The pieces of each that have the same keys, side by side."""
    edges = edges_of(ours, theirs)
    ours, theirs = cut(ours, edges), cut(theirs, edges)
    own, other = equal_pairs(ours["key"], theirs["key"])
    return ours[own], theirs[other]


def has_repeats(table: Table) -> bool:
    order = np.argsort(table["key"], kind="stable")
    return bool((np.diff(table["key"][order]) < table["count"][order[:-1]]).any())


def in_common(derivations: Iterable[Derivation]) -> tuple[list[Ancestor], list[Table]]:
    """One list of all their sources, and their tables with keys that go by it."""
    numbers: dict[Numbering, int] = {}
    sources: dict[Numbering, Ancestor] = {}
    tables = []
    for own, table in derivations:
        sources |= {numbering_of(source): source for source in own}
        tables.append(renumbered(table, [numbers.setdefault(numbering_of(each), len(numbers)) for each in own]))
    return list(sources.values()), tables


def merged(derivations: Iterable[Derivation]) -> Derivation:
    sources, tables = in_common(derivations)
    return Derivation(sources, joined(np.concatenate([table_of(0), *tables])))


def renumbered(table: Table, numbers: Sequence[int] | Numbers) -> Table:
    """With `numbers[n]` in place of source `n`."""
    table = table.copy()
    table["key"] = np.asarray(numbers, np.int64)[table["key"] >> ID_BITS] << ID_BITS | table["key"] & ID_MASK
    return table


def without_unused(sources: Sequence[Ancestor], table: Table) -> Derivation:
    used = np.unique(table["key"] >> ID_BITS)
    numbers = np.searchsorted(used, np.arange(len(sources)))
    return Derivation([sources[number] for number in used.tolist()], renumbered(table, numbers))
