"""The rows of a refreshed version: their order, and the ids that they have."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.picked import Picked
from snapshot._table.derivation import (
    CONTINUED,
    Table,
    equal_pairs,
    joined,
    overlaps,
    pieces_of,
    rows_in,
    sliced,
    starts_of,
    table_of,
)
from snapshot._table.row_ids import ABSENT, RowIds
from snapshot._table.swap import NEW
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.rewrite.remapping import Remapped
from snapshot._write.save.refresh_plan import RefreshPlan


class Arrangement(NamedTuple):
    # Runs of rows, in order. `key` numbers the stored rows and then the remapped ones. `place` is the stored row whose
    # id it has, or is negative for a new one. `changed` is 1 if that had another value.
    rows: Table
    items: Table  # the version's derivation


def arrange(plan: RefreshPlan, remapped: Remapped, schema: pa.Schema, in_source_order: bool) -> Arrangement:
    ids = plan.stored.version.row_ids
    replaces, differs = _predecessors(plan, remapped, schema)
    made = _apart_where(remapped.items, replaces != ABSENT)
    items = np.concatenate([plan.kept, made])
    order = np.argsort(items["place"], kind="stable") if in_source_order else np.arange(len(items))
    items, is_made = items[order], order >= len(plan.kept)

    made_at = np.flatnonzero(is_made & (items["each"] > 0))
    firsts, counts = items["row"][made_at], rows_in(items[made_at])
    is_new, numbers = replaces[firsts] == ABSENT, replaces[firsts]
    made_rows = table_of(len(made_at), key=ids.rows + firsts, count=counts, changed=differs[firsts])
    made_rows["place"] = np.where(is_new, NEW + firsts, numbers)
    items["row"][is_made] = 0
    items["row"][made_at] = np.where(is_new, ids.next_id + starts_of(counts * is_new), ids.ids_of(numbers.clip(0)))

    kept_at = np.flatnonzero(~is_made)
    run, kept_rows = _stored_rows(ids, items[kept_at])
    rows = np.concatenate([kept_rows, made_rows])[np.argsort(np.append(kept_at[run], made_at), kind="stable")]
    return Arrangement(joined(np.concatenate([rows, _added_by_upserts(plan)])), joined(items))


def _stored_rows(ids: RowIds, items: Table) -> tuple[Numbers, Table]:
    """Runs of those that are left, each with the place in `items` that it is from."""
    held = ids.runs()
    edges = np.unique(np.append(held["first"], held["first"] + held["count"]))
    run, offsets, counts = pieces_of(items["row"], rows_in(items), edges)
    numbers = ids.numbers_of(items["row"][run] + offsets)
    is_left = (numbers != ABSENT) & (counts > 0)
    return run[is_left], table_of(len(run), key=numbers, place=numbers, count=counts)[is_left]


def _added_by_upserts(plan: RefreshPlan) -> Table:
    """They come from no item, and go last."""
    ids = plan.stored.version.row_ids
    traced = np.sort(_stored_rows(ids, np.concatenate([plan.kept, plan.stale, plan.gone]))[1], order="key")
    starts, stops = np.append(0, traced["key"] + traced["count"]), np.append(traced["key"], ids.rows)
    return table_of(len(starts), key=starts, place=starts, count=stops - starts)[starts < stops]


def _apart_where(items: Table, is_marked: Numbers) -> Table:
    """Each run that has a marked row, as its items without rows and then a run for each row."""
    marked_before = np.append(0, np.cumsum(is_marked))
    stops = (items["row"] + rows_in(items)).clip(0, len(is_marked))
    is_apart = (items["each"] > 0) & (marked_before[stops] > marked_before[items["row"].clip(0, len(is_marked))])
    lengths = 1 + is_apart * rows_in(items)
    run = np.repeat(np.arange(len(items)), lengths)
    nth = np.arange(len(run)) - starts_of(lengths)[run] - 1  # of the row; -1 for the run itself
    is_row, each = nth >= 0, items["each"][run].clip(1)
    apart = sliced(items, run, nth.clip(0) // each, np.where(is_row, 1, items["count"][run]))
    apart["row"] += nth.clip(0) % each
    apart["each"] = np.where(is_apart[run], is_row, apart["each"])
    apart["flags"] |= is_row * CONTINUED
    return apart


def _predecessors(plan: RefreshPlan, remapped: Remapped, schema: pa.Schema) -> tuple[Numbers, Numbers]:
    """For each remapped row: the stored one whose id it takes, or ABSENT; and whether their values differ.

    An item's nth row follows its nth row. Where rows cannot be traced to items, one follows a row of the same value.
    """
    count = remapped.rows.length() if remapped.rows else 0
    replaces, differs, stale = np.full(count, ABSENT), np.zeros(count, bool), plan.numbers_made_from(plan.replaced)
    if not (len(stale) and remapped.rows):
        return replaces, differs
    if plan.is_even:
        new, old = _equal_in_turn(_keys_of_rows(remapped.items), _keys_of_rows(plan.stale))
        differs[new] = _digests(remapped.rows, new, schema) != _digests(plan.stored, stale[old], schema)
    else:
        items = remapped.items[np.isin(remapped.items["batch"], _batches_with(remapped.items, plan.stale))]
        numbers = runs(items["row"], rows_in(items))
        new, old = _equal_in_turn(_digests(remapped.rows, numbers, schema), _digests(plan.stored, stale, schema))
        new = numbers[new]
    replaces[new] = stale[old]
    return replaces, differs


def _batches_with(items: Table, others: Table) -> Numbers:
    """Those that have any of the others' items."""
    return overlaps(items, others)[0]["batch"]


def _keys_of_rows(items: Table) -> Numbers:
    return np.repeat(runs(items["key"], items["count"]), np.repeat(items["each"], items["count"]))


def _equal_in_turn(ours: Numbers, theirs: Numbers) -> tuple[Numbers, Numbers]:
    """The places of each value's first on both sides, of its second, and so on."""
    values = np.unique(np.append(ours, theirs))

    def numbered(side: Numbers) -> Numbers:
        order, codes = np.argsort(side, kind="stable"), np.searchsorted(values, side)
        codes[order] += (np.arange(len(side)) - np.searchsorted(side[order], side[order])) * len(values)
        return codes

    return equal_pairs(numbered(ours), numbered(theirs))


def _digests(rows: Rows, numbers: Numbers, schema: pa.Schema) -> Numbers:
    with contextlib.closing(read_in_order(Picked(rows, numbers))) as batches:
        found = (int(digest(row)[:16], 16) for batch in batches for row in decode_rows(conform_batch(batch, schema)))
        return np.fromiter(found, np.uint64, len(numbers))
