"""Documents kept whole: each group of about a million tokens is fitted into rows by itself."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from snapshot._read.fetch.buffer import grouped
from snapshot._read.plan.layout import Layout, share, whole_blocks
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._read.rows.packing.best_fit import fit
from snapshot._read.rows.packing.documents import Documents, LengthScanner, count_unlabelled
from snapshot._read.rows.packing.plan import PackPlan, PackStats, Pieces
from snapshot._read.rows.packing.spec import PackedColumn, PackSpec
from snapshot._read.rows.rows import Rows
from snapshot.errors import InvalidArgumentError

_GROUP_TOKENS, _LEAST_ROWS_IN_A_GROUP = 1 << 20, 256


class _Group(NamedTuple):
    stop: int  # the document after its last
    rows: int


class Grouping(NamedTuple):
    documents: int
    groups: list[_Group]
    rest: Numbers  # the sizes of the documents after the last group
    stats: PackStats

    def to_buffers(self) -> list[bytes]:
        counts = [self.documents, *dataclasses.astuple(self.stats)]
        return [np.array(each, "<i8").tobytes() for each in (counts, self.groups, self.rest)]

    @classmethod
    def from_buffers(cls, buffers: Sequence[bytes]) -> "Grouping":
        counts, groups, rest = (np.frombuffer(each, "<i8") for each in buffers)
        documents, *stats = counts.tolist()
        return cls(documents, list(map(_Group._make, groups.reshape(-1, 2).tolist())), rest, PackStats(*stats))


class WholePlan(PackPlan):
    """It keeps two numbers for a group, and fits a group again when its rows are read."""

    def __init__(self, spec: PackSpec, source: Layout, scanned: Grouping) -> None:
        self._spec, self._source, self.scanned = spec, source, scanned
        groups, stats = scanned.groups, scanned.stats
        self._documents = np.array([0, *(group.stop for group in groups)], np.int64)
        self._starts = running_total(np.array([group.rows for group in groups], np.int64))
        self.planned, self.is_complete, self.rows = source.rows, source.complete, int(self._starts[-1])
        self.stats = dataclasses.replace(stats, padding=self.rows * spec.length - stats.tokens)

    def layout(self) -> Layout:
        source, starts = self._source, self._starts
        sizes = np.diff(_bytes_before(source, self._documents)) if self.rows else starts[:0]

        def blocks_of(groups: Numbers) -> Numbers:
            return whole_blocks(starts[groups], np.diff(starts)[groups], sizes[groups])

        return Layout(starts, sizes, np.ones_like(sizes), self.is_complete, blocks_of, True)

    def documents_behind(self, rows: int) -> int:
        return int(self._documents[np.searchsorted(self._starts, rows)])

    def pieces(self, rows: Numbers, load: Callable[[Numbers], Documents]) -> tuple[Documents, Pieces]:
        wanted = list(grouped(np.searchsorted(self._starts, rows, "right") - 1))
        groups = np.array([group for group, _, _ in wanted])
        counts = np.diff(self._documents)[groups]
        documents = load(runs(self._documents[groups], counts))
        sizes, firsts, found = _with_eos(documents.lengths, self._spec), running_total(counts).tolist(), []
        for number, (group, places, _) in enumerate(wanted):
            fitted = fit(_kept(sizes[firsts[number] : firsts[number + 1]], self._spec), self._spec.length)
            own = rows[places] - self._starts[group]
            picked = runs(running_total(fitted.counts)[own], fitted.counts[own])
            at = fitted.documents[picked] + firsts[number]
            found.append(Pieces(fitted.counts[own], at, fitted.starts[picked], fitted.sizes[picked]))
        return documents, Pieces(*map(np.concatenate, zip(*found, strict=True)))


def _bytes_before(source: Layout, documents: Numbers) -> Numbers:
    """In whole numbers, as an order depends on them and machines round differently."""
    chunk = np.searchsorted(source.starts[:-1], documents, "right") - 1
    inside = share(source.sizes[chunk], documents - source.starts[chunk], np.diff(source.starts)[chunk])
    before: Numbers = running_total(source.sizes)[chunk] + inside
    return before


def _with_eos(lengths: Numbers, spec: PackSpec) -> Numbers:
    return lengths if spec.eos is None else lengths + (lengths > 0)


def _kept(sizes: Numbers, spec: PackSpec) -> Numbers:
    return sizes.clip(max=spec.length) if spec.overflow == "truncate" else sizes


def _check_overflow(sizes: Numbers, first: int, spec: PackSpec, columns: list[PackedColumn]) -> None:
    if spec.overflow not in (None, "error") or not len(long := np.flatnonzero(sizes > spec.length)):
        return
    problem = f"Row {first + long[0]:,} has {sizes[long[0]]:,} tokens, more than the length of {spec.length:,}."
    if spec.overflow == "error":
        raise InvalidArgumentError(f'{problem} Pass overflow="split" or "truncate", or filter such rows out.')
    if marks := [column.name for column in columns if column.role in ("labels", "mask")]:
        raise InvalidArgumentError(
            f"{problem} It has {marks[0]!r}, so cutting it could put an answer in a row without its prompt. Filter "
            'such rows out, or pass overflow="truncate" to drop their ends, or overflow="split" to cut them anyway.'
        )


def group_tokens(spec: PackSpec) -> int:
    return max(_GROUP_TOKENS, _LEAST_ROWS_IN_A_GROUP * spec.length)


def plan_whole(
    rows: Rows, spec: PackSpec, columns: list[PackedColumn], scanner: LengthScanner, earlier: Grouping | None
) -> WholePlan:
    source, enough = rows.layout(), group_tokens(spec)
    done, groups, held, stats = earlier or Grouping(0, [], np.empty(0, np.int64), PackStats())
    groups = list(groups)

    def close(count: int) -> None:
        nonlocal held, stats
        sizes, held = held[:count], held[count:]
        kept = _kept(sizes, spec)
        groups.append(_Group(done - len(held), len(fit(kept, spec.length).counts)))
        documents, tokens = int(np.count_nonzero(sizes)), int(kept.sum())
        cut = np.flatnonzero(kept < sizes) + done - len(held) - count
        stats = PackStats(
            documents=stats.documents + documents,
            tokens=stats.tokens + tokens,
            truncated=stats.truncated + int(sizes.sum()) - tokens,
            unlabelled=stats.unlabelled + count_unlabelled(rows, cut, columns, spec.length),
        )

    for lengths in scanner.scan(done, source.rows, columns):
        sizes = _with_eos(lengths, spec)
        _check_overflow(sizes, done, spec, columns)
        held, done = np.concatenate([held, sizes]), done + len(sizes)
        totals, start = np.cumsum(_kept(held, spec)), 0
        while (stop := int(np.searchsorted(totals, enough + (totals[start - 1] if start else 0))) + 1) <= len(totals):
            close(stop - start)
            start = stop
    if source.complete and held.any():
        close(len(held))
    return WholePlan(spec, source, Grouping(done, groups, held, stats))
