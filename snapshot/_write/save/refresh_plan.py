"""Which rows of a derived cache still stand, and which rows of its input must be mapped."""

from dataclasses import dataclass

import numpy as np

from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.lineage import ItemFinder
from snapshot._table.catalog import Catalog
from snapshot._table.derivation import (
    CONTINUED,
    FAILED,
    Table,
    cut,
    edges_of,
    equal_pairs,
    has_repeats,
    in_common,
    rows_in,
)
from snapshot._table.manifest import Manifest
from snapshot._table.records import Ancestor
from snapshot._table.row_ids import ABSENT
from snapshot._table.traces import read_derivation
from snapshot._table.version import Version


@dataclass
class RefreshPlan:
    """Each `place` is in the input as it is now."""

    stored: Stored
    sources: list[Ancestor]
    is_even: bool
    input: Table
    wanted: Table  # the part of it to map
    kept: Table  # of the stored items; and so are the next two
    stale: Table  # to be made again
    gone: Table
    has_moved: bool  # some that are kept are at another place

    @property
    def is_needed(self) -> bool:
        return bool(len(self.wanted) or len(self.gone) or self.has_moved)

    @property
    def replaced(self) -> Table:
        """The stored items whose rows may be made again. In an uneven batch, any of its rows may be."""
        in_stale_batches = self.gone[np.isin(self.gone["batch"], self.stale["batch"]) & (not self.is_even)]
        return np.concatenate([self.stale, in_stale_batches])

    def numbers_made_from(self, items: Table) -> Numbers:
        """Of the stored rows, in order. ABSENT for one that has been deleted."""
        return self.stored.version.row_ids.numbers_of(runs(items["row"], rows_in(items)))

    def are_edited(self, numbers: Numbers) -> bool:
        """Whether a delete or an upsert has been at any of these, which mapping their items again would undo."""
        version = self.stored.version
        if (numbers == ABSENT).any():
            return True
        changes = set(np.unique(version.row_ids.changed_in(numbers)).tolist()) - {0}
        finished = version.catalog.finished()
        return not all(finished[number].is_refresh for number in changes)


def plan_refresh(manifest: Manifest, finder: ItemFinder, retries_failed: bool) -> RefreshPlan | None:
    """For the newest version. None if no row can be told to be the same."""
    head = manifest.head
    derivation, input_ = read_derivation(manifest, head), finder.between(0, finder.rows.length())
    sources, (old, now) = in_common([derivation, input_])
    is_all_new = input_.sources and len(sources) == len(derivation.sources) + len(input_.sources)
    if is_all_new or has_repeats(now) or has_repeats(old[old["flags"] & CONTINUED == 0]):
        return None
    edges = edges_of(old, now)
    old, now = cut(old, edges), cut(now, edges)
    here, match = equal_pairs(old["key"], now["key"])
    gone, old = np.delete(old, here), old[here]
    redo = np.ones(len(now), bool)
    redo[match] = (old["changed"] != now["changed"][match]) | (old["stamp"] != now["stamp"][match])
    if retries_failed:
        # An item's last run says whether a retry has mended it. That leaves an uneven batch's rows out of order.
        counted = len(match) - 1 - np.unique(match[::-1], return_index=True)[1] if derivation.is_even else slice(None)
        redo[match[counted][old["flags"][counted] & FAILED > 0]] = True
    places = now["place"][match]
    has_moved, old["place"] = bool((old["place"] != places).any()), places
    if not derivation.is_even:
        _redo_whole_batches(old, match, redo, gone)
    stored = Stored(BlockReader(Version(Catalog(manifest), head, False, np.inf)))
    kept, stale = old[~redo[match]], old[redo[match]]
    return RefreshPlan(stored, sources, derivation.is_even, now, now[redo], kept, stale, gone, has_moved)


def _redo_whole_batches(old: Table, match: Numbers, redo: Numbers, gone: Table) -> None:
    """A batch stands only if it has all its items, unchanged, with no other between them."""
    listed = old[old["flags"] & CONTINUED == 0]
    before, after = listed[:-1], listed[1:]
    is_torn = (before["batch"] == after["batch"]) & (before["place"] + before["count"] != after["place"])
    broken, count = np.append(gone["batch"], after["batch"][is_torn]), -1
    while count != (count := int(redo.sum())):  # a retry has put some items in two batches
        redo[match[np.isin(old["batch"], np.append(broken, old["batch"][redo[match]]))]] = True
