"""From the rows of any view, packed or not, to the stored rows that they are made of."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.packing.packed import Packed
from snapshot._read.rows.rows import Rows, views_in
from snapshot._read.rows.views.lineage import Joined
from snapshot._table.version import Version

IdTest = Callable[[Version, Numbers], Numbers]  # a mask of some row ids


class LeavesOut(NamedTuple):
    is_excluded: IdTest | None  # of a row's own id
    is_deleted: IdTest | None  # of that, and of its partners' in `zip` or `with_columns`


class TracedRows(NamedTuple):
    """Some rows of one version."""

    version: Version
    places: Numbers  # which of the rows that were asked about each is, or is a piece of
    ids: Numbers
    pieces: Numbers | None = None  # if packed, three rows: where in its packed row each begins, its start and its stop


def traced(rows: Rows, numbers: Numbers, opens_packs: bool = True, partners: bool = False) -> Iterator[TracedRows]:
    """It reads lengths at most. Without `opens_packs` it reads nothing, and passes packed rows over."""
    todo: list[tuple[Rows, Numbers, Numbers, Numbers | None]] = [(rows, np.arange(len(numbers)), numbers, None)]
    while todo and len(numbers):
        rows, places, numbers, pieces = todo.pop()
        if not rows.parents:
            (version,) = rows.versions()
            yield TracedRows(version, places, version.row_ids.ids_of(numbers), pieces)
        elif not isinstance(rows, Packed):
            for inner, own, some, _ in rows.beneath(numbers):
                todo.append((inner, places[some], own, None if pieces is None else pieces[:, some]))
            if partners and isinstance(rows, Joined):
                todo += [(side, places, numbers, pieces) for side in rows.sides()[1:]]
        elif opens_packs:
            owners, documents, pieces = rows.pieces_of(numbers)
            todo.append((rows.parents[0], places[owners], documents, pieces))


def packs_in(rows: Rows) -> list[Packed]:
    return [each for each in views_in(rows, partners=False) if isinstance(each, Packed)]


def is_left_out(rows: Rows, numbers: Numbers, leaves_out: LeavesOut) -> Numbers:
    """A mask. Packed rows never are: their documents become padding."""
    found = np.zeros(len(numbers), bool)
    for test, partners in (leaves_out.is_excluded, False), (leaves_out.is_deleted, True):
        if test:
            for trace in traced(rows, numbers, opens_packs=False, partners=partners):
                found[trace.places] |= test(trace.version, trace.ids)
    return found
