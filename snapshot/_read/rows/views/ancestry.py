"""How two datasets are related, and which of their rows come from the same stored row."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np

from snapshot._read.rows.rows import Rows, own_versions
from snapshot._read.rows.views.lineage import ItemFinder, as_ancestor
from snapshot._read.rows.views.row_ids import has_ids
from snapshot._storage.remote import RemoteBackend
from snapshot._storage.store import Store, open_store
from snapshot._storage.urls import scheme_of
from snapshot._table.catalog import Catalog
from snapshot._table.derivation import (
    ID_BITS,
    ID_MASK,
    Derivation,
    Table,
    cut,
    edges_of,
    equal_pairs,
    in_common,
    merged,
    numbering_of,
    overlaps,
    row_by_row,
    table_of,
)
from snapshot._table.id_files import read_ids
from snapshot._table.manifest import Manifest
from snapshot._table.records import Ancestor, Head
from snapshot._table.row_ids import Numbering
from snapshot._table.traces import read_derivation, read_sources
from snapshot.errors import InvalidArgumentError

BY_KEY = "pair them by a key column with on= (--on)"


class Kin(NamedTuple):
    """Runs of two datasets' rows that come from one row. Each `key` is a number in the first, and `place` the other."""

    current: Table
    stale: Table  # as of different changes to it


class _Family:
    """A dataset's snapshots, and all that they come from."""

    def __init__(self, rows: Rows) -> None:
        self.versions = sorted(own_versions(rows), key=lambda version: version.head.version)
        self.own = {version.numbering: version for version in self.versions}
        self.parents = [each for v in self.versions for each in read_sources(v.catalog.manifest, v.head)]
        self.earlier = {numbering for parent in self.parents for numbering in _line_of(parent)}
        self.all = self.own.keys() | self.earlier


def _line_of(source: Ancestor) -> set[Numbering]:
    return {numbering_of(source), *(Numbering(*pair) for pair in source.earlier)}


def kin_of(a: Rows, b: Rows, counts: tuple[int, int]) -> Kin | None:
    """Among so many known rows of each. None if they are unrelated, or are views of one snapshot."""
    if all(version.head.traces_at is None for version in (*a.versions(), *b.versions())):
        return None
    if not (has_ids(a) and has_ids(b)):
        return None
    families = _Family(a), _Family(b)
    if families[0].own.keys() & families[1].own.keys():
        return None
    if not (common := families[0].all & families[1].all):
        _refuse_a_replaced_source(b, families[1], families[0])
        _refuse_a_replaced_source(a, families[0], families[1])
        return None
    stores = [version.store for family in families for version in family.versions]
    items = [ItemFinder(rows).between(0, count) for rows, count in zip((a, b), counts, strict=True)]

    def climbed(by_newest: bool) -> Kin:
        sides = [
            merged(_Climb(family, common, stores, -1 - side, by_newest).up_from(items[side]))
            for side, family in enumerate(families)
        ]
        ours, theirs = overlaps(*in_common(sides)[1])
        pairs = table_of(len(ours), key=ours["place"], place=theirs["place"], count=ours["count"])
        is_current = ours["changed"] == theirs["changed"]
        return Kin(pairs[is_current], pairs[~is_current])

    kin = climbed(by_newest=False)
    # A stage between may have made a row again with the same value, which left the next stage nothing to do.
    with contextlib.suppress(InvalidArgumentError):  # its later rows cannot be traced, so these stay stale
        return _with_current(kin, climbed(by_newest=True).current) if len(kin.stale) else kin
    return kin


def _with_current(kin: Kin, pairs: Table) -> Kin:
    """Those of its stale pairs that are among `pairs` become current."""
    edges = edges_of(kin.stale, pairs)
    stale, pairs = cut(kin.stale, edges), cut(pairs, edges)
    own, other = equal_pairs(stale["key"], pairs["key"])
    found = np.unique(own[stale["place"][own] == pairs["place"][other]])
    return Kin(np.concatenate([kin.current, stale[found]]), np.delete(stale, found))


def _refuse_a_replaced_source(rows: Rows, family: _Family, other: _Family) -> None:
    known = [*map(as_ancestor, other.versions), *other.parents]
    snapshots, urls = {each.snapshot for each in other.all}, {each.url for each in known}
    for parent in family.parents:
        if parent.url in urls or any(each.snapshot in snapshots for each in _line_of(parent)):
            raise _replaced(rows.name(), parent)


def _replaced(name: str, source: Ancestor) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name} was made from version {source.version} of {source.url}, and the other dataset from rows that have "
        f"been saved anew before or since. Save it again from the same rows, or {BY_KEY}."
    )


class _Climb:
    """From rows to the nearest rows that they were made from in a snapshot that both datasets come from."""

    def __init__(
        self, family: _Family, common: set[Numbering], stores: list[Store], stale: int, by_newest: bool
    ) -> None:
        """`stale` stands for the change that a row is as of, where a row between has changed.

        It goes through the version of a stage between that was read then or, `by_newest`, the last with those ids.
        """
        self._family, self._common, self._stores, self._stale = family, common, stores, stale
        self._by_newest = by_newest

    def up_from(self, rows: Derivation, is_own: bool = True) -> Iterator[Derivation]:
        """Each `place` stays a number in the dataset."""
        for number, source in enumerate(rows.sources):
            table = rows.items[rows.items["key"] >> ID_BITS == number]
            table["key"] &= ID_MASK
            if numbering_of(source) in self._common:
                yield Derivation([source], table)
            elif len(table) and _line_of(source) & self._common:
                version = self._family.own[numbering_of(source)] if is_own else None
                opened = (version.catalog.manifest, version.head) if version else self._open(source)
                yield from self.up_from(self._sources_of(table, *opened), is_own=False)

    def _sources_of(self, table: Table, manifest: Manifest, head: Head) -> Derivation:
        derivation, ids = read_derivation(manifest, head), read_ids(manifest, head).runs()
        if not derivation.is_even:
            raise InvalidArgumentError(
                f"The map of {manifest.store.url} returned other numbers of rows than its batches had, so it is not "
                f"known which row each came from. Save it with a map of single items, or {BY_KEY}."
            )
        table, held = overlaps(table, table_of(len(ids), key=ids["first"], count=ids["count"], changed=ids["changed"]))
        table["changed"] = table["changed"] != held["changed"]
        links = row_by_row(derivation.items)
        links["key"], links["place"] = links["row"].copy(), links["key"].copy()
        table, links = overlaps(table, links)
        table["key"], table["changed"] = links["place"], np.where(table["changed"], self._stale, links["changed"])
        return Derivation(derivation.sources, table)

    def _open(self, source: Ancestor) -> tuple[Manifest, Head]:
        """A stage between the two. A pruned version will do, as only its records are read."""
        store = _store_at(source.url, self._stores)
        manifest = store and Manifest.find(store)
        if manifest and manifest.id == source.snapshot:
            catalog = Catalog(manifest)
            for head in reversed(catalog.finished().values()) if self._by_newest else ():
                if head.version > source.version and catalog.numbering_of(head) == numbering_of(source):
                    return manifest, head
            for head in catalog.heads.values():
                if head.version == source.version and catalog.numbering_of(head) == numbering_of(source):
                    return manifest, head
        raise InvalidArgumentError(
            f"These datasets are related through {source.url}, which is gone or is in another bucket. Pair each with a "
            f"copy of that, as in a.with_columns(between.with_columns(b)), or {BY_KEY}."
        )


def _store_at(url: str, known: Iterable[Store]) -> Store | None:
    """A stored URL leads to no host or bucket that the caller has not opened."""
    for store in known:
        if isinstance(store.backend, RemoteBackend) and urlsplit(store.url)[:2] == urlsplit(url)[:2]:
            return open_store(url, store.backend.options)
    return open_store(url) if scheme_of(url) in (None, "memory") else None
