"""Datasets one after another."""

import bisect
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from snapshot._format.classes import with_classes
from snapshot._format.rowtype import Conflict, RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer, Chained, grouped, merged
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.layout import PIECE, Layout
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.plan.sorting import is_ascending
from snapshot._read.rows.rows import DEEPEST_RECIPE, Beneath, Extent, Rows, loaded_type
from snapshot._read.rows.views.classes import all_classes, with_same_classes
from snapshot.errors import SchemaError


class _Summary(NamedTuple):
    """Of a concat whose saves have all ended: what an outer one needs to know of it."""

    row_type: RowType
    metadata: dict[str, Any]
    has_rows: bool


class Concat(Rows):
    """A part's rows are known once every part before it has ended.

    A concat of concats is one concat of their parts. Those are listed only when it is first read, so that building it
    part by part takes linear time. It keeps how they were nested, which states and shared readers have stored.
    """

    joins_rows = True

    def __init__(self, parts: Sequence[Rows], nests: Sequence[range] = ()) -> None:
        parts = with_same_classes(parts)
        self.nesting = parts, nests  # each nest is the parts that an inner concat had
        self._starts: Numbers | None = None  # kept once they are final, and so are the layout and the summary
        self._layout: Layout | None = None
        self.summary: _Summary | None = None
        self.final_length: int | None = None
        self._widened(parts, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Concat, (self.parents, self.nesting[1])

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Concat(parents, self.nesting[1])

    @functools.cached_property
    def parents(self) -> Sequence[Rows]:  # type: ignore[override]
        self.nesting = _flattened(self)
        return self.nesting[0]

    def starts(self) -> tuple[Numbers, bool]:
        """The first row of each part that has begun, and then the number of rows."""
        if self._starts is None:
            counts = []
            for part in self.parents:
                count, is_complete = part.extent()
                counts.append(count)
                if not is_complete:
                    return running_total(np.array(counts)), False
            self._starts = running_total(np.array(counts))
        return self._starts, True

    def extent(self) -> Extent:
        starts, is_complete = self.starts()
        return Extent(int(starts[-1]), is_complete)

    def length(self) -> int:
        """From those of inner concats, if they have been asked. So asking at every turn of a loop takes linear time."""
        if self.final_length is None:
            parts = self.nesting[0]
            is_known = self.summary and all(p.final_length is not None for p in parts if isinstance(p, Concat))
            self.final_length = sum(part.length() for part in parts) if is_known else super().length()
        return self.final_length

    def describe(self, first: int | None = None) -> str:
        starts = self.starts()[0]
        starts = (starts if first is None else starts.clip(0, first)).tolist()
        counts = dict(enumerate(np.diff(starts).tolist()))
        shown = [part for part, count in counts.items() if count or first is None]
        opening, closing = [list[str]() for _ in shown], [0] * len(shown)
        for nest in self.nesting[1]:
            if (low := bisect.bisect_left(shown, nest.start)) < (high := bisect.bisect_left(shown, nest.stop)):
                opening[low].append(f"{starts[shown[high - 1] + 1] - starts[nest.start]} of concat(")
                closing[high - 1] += 1
        texts = [f"{counts[n]} of {self.parents[n].describe(None if first is None else counts[n])}" for n in shown]
        nested = (
            "".join([*before, text, ")" * after]) for before, text, after in zip(opening, texts, closing, strict=True)
        )
        return f"concat({', '.join(nested)})"

    def recipe(self) -> list[Any]:
        recipes: list[Any] = [part.recipe() for part in self.parents]
        for nest in reversed(self.nesting[1][:DEEPEST_RECIPE]):  # each takes the place of its first part
            inner = [recipe for recipe in recipes[nest.start : nest.stop] if recipe]
            recipes[nest.start : nest.stop] = [["Concat", [], *inner], *[None] * (len(nest) - 1)]
        return ["Concat", [], *filter(None, recipes)]

    def row_type(self, as_of: int | None = None) -> RowType:
        return self.summary.row_type if self.summary else self._widened(self.parents, as_of)

    def _widened(self, parts: Sequence[Rows], as_of: int | None) -> RowType:
        have_ended, have_rows = zip(*map(_progress, parts), strict=True)
        current, row = -1, None
        if as_of is not None:
            starts = self.starts()[0]
            current = int(np.searchsorted(starts, as_of, "right")) - 1
            row = as_of - int(starts[current])
        types = {
            f"part {number}": part.row_type(None if has_ended or number != current else row)
            for number, (part, has_ended) in enumerate(zip(parts, have_ended, strict=True))
            if have_rows[number] and (as_of is None or has_ended or number <= current)
        }
        row_type = widest(types, "concat") if types else parts[0].row_type()
        if all(have_ended):
            self.summary = _Summary(row_type, joined_metadata(parts), any(have_rows))
        return row_type

    def metadata(self) -> dict[str, Any]:
        return copy.deepcopy(self.summary.metadata) if self.summary else joined_metadata(self.parents)

    def layout(self) -> Layout:
        """A save asks for each of its splits."""
        layout = self._layout or self._joined_layout()
        self._layout = layout if layout.complete else None
        return layout

    def _joined_layout(self) -> Layout:
        layouts = []
        for part in self.parents:
            layouts.append(part.layout())
            if not layouts[-1].complete:
                break
        rows_before = running_total(np.array([layout.rows for layout in layouts]))
        chunks_before = running_total(np.array([len(layout.sizes) for layout in layouts]))

        def blocks_of(chunks: Numbers) -> Numbers:
            found = [np.empty(0, PIECE)]
            for part, _, own in among(chunks_before, chunks):
                found.append(layouts[part].blocks_of(own))
                found[-1]["first"] += rows_before[part]
            return np.concatenate(found)

        starts = [layout.starts[:-1] + before for layout, before in zip(layouts, rows_before, strict=False)]
        sizes = np.concatenate([layout.sizes for layout in layouts])
        block_counts = np.concatenate([layout.block_counts for layout in layouts])
        edges, spans = np.concatenate([*starts, rows_before[-1:]]), layouts[0].rows_span_blocks
        return Layout(edges, sizes, block_counts, layouts[-1].complete, blocks_of, spans)

    def beneath(self, numbers: Numbers) -> list[Beneath]:
        found, sources = among(self.starts()[0], numbers), self._first_sources
        return [Beneath(self.parents[part], own, places, int(sources[part])) for part, places, own in found]

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        starts, part = self.starts()[0], int(np.searchsorted(self._first_sources, source, "right")) - 1
        if part >= len(starts) - 1:
            return np.full_like(numbers, -1)
        found = self.parents[part].from_stored(source - int(self._first_sources[part]), numbers)
        return np.where(found < 0, -1, found + starts[part])

    @functools.cached_property
    def _first_sources(self) -> Numbers:
        """The place in `versions` of each part's first."""
        return running_total(np.array([len(part.versions()) for part in self.parents]))

    def from_stored_order(self, numbers: Numbers) -> Numbers:
        if self.is_in_stored_order():
            return numbers
        found = numbers.copy()
        for part, own, places, _ in self.beneath(numbers):
            found[places] += part.from_stored_order(own) - own
        return found

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        buffers, owners, inner = list[Buffer](), np.empty_like(numbers), np.empty_like(numbers)
        for part, own, places, _ in self.beneath(numbers):
            owners[places], inner[places] = len(buffers), np.arange(len(own))
            buffers.append(part.load(own, columns, reading))
        row_type = loaded_type(self, numbers, columns, reading)
        return Chained(buffers, row_type) if is_ascending(numbers) else merged(buffers, owners, inner, row_type)


def among(starts: Numbers, numbers: Numbers) -> Iterator[tuple[int, Numbers, Numbers]]:
    """Each part that has some of these numbers, which of them, and how it numbers them."""
    for part, places, _ in grouped(np.searchsorted(starts, numbers, "right") - 1):
        yield part, places, numbers[places] - starts[part]


def _progress(part: Rows) -> tuple[bool, bool]:
    """Whether its saves have all ended, and whether any has a row."""
    if isinstance(part, Concat) and part.summary:
        return True, part.summary.has_rows
    versions = part.versions()
    return all(version.complete for version in versions), any(version.rows for version in versions)


def _flattened(concat: Concat) -> tuple[list[Rows], list[range]]:
    """Its parts that are no concats, and its nests, each before those inside it."""
    parts: list[Rows] = []
    nests: list[range] = []
    todo: list[Rows | tuple[list[int], Sequence[range]] | list[int]] = [concat]
    while todo:
        if isinstance(next_ := todo.pop(), list):  # notes where one of a concat's own parts begins, or the last ends
            next_.append(len(parts))
        elif isinstance(next_, tuple):
            edges, own = next_
            nests += [range(edges[nest.start], edges[nest.stop]) for nest in own]
        elif isinstance(next_, Concat):
            (given, own), edges = next_.nesting, [len(parts)]
            todo.append((edges, own if next_ is concat else [range(len(given)), *own]))
            todo += [each for part in reversed(given) for each in (edges, part)]
        else:
            parts.append(next_)
    return parts, sorted(nests, key=lambda nest: (nest.start, -nest.stop))


def widest(types: dict[str, RowType], call: str) -> RowType:
    """The type that holds the rows of all."""

    def widen(row_type: RowType, name: str) -> RowType:
        try:
            return row_type.widen(types[name], dtypes=True)
        except Conflict as conflict:
            advice = "Rename that column with rename_columns, leave it out with select_columns, or save it as one type."
            raise SchemaError(Conflict(conflict.path, conflict.problem, advice).at(f"{name} of the {call}")) from None

    first, *others = types
    return functools.reduce(widen, others, types[first])


def shared_metadata(parts: Sequence[Rows]) -> dict[str, Any]:
    """The keys on which no two disagree."""
    each = [part.metadata() for part in parts]
    joined = {key: value for metadata in each for key, value in metadata.items()}
    return {key: value for key, value in joined.items() if all(other.get(key, value) == value for other in each)}


def joined_metadata(parts: Sequence[Rows]) -> dict[str, Any]:
    """Of parts whose rows are put together, after `with_same_classes`."""
    return with_classes(shared_metadata(parts), all_classes(parts))
