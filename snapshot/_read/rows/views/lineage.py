"""Which stored rows a view has, as runs that can be compared with a derivation."""

import functools
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from snapshot._read.plan.randomness import Numbers, hashes, key_of
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import OfColumns
from snapshot._read.rows.views.concat import Concat
from snapshot._read.rows.views.or_none import OrNone
from snapshot._read.rows.views.row_ids import identities
from snapshot._read.rows.views.selected import Selected
from snapshot._table.derivation import ID_BITS, Derivation, joined, merged, starts_of, table_of
from snapshot._table.records import Ancestor
from snapshot._table.traces import read_sources
from snapshot._table.version import Version

_ROWS_AT_ONCE = 1 << 18


class Joined(Rows):
    """Each row is made of one row of each side, and has the id of the first."""

    @abstractmethod
    def sides(self) -> Sequence[Rows]:
        """Its parents, with the rows that go together at the same numbers."""


def as_ancestor(version: Version) -> Ancestor:
    sources = read_sources(version.catalog.manifest, version.head)
    earlier = {pair for source in sources for pair in ((source.snapshot, source.start), *source.earlier)}
    return Ancestor(*version.numbering, version.store.url, version.head.version, tuple(sorted(earlier)))


class ItemFinder:
    """Tells which stored rows some rows of a view are. `has_ids` must hold."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._ancestors: dict[Version, Ancestor] = {}

    @functools.cached_property
    def _versions(self) -> list[Version]:
        return self.rows.versions()

    def of(self, numbers: Numbers) -> Derivation:
        """A run for each of these known rows, whose `place` is its number."""
        if not len(numbers):
            return Derivation([], table_of(0))
        sources, ids, changed = identities(self.rows, numbers)
        used = np.flatnonzero(np.bincount(sources))
        keys, stamps = np.searchsorted(used, sources) << ID_BITS | ids, _stamps(self.rows, numbers)
        table = table_of(len(numbers), key=keys, changed=changed, stamp=stamps, place=numbers)
        return Derivation([self._ancestor(self._versions[source]) for source in used.tolist()], table)

    def between(self, start: int, stop: int) -> Derivation:
        """The same for a range of them, in as few runs as will do."""
        stored = self.rows
        while isinstance(stored, OfColumns):
            stored = stored.parents[0]
        if start < stop and isinstance(stored, Stored):
            ids = stored.version.row_ids.runs()
            starts, (sources, first) = starts_of(ids["count"]), self.of(np.array([start]))
            places = starts.clip(start)
            counts, keys = (starts + ids["count"]).clip(0, stop) - places, ids["first"] + places - starts
            table = table_of(len(ids), key=keys, count=counts, changed=ids["changed"], place=places)
            table["stamp"] = first["stamp"]
            return Derivation(sources, table[counts > 0])
        parts = (self.of(np.arange(at, min(at + _ROWS_AT_ONCE, stop))) for at in range(start, stop, _ROWS_AT_ONCE))
        return merged(Derivation(sources, joined(table)) for sources, table in parts)

    def _ancestor(self, version: Version) -> Ancestor:
        if version not in self._ancestors:
            self._ancestors[version] = as_ancestor(version)
        return self._ancestors[version]


def _stamps(rows: Rows, numbers: Numbers) -> Numbers:
    """A digest of all that decides each row's value but the stored row itself. Leaving rows out decides none."""
    if isinstance(rows, Stored):
        return np.zeros_like(numbers)
    if isinstance(rows, Selected | Concat):
        stamps = np.empty_like(numbers)
        for inner, own, places, _ in rows.beneath(numbers):
            stamps[places] = _stamps(inner, own)
        return stamps
    first, *others = rows.sides() if isinstance(rows, Joined) else rows.parents
    stamps = _mixed(_stamps(first, numbers), key_of(type(rows).__name__, repr(list(rows.settings))))
    for side in others:
        sources, ids, changed = identities(side.parents[0] if isinstance(side, OrNone) else side, numbers)
        numberings = np.array([key_of(*version.numbering) >> 1 for version in side.versions()])
        # The distance between the ids stays the same along a run, as the id itself would not.
        for column in (numberings[sources], ids - identities(first, numbers).ids, changed, _stamps(side, numbers)):
            stamps = _mixed(stamps ^ column, 1)
    return stamps


def _mixed(numbers: Numbers, key: int) -> Numbers:
    return hashes(numbers, key).view(np.int64)
