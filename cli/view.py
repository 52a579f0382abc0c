"""Which dataset `load` reads: its snapshots, and the views of them that were asked for."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import snapshot
from snapshot import Dataset, Mixture
from snapshot._read.rows.views.condition import names_in

from .options import given


@dataclass(frozen=True)
class View:
    paths: Sequence[str]
    versions: Sequence[int | str]  # none, or one for each path
    opening: dict[str, Any]  # more arguments of `snapshot.load`
    zip: bool
    row_ids: list[int] | None
    with_row_ids: bool
    with_columns: Sequence[str]
    on: list[str] | None
    missing: str | None
    rename: dict[str, str]
    split: dict[str, float] | None
    part: str | None
    split_by: str | None
    split_seed: int | None
    where: str | None
    unique: list[str] | None
    columns: list[str] | None
    pack: int | None
    pack_mode: str | None
    eos: Any
    pad: Any
    overflow: str | None
    weights: list[float] | None
    names: list[str] | None  # a mixture's order depends on them

    @functools.cached_property
    def _names_in_where(self) -> set[str]:
        return set() if self.where is None else names_in(self.where)

    @property
    def _pairing(self) -> dict[str, Any]:
        return given(on=self.on, missing=self.missing)

    def open(self) -> tuple[Dataset, Dataset | Mixture]:
        """A dataset that has the schema of the rows, and what they are read from."""
        _ = self._names_in_where  # a condition that cannot be read is refused before any wait
        pairs = itertools.zip_longest(self.paths, self.versions)
        parts = [snapshot.load(path, version=version, **self.opening) for path, version in pairs]
        if self.weights is None:
            return (dataset := self._view_of(self._joined(parts))), dataset
        names = self.names or self.paths
        sources = dict(zip(names, map(self._view_of, parts), strict=True))
        mixture = snapshot.mix(sources, dict(zip(names, self.weights, strict=True)))
        return snapshot.concat(sources[name] for name in itertools.compress(names, self.weights)), mixture

    def _view_of(self, dataset: Dataset) -> Dataset:
        """`unique` comes before the split, so that no value is in two parts."""
        for path in self.with_columns:
            dataset = dataset.with_columns(snapshot.load(path, **self.opening), **self._pairing)
        if self.row_ids is not None:
            dataset = dataset.take(row_ids=self.row_ids)
        if self.with_row_ids:
            dataset = dataset.with_row_ids()
        if self.rename:
            dataset = dataset.rename_columns(self.rename)
        if self.unique is not None:
            dataset = self._filtered(dataset).unique(self.unique)
        if self.split and self.part:
            dataset = dataset.split(self.split, **given(by=self.split_by, seed=self.split_seed))[self.part]
        if self.unique is None:
            dataset = self._filtered(dataset)
        if self.pack is not None:
            options = given(mode=self.pack_mode, eos=self.eos, pad=self.pad, overflow=self.overflow)
            return dataset.pack(self.pack, self.columns, **options)
        if self.columns is None:
            return dataset
        ids = self.rename.get("row_id", "row_id")
        return dataset.select_columns(self.columns + [ids] * (self.with_row_ids and ids not in self.columns))

    def _filtered(self, dataset: Dataset) -> Dataset:
        return dataset if self.where is None else dataset.filter(self.where)

    def _joined(self, parts: list[Dataset]) -> Dataset:
        first, *others = parts
        if not others:
            return first
        if self.zip:
            return first.zip(*others, **self._pairing)
        try:
            return snapshot.concat(parts)
        except snapshot.SchemaError:
            if self.columns is None:
                raise
        return snapshot.concat(map(self._without_unused_columns, parts))

    def _without_unused_columns(self, part: Dataset) -> Dataset:
        used = {*(self.columns or ()), *self._names_in_where, *self.rename, *(self.unique or ()), self.split_by}
        names = [name for name in part.column_names if name in used]
        return part.select_columns(names) if names else part
