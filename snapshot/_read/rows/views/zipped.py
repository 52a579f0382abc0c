"""Datasets side by side: as tuples, or with their columns merged."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.combined import Combined, with_only
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import column_names
from snapshot._read.plan.layout import Layout, share, whole_blocks
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Awaited, Beneath, Extent, Rows
from snapshot._read.rows.views.concat import shared_metadata
from snapshot._read.rows.views.lineage import Joined
from snapshot._read.rows.views.pairing import Alignment, PairingRule, align
from snapshot.errors import InvalidArgumentError


class _SideBySide(Joined):
    call: str

    def __init__(self, parents: Sequence[Rows], rule: PairingRule) -> None:
        self.parents, self._rule = list(parents), rule
        self.settings = [] if rule == PairingRule() else [list(rule.on), rule.missing]
        self._aligned: tuple[list[Extent], Alignment] | None = None
        self._joined_type([parent.row_type() for parent in parents])
        self.extent()

    def _alignment(self) -> Alignment:
        extents, aligned = [parent.extent() for parent in self.parents], self._aligned
        if aligned is None or aligned[0] != extents:
            aligned = self._aligned = extents, align(self.parents, extents, self._rule, self.call != Zipped.call)
        return aligned[1]

    def sides(self) -> Sequence[Rows]:
        return self._alignment().sides

    @abstractmethod
    def _joined_type(self, types: list[RowType]) -> RowType: ...

    def over(self, parents: Sequence[Rows]) -> Rows:
        return type(self)(parents, self._rule)

    def describe(self, first: int | None = None) -> str:
        sides, alike, _ = self._alignment()
        if first is not None and alike is not None and first <= alike:  # as it was while a save ran
            sides = self.parents
        return f"{self.call}({', '.join(side.describe(first) for side in sides)})"

    def is_in_stored_order(self) -> bool:
        return all(side.is_in_stored_order() for side in self.sides())

    def beneath(self, numbers: Numbers) -> list[Beneath]:
        return [Beneath(self.sides()[0], numbers)]

    def from_stored(self, source: int, numbers: Numbers) -> Numbers:
        found = self.sides()[0].from_stored(source, numbers)
        return np.where(found < self.extent().rows, found, -1)

    def row_type(self, as_of: int | None = None) -> RowType:
        return self._joined_type([side.row_type(as_of) for side in self.sides()])

    def metadata(self) -> dict[str, Any]:
        return shared_metadata(self.parents)

    def extent(self) -> Extent:
        sides, _, limit = self._alignment()
        return self._shortest([side.extent() for side in sides], limit)

    def _shortest(self, extents: list[Extent], limit: int | None) -> Extent:
        if limit is not None:
            return Extent(limit, False)
        longest = max(extent.rows for extent in extents)
        if any(extent.is_complete and extent.rows < longest for extent in extents):
            lengths = " and ".join(f"{rows:,}{'' if is_complete else ' or more'}" for rows, is_complete in extents)
            raise InvalidArgumentError(
                f"{self.call} needs datasets of one length, but these have {lengths} rows. Slice or filter them alike, "
                "save the added rows for the shorter one too, or pair them by a key column with on= (--on)."
            )
        return Extent(min(extent.rows for extent in extents), all(extent.is_complete for extent in extents))

    def waits_for(self) -> Awaited:
        extents = [side.extent() for side in self.parents]
        return self.parents[min(range(len(extents)), key=lambda n: extents[n][::-1])].waits_for()

    def layout(self) -> Layout:
        """A chunk ends wherever one of any side does. Its blocks are those of the side that has most of its bytes."""
        sides, _, limit = self._alignment()
        layouts = [side.layout() for side in sides]
        count, is_complete = self._shortest([Extent(layout.rows, layout.complete) for layout in layouts], limit)
        starts = np.unique(np.concatenate([layout.starts for layout in layouts]).clip(0, count))
        rows = np.diff(starts)
        within = [np.searchsorted(layout.starts, starts[:-1], "right") - 1 for layout in layouts]

        def shares(name: str) -> Numbers:
            pairs = zip(layouts, within, strict=True)
            return np.stack([share(getattr(side, name)[n], rows, np.diff(side.starts)[n]) for side, n in pairs])

        sizes = shares("sizes")
        heaviest, total = sizes.argmax(0), sizes.sum(0)

        def blocks_of(chunks: Numbers) -> Numbers:
            edges = [starts[chunks]]
            for side in np.unique(heaviest[chunks]).tolist():
                own = chunks[heaviest[chunks] == side]
                firsts = layouts[side].blocks_of(np.unique(within[side][own]))["first"]
                edges.append(firsts[np.isin(np.searchsorted(starts, firsts, "right") - 1, own)])
            firsts = np.unique(np.concatenate(edges))
            chunk = np.searchsorted(starts, firsts, "right") - 1
            counts = np.minimum(np.append(firsts[1:], count), starts[chunk + 1]) - firsts
            return whole_blocks(firsts, counts, share(total[chunk], counts, rows[chunk]))

        return Layout(starts, total, np.maximum(shares("block_counts").max(0), 1), is_complete, blocks_of)


class Zipped(_SideBySide):
    call = "zip"

    def _joined_type(self, types: list[RowType]) -> RowType:
        fields = [kinds.root_field(side.schema).with_name(str(number)) for number, side in enumerate(types)]
        facts = {((str(number), *path), fact) for number, side in enumerate(types) for path, fact in side.facts}
        return RowType(pa.schema(fields, metadata={kinds.KIND: kinds.TUPLE}), frozenset(facts))

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        buffers = [side.load(numbers, None, reading) for side in self.sides()]
        row_type = self._joined_type([buffer.row_type for buffer in buffers])

        def tuples(*batches: pa.RecordBatch) -> pa.RecordBatch:
            pairs = zip(batches, buffers, strict=True)
            sides = [kinds.root_array(conform_batch(batch, buffer.row_type.schema)) for batch, buffer in pairs]
            return pa.RecordBatch.from_arrays(sides, schema=row_type.schema)

        return with_only(Combined(buffers, row_type, tuples), columns)


class WithColumns(_SideBySide):
    call = "with_columns"

    def _joined_type(self, types: list[RowType]) -> RowType:
        """The first has the keys."""
        fields: dict[str, pa.Field] = {}
        for side in types:
            if kinds.kind_of(side.schema):
                raise InvalidArgumentError(
                    "with_columns needs a dict in every row of both datasets. Save the new values as "
                    '{"name": value}, or pair the datasets with zip.'
                )
            for field in side.schema:
                if fields.setdefault(field.name, field) is not field and field.name not in self._rule.on:
                    raise InvalidArgumentError(
                        f"Both datasets have a column {field.name!r}. Rename one with rename_columns, or leave it out "
                        "with select_columns."
                    )
        marks = {key: value for side in types for key, value in (side.schema.metadata or {}).items()}
        owners = {name: side for side in reversed(types) for name in side.schema.names}
        facts = frozenset(
            fact for side in types for fact in side.facts if not fact[0] or owners.get(fact[0][0]) is side
        )
        return RowType(pa.schema(list(fields.values()), metadata=marks or None), facts)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        first, other = sides = self.sides()
        wanted: dict[Rows, Columns] = dict.fromkeys(sides)
        if columns is not None or self._rule.on:
            held = {side: column_names(side.row_type()) for side in sides}
            held[other] = [name for name in held[other] if name not in self._rule.on]
            own = {side: tuple(n for n in names if columns is None or n in columns) for side, names in held.items()}
            wanted = {side: names for side, names in own.items() if names} or {first: columns}
        buffers = [side.load(numbers, names, reading) for side, names in wanted.items()]
        row_type = self._joined_type([buffer.row_type for buffer in buffers])

        def merged(*batches: pa.RecordBatch) -> pa.RecordBatch:
            return from_columns([c for batch in batches for c in batch.columns], row_type.schema, batches[0].num_rows)

        return with_only(Combined(buffers, row_type, merged), columns)
