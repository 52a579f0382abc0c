"""Puts the given values of an upsert in the place of stored ones."""

import json
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._format import given, kinds, narrowing
from snapshot._format.batches import from_columns, join, take
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.reading import read_rows
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import grouped
from snapshot._read.rows.rows import Rows
from snapshot._table.staging import END, ChunkGroup
from snapshot._write.rewrite.carrying import CarriedChunk
from snapshot._write.rewrite.dictionaries import Entries, without_entries
from snapshot._write.rewrite.incoming import Masks
from snapshot._write.rewrite.source import GroupSource
from snapshot._write.sources.source import Piece, WholeChunk


class Patch(NamedTuple):
    """What a group takes of the given rows."""

    numbers: Numbers  # of those rows
    places: Numbers  # ascending: the row of its chunk that each changes. Empty for rows that are added.


class GivenValues(NamedTuple):
    """The given rows, in the type of the new version."""

    rows: Rows
    lacking: Masks
    row_type: RowType
    step: int  # so many are read at once
    places: Numbers | None = None  # where `rows` has each, if it is a sorted copy

    @property
    def schema(self) -> pa.Schema:
        """Only the given columns."""
        whole = self.row_type.schema
        return pa.schema(map(whole.field, self.rows.row_type().schema.names), metadata=whole.metadata)

    def read(self, numbers: Numbers, schema: pa.Schema) -> Iterator[tuple[slice, pa.RecordBatch]]:
        for start in range(0, len(numbers), self.step):
            some = slice(start, start + self.step)
            wanted = numbers[some] if self.places is None else self.places[numbers[some]]
            yield some, conform_batch(read_rows(self.rows, wanted), schema)

    def have(self, column: str, numbers: Numbers) -> np.ndarray[Any, Any]:
        return ~self.lacking[column][numbers] if column in self.lacking else np.ones(len(numbers), bool)

    def patched(self, old: pa.RecordBatch, new: pa.RecordBatch, numbers: Numbers, places: Numbers) -> pa.RecordBatch:
        def patched(column: str, stored: pa.Array, values: pa.Array) -> pa.Array:
            order, have = np.arange(len(old)), self.have(column, numbers)
            order[places[have]] = len(old) + np.flatnonzero(have)
            return take(join([pa.record_batch([each], names=[column]) for each in (stored, values)]), order).column(0)

        columns = dict(zip(old.schema.names, old.columns, strict=True))
        columns |= {name: patched(name, columns[name], new.column(name)) for name in new.schema.names}
        if given.index_in(old.schema) is not None:  # the notes of a replaced value go with it
            notes = dict(zip(columns[given.COLUMN].type.names, columns[given.COLUMN].flatten(), strict=True))
            facts = [(tuple(path), what) for path, what in map(json.loads, notes) if path[0] in new.schema.names]
            if (blank := given.detach(given.attach(new, {}, facts))[1]) is not None:
                for name, child in zip(blank.type.names, blank.flatten(), strict=True):
                    notes[name] = patched(json.loads(name)[0][0], notes[name], child)
            columns[given.COLUMN] = pa.StructArray.from_arrays(list(notes.values()), list(notes))
        return from_columns(list(columns.values()), old.schema, len(old))


def differ(old: pa.Array, new: pa.Array, among: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Which of the rows in a mask have another value."""
    if pa.types.is_floating(old.type):  # by their bits, for the sake of NaN and -0.0
        old, new = (column.view(pa.type_for_alias(f"uint{old.type.bit_width}")) for column in (old, new))
    try:
        unequal = pc.coalesce(pc.not_equal(old, new), pc.xor(old.is_null(), new.is_null()))
        found: np.ndarray[Any, Any] = among & kinds.as_numpy(unequal)
    except pa.ArrowNotImplementedError:
        found, rows = among.copy(), np.flatnonzero(among).tolist()
        found[rows] = [not old[row : row + 1].equals(new[row : row + 1]) for row in rows]
    return found


class PatchedSource(GroupSource):
    def __init__(
        self,
        reader: BlockReader,
        groups: list[ChunkGroup],
        values: GivenValues,
        patches: Mapping[ChunkGroup, Patch],
        lost: Entries,
    ) -> None:
        """`lost` are the entries of dictionaries that no row has any more."""
        super().__init__(reader, groups)
        self._values, self._patches, self._lost = values, patches, lost

    @property
    def row_type(self) -> RowType:
        return self._values.row_type

    def pieces(self, group: ChunkGroup) -> Iterator[Piece]:
        whole = None if group.start == END else self._carried(group.start, self._patches[group])
        yield from [whole] if whole else self.batches(group)

    def batches(self, group: ChunkGroup) -> Iterator[pa.RecordBatch]:
        values, patch = self._values, self._patches[group]
        if group.start == END:
            batches = (batch for _, batch in values.read(patch.numbers, values.row_type.schema))
        else:
            batches = self._patched(super().batches(group), patch)
        yield from (without_entries(batch, self._lost) for batch in batches)

    def _carried(self, number: int, patch: Patch) -> WholeChunk | None:
        chunk = CarriedChunk(self._reader, number)
        of_each_row = np.searchsorted(chunk.starts, patch.places, "right") - 1
        if not chunk.can_replace(np.unique(of_each_row), self.row_type):
            return None
        for block, some, _ in grouped(of_each_row):
            own = Patch(patch.numbers[some], patch.places[some] - chunk.starts[block])
            if not chunk.replace(block, *self._patched([narrowing.restore(chunk.block(block))], own)):
                return None
        return chunk.finish(self.row_type)

    def _patched(self, batches: Iterable[pa.RecordBatch], patch: Patch) -> Generator[pa.RecordBatch]:
        values, (numbers, places) = self._values, patch
        reads, done = values.read(numbers, values.schema), 0
        held, new = slice(0, 0), None
        for batch in batches:
            patched = batch
            first, stop = np.searchsorted(places, [done, done + len(batch)]).tolist()
            while first < stop:
                if new is None or first >= held.stop:
                    held, new = next(reads)
                some = slice(first, min(stop, held.stop))
                own = new.slice(first - held.start, some.stop - first)
                patched, first = values.patched(patched, own, numbers[some], places[some] - done), some.stop
            done += len(batch)
            yield patched
