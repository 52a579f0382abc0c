"""A buffer of stored blocks. They stay in their own schemas, and only what is drawn is widened."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns, join, take
from snapshot._format.conform import conform_batch
from snapshot._format.narrowing import Narrowing, restore, written_schema
from snapshot._format.rowtype import RowType, same_schema
from snapshot._read.fetch.buffer import Buffer, Interleaved, widened
from snapshot._read.fetch.gathering import Gather, column_gatherer, copied_bytes
from snapshot._read.fetch.memory import WORTH_GIVING_BACK, give_back_memory
from snapshot._read.plan.randomness import Numbers, running_total, runs

_SAMPLED_PARTS = 4


class BlockBuffer(Buffer):
    """Row `i` is row `order[i]` of the parts laid end to end. Without an order, it is row `i`."""

    def __init__(self, parts: list[pa.RecordBatch], order: Numbers | None, row_type: RowType) -> None:
        rows = sum(map(len, parts)) if order is None else len(order)
        super().__init__(row_type, rows, sum(part.get_total_buffer_size() for part in parts))
        self.parts, self.order, self.is_in_order = parts, order, order is None
        self._by_schema: Buffer | None = None

    def bytes_to_seal(self) -> int:
        if self.is_in_order or not self.parts:
            return 0
        sample = self.parts[:: -(-len(self.parts) // _SAMPLED_PARTS)]
        copied = sum(copied_bytes(column) for part in sample for column in part.columns)
        return self.size * copied // max(sum(map(kinds.size_of, sample)), 1)

    def seal(self) -> None:
        if self.is_in_order or not self.parts:
            return
        is_large = self.is_one_of_many and self.bytes_to_seal() > WORTH_GIVING_BACK
        if is_large:
            give_back_memory()
        if isinstance(grouped := self._grouped(), _Alike):
            grouped.seal(self.order)
            self.order = None
        else:
            grouped.seal()
        if is_large:
            give_back_memory()

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return self._grouped().draw(places if self.order is None else self.order[places])

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._grouped().draw_run(start, stop) if self.order is None else super().draw_run(start, stop)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return widened(iter(self.parts), self.row_type.schema) if self.is_in_order else super().batches()

    def as_stored(self) -> Iterator[pa.RecordBatch]:
        return iter(self.parts) if self.is_in_order else self.batches()

    @classmethod
    def merge(cls, buffers: Sequence[Self], owners: Numbers, places: Numbers, row_type: RowType) -> Buffer:
        held = running_total(np.array([sum(map(len, buffer.parts)) for buffer in buffers]))
        orders = [
            (np.arange(buffer.rows) if buffer.order is None else buffer.order) + before
            for buffer, before in zip(buffers, held, strict=False)
        ]
        asked = running_total(np.array([buffer.rows for buffer in buffers]))
        parts = [part for buffer in buffers for part in buffer.parts]
        merged = cls(parts, np.concatenate(orders)[asked[owners] + places], row_type)
        merged.is_one_of_many = any(buffer.is_one_of_many for buffer in buffers)
        return merged

    def _grouped(self) -> Buffer:
        """The parts end to end, kept apart by schema."""
        if self._by_schema is None:
            self._by_schema = _by_schema(self.parts, self.row_type)
            if not self.is_in_order:
                self.parts = []
        return self._by_schema


def _by_schema(parts: list[pa.RecordBatch], row_type: RowType) -> Buffer:
    schemas, owners = _distinct_schemas(parts)
    if len(schemas) > 1:
        parts = _in_the_usual_types(parts, schemas, owners)
        schemas, owners = _distinct_schemas(parts)
    groups, firsts = [_Alike(schema, row_type) for schema in schemas], []
    for part, owner in zip(parts, owners, strict=True):
        firsts.append(groups[owner].rows)
        groups[owner].add(part)
    if len(groups) == 1:
        return groups[0]
    counts = np.array(list(map(len, parts)))
    return Interleaved(groups, np.repeat(owners, counts), runs(np.array(firsts), counts), row_type)


def _distinct_schemas(parts: list[pa.RecordBatch]) -> tuple[list[pa.Schema], list[int]]:
    """And the number of each part's."""
    schemas: list[pa.Schema] = []
    owners, owner = [], 0
    for part in parts:
        schema = part.schema
        if not schemas or not same_schema(schemas[owner], schema):
            owner = next((n for n, other in enumerate(schemas) if same_schema(other, schema)), len(schemas))
            schemas += [schema] * (owner == len(schemas))
        owners.append(owner)
    return schemas, owners


def _in_the_usual_types(
    parts: list[pa.RecordBatch], schemas: list[pa.Schema], owners: list[int]
) -> list[pa.RecordBatch]:
    """Each schema costs every draw two more copies. So parts take the integer types of most rows, where they fit."""
    usual = int(np.bincount(owners, list(map(len, parts))).argmax())
    narrowing, written = Narrowing.of(schemas[usual]), written_schema(schemas[usual])
    alike = [n != usual and same_schema(written_schema(schema), written) for n, schema in enumerate(schemas)]

    def converted(part: pa.RecordBatch) -> pa.RecordBatch:
        restored = restore(part)
        if narrowing.overflowing(restored):
            return part
        batch = narrowing.apply(restored)
        return batch if batch.nbytes <= 2 * part.nbytes else part  # or the window would outgrow its limit

    return [converted(part) if alike[owner] else part for part, owner in zip(parts, owners, strict=True)]


class _Alike(Buffer):
    """Parts of one schema, end to end."""

    def __init__(self, schema: pa.Schema, row_type: RowType) -> None:
        super().__init__(row_type, 0, 0)
        self.schema = schema
        self._parts: list[pa.RecordBatch] = []
        self._gatherers: list[Gather] | None = None
        self._is_final = False  # whether only its integers are narrower than the row type's

    def add(self, part: pa.RecordBatch) -> None:
        self._parts.append(part)
        self.rows += part.num_rows

    def seal(self, order: Numbers | None = None) -> None:
        """From then on, place `i` has row `order[i]`."""
        parts = self._parts  # first, as two threads may seal it by their first draws
        if self._gatherers is None:
            is_final = self._is_final = same_schema(written_schema(self.schema), self.row_type.schema)
            columns = ([part.column(number) for part in parts] for number in range(len(self.schema)))
            self._gatherers = [
                column_gatherer(arrays, order, is_final and kinds.kind_of(field) is None)
                for arrays, field in zip(columns, self.schema, strict=True)
            ]
            self._parts = []
        else:
            assert order is None

    def draw(self, places: Numbers) -> pa.RecordBatch:
        if (parts := self._parts) and len(places) >= self.rows:  # all at once, as for indexing
            return conform_batch(take(join(parts), places), self.row_type.schema)
        return self._gathered(places, len(places))

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._gathered(slice(start, stop), stop - start)

    def _gathered(self, places: Numbers | slice, count: int) -> pa.RecordBatch:
        self.seal()
        assert self._gatherers is not None
        drawn = from_columns([gather(places) for gather in self._gatherers], self.schema, count)
        return restore(drawn) if self._is_final else conform_batch(drawn, self.row_type.schema)
