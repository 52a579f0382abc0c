"""The partners of some rows, with None for each that has none."""

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._format.conform import conform_batch
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import NULL, RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer, Interleaved
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import project
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Beneath, Rows
from snapshot._read.rows.views.picked import Picked
from snapshot._table.row_ids import ABSENT


class OrNone(Rows):
    """It lies in blocks as if a row without a partner had that of the row before."""

    def __init__(self, source: Rows, numbers: Numbers, first: Rows, as_columns: bool) -> None:
        """`first` has the rows whose partners these are. With `as_columns`, a None is a dict of them."""
        self._source, self.numbers, self._as_columns = source, numbers, as_columns
        found = np.flatnonzero(numbers != ABSENT)
        nearest = (np.searchsorted(found, np.arange(len(numbers)), "right") - 1).clip(0)
        self.parents = [Picked(source, numbers[found[nearest]]) if len(found) else first]

    def describe(self, first: int | None = None) -> str:
        lacking = Picked(self, np.flatnonzero(self.numbers[:first] == ABSENT))
        return f"{self.parents[0].describe(first)} but for {lacking.selection()[0].digest()}"

    def beneath(self, numbers: Numbers) -> list[Beneath]:
        found = np.flatnonzero(self.numbers[numbers] != ABSENT)
        return [Beneath(self._source, self.numbers[numbers[found]], found)] if len(found) else []

    def row_type(self, as_of: int | None = None) -> RowType:
        row_type = self._source.row_type()
        schema = row_type.schema
        if not self._as_columns:
            return row_type.widen(RowType.of(encode_rows([None]), row_type.exact))
        facts = row_type.facts | {((name,), NULL) for name in schema.names}
        return RowType(pa.schema([field.with_nullable(True) for field in schema], schema.metadata), facts)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        row_type, lacks = project(self.row_type(), columns), self.numbers[numbers] == ABSENT
        nones = _Nones(row_type, len(numbers), self._as_columns)
        if lacks.all():
            return nones
        found = self._source.load(self.numbers[numbers[~lacks]], columns, reading)
        return Interleaved([found, nones], lacks.astype(np.int64), (np.cumsum(~lacks) - 1).clip(0), row_type)


class _Nones(Buffer):
    def __init__(self, row_type: RowType, rows: int, as_columns: bool) -> None:
        super().__init__(row_type, rows, rows)
        self._as_columns = as_columns

    def draw(self, places: Numbers) -> pa.RecordBatch:
        schema = self.row_type.schema
        if not self._as_columns or kinds.kind_of(schema):
            return conform_batch(encode_rows([None] * len(places)), schema)
        return from_columns([pa.nulls(len(places), field.type) for field in schema], schema, len(places))
