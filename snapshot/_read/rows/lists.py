"""What the store knows of a column's lists, through any view, without reading them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import OfColumns
from snapshot._read.rows.views.concat import Concat, among
from snapshot._read.rows.views.selected import Selected


class ListTotals(NamedTuple):
    """A column's elements, and its lists that have any, as two columns with a row for each of `layout`'s chunks."""

    of_chunks: Numbers  # it may list later chunks too
    of_blocks: Callable[[Numbers], Numbers]  # the same for each block of some chunks


def stored_lengths(rows: Rows, column: str, numbers: Numbers) -> Numbers | None:
    """Of these rows' lists, if they are stored."""
    name = rows.stored_name(column) if isinstance(rows, OfColumns) else column
    lengths = np.empty(len(numbers), np.int64)
    if isinstance(rows, Stored) and rows.version.head.format > 1:

        def fill(group: tuple[int, Numbers, Numbers]) -> None:
            chunk, places, own = group
            found = rows.reader.lengths(chunk, column, own)
            assert found is not None
            lengths[places] = found

        rows.version.store.each(fill, list(among(rows.version.starts, numbers)))
        return lengths
    if name is None or not isinstance(rows, OfColumns | Selected | Concat):
        return None
    for step in rows.beneath(numbers):
        if (found := stored_lengths(step.rows, name, step.numbers)) is None or len(found) == len(numbers):
            return found
        lengths[step.places] = found
    return lengths


def list_totals(rows: Rows, column: str) -> ListTotals | None:
    """If they are stored, which is for whole chunks."""
    if isinstance(rows, OfColumns):
        name = rows.stored_name(column)
        return None if name is None else list_totals(rows.parents[0], name)
    if isinstance(rows, Concat):
        return _of_parts(rows, column)
    return _of_a_version(rows, column) if isinstance(rows, Stored) else None


def _of_parts(rows: Concat, column: str) -> ListTotals | None:
    begun = rows.parents[: len(rows.starts()[0]) - 1]
    each = [totals for part in begun if (totals := list_totals(part, column)) is not None]
    if len(each) < len(begun):
        return None
    before = running_total(np.array([len(totals.of_chunks) for totals in each]))

    def of_blocks(chunks: Numbers) -> Numbers:
        return np.concatenate([each[part].of_blocks(own) for part, _, own in among(before, chunks)])

    return ListTotals(np.concatenate([totals.of_chunks for totals in each]), of_blocks)


def _of_a_version(rows: Stored, column: str) -> ListTotals | None:
    version, totals = rows.version, rows.reader.chunk_totals(column)
    if totals is None:
        return None
    chunks = np.flatnonzero(np.diff(version.starts[: len(totals) + 1]))

    def of_blocks(some: Numbers) -> Numbers:
        """The manifest says enough of a chunk that has only one."""
        wanted = chunks[some]
        counts = version.chunks["blocks"][wanted].astype(np.int64)
        of_each, several = np.repeat(totals[wanted], counts, 0), counts != 1
        found = version.store.each(lambda c: rows.reader.block_totals(c, column), wanted[several].tolist())
        of_each[np.repeat(several, counts)] = np.concatenate([totals[:0], *(x for x in found if x is not None)])
        return of_each

    return ListTotals(totals if len(chunks) == len(totals) else totals[chunks], of_blocks)
