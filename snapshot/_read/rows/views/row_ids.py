"""Row ids, through any view: as a column, and as a way to take rows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._format.rowtype import RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.combined import Combined, with_only
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows, to_stored, views_in
from snapshot._read.rows.views.columns import OfColumns
from snapshot._read.rows.views.picked import Picked, as_numbers
from snapshot._table.row_ids import ABSENT, Numbering
from snapshot.errors import InvalidArgumentError, NotFoundError

HAS_NO_ID = "A packed row holds pieces of several rows, so it has no id. Use ids before pack."
_IDS_NAMED = 5


class Identities(NamedTuple):
    sources: Numbers  # each row's place in `Rows.versions`
    ids: Numbers
    changed: Numbers  # the version that last changed it, or 0


def has_ids(rows: Rows) -> bool:
    return all(view.keeps_ids for view in views_in(rows))


def identities(rows: Rows, numbers: Numbers) -> Identities:
    found = Identities(*(np.empty_like(numbers) for _ in Identities._fields))
    for stored, own, places, source in to_stored(rows, numbers):
        row_ids = stored.versions()[0].row_ids
        found.sources[places] = source
        found.ids[places], found.changed[places] = row_ids.ids_of(own), row_ids.changed_in(own)
    return found


def numbers_with_ids(rows: Rows, numbering: Numbering, ids: Numbers) -> Numbers:
    """The first known row that has each id of a numbering, or ABSENT."""
    numbers = np.full(len(ids), ABSENT)
    for source, version in enumerate(rows.versions()):
        if version.numbering == numbering:
            stored = version.row_ids.numbers_of(ids)
            wanted = np.flatnonzero((stored != ABSENT) & (numbers == ABSENT))
            numbers[wanted] = rows.from_stored(source, stored[wanted])
    return numbers


class PickedById(Picked):
    """In another version it has the same rows, whatever their numbers are there."""

    def __init__(self, source: Rows, ids: Numbers) -> None:
        super().__init__(source, _waiting_for_ids(source, ids), ids)


def _waiting_for_ids(rows: Rows, ids: Numbers) -> Numbers:
    count, is_complete = rows.poll()
    while True:
        numberings = dict.fromkeys(version.numbering for version in rows.versions())
        found = np.stack([numbers_with_ids(rows, numbering, ids) for numbering in numberings])
        holders = (found != ABSENT).sum(0)
        if (holders > 1).any():
            raise InvalidArgumentError(
                f"Several snapshots of {rows.name()} have a row with the id {ids[holders > 1][0]}. Take rows by id "
                "from each, and then concat those."
            )
        if holders.all():
            numbers: Numbers = found.max(0)
            return numbers
        missing = ids[holders == 0]
        if is_complete or missing.min() < min(version.row_ids.next_id for version in rows.versions()):
            raise _not_found(rows, missing[: _IDS_NAMED + 1].tolist())
        count, is_complete = rows.wait_for(count + 1)


def as_ids(given: Iterable[Any], rows: Rows) -> Numbers:
    ids = given if hasattr(given, "__array__") else list(given)
    if (array := np.asarray(ids)).dtype.kind != "i":  # NumPy makes floats or objects of ints that fit no one type
        each = np.asarray(ids, object).ravel().tolist()
        if huge := [id_ for id_ in each if isinstance(id_, int | np.integer) and not -(2**63) <= id_ < 2**63]:
            raise _not_found(rows, huge)
    return as_numbers(array)


def _not_found(rows: Rows, ids: list[Any]) -> NotFoundError:
    named = ", ".join(map(str, ids[:_IDS_NAMED])) + ", and more" * (len(ids) > _IDS_NAMED)
    return NotFoundError(
        f"No row of {rows.name()} has the id {named}: it was deleted, is not in this view, or was never given."
    )


class WithRowIds(OfColumns):
    def __init__(self, parent: Rows, name: str) -> None:
        if not isinstance(name, str):
            raise InvalidArgumentError(f"with_row_ids takes the name of the new column, not {name!r}.")
        if not all(view.keeps_ids for view in views_in(parent, partners=False)):
            raise InvalidArgumentError(HAS_NO_ID)
        super().__init__(parent, (), [name])
        self._name = name
        self.row_type()

    def over(self, parents: Sequence[Rows]) -> Rows:
        return WithRowIds(parents[0], self._name)

    def row_type(self, as_of: int | None = None) -> RowType:
        return self._of(self.parents[0].row_type(as_of))

    def _of(self, row_type: RowType) -> RowType:
        if kinds.kind_of(row_type.schema):
            raise InvalidArgumentError(
                f'with_row_ids needs a dict in every row of {self.name()}. Save the values as {{"name": value}}.'
            )
        if self._name in row_type.schema.names:
            raise InvalidArgumentError(
                f"{self.name()} has a column {self._name!r} already. Give the ids another name: with_row_ids(name)."
            )
        return RowType(row_type.schema.append(pa.field(self._name, pa.int64())), row_type.facts)

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer:
        (parent,) = self.parents
        if columns is not None and self._name not in columns:
            return parent.load(numbers, columns, reading)
        ids = _IdBuffer(identities(parent, numbers).ids, self._name)
        others = None if columns is None else tuple(name for name in columns if name != self._name)
        if others == ():
            return ids
        buffer = parent.load(numbers, others, reading)
        row_type = self._of(buffer.row_type)

        def with_ids(batch: pa.RecordBatch, own: pa.RecordBatch) -> pa.RecordBatch:
            return from_columns([*batch.columns, *own.columns], row_type.schema, own.num_rows)

        return with_only(Combined([buffer, ids], row_type, with_ids), columns)


class _IdBuffer(Buffer):
    is_in_order = True

    def __init__(self, ids: Numbers, name: str) -> None:
        super().__init__(RowType(pa.schema([(name, pa.int64())])), len(ids), ids.nbytes)
        self._ids = ids

    def draw(self, places: Numbers) -> pa.RecordBatch:
        column = pa.Array.from_buffers(pa.int64(), len(places), [None, pa.py_buffer(self._ids[places])])
        return pa.RecordBatch.from_arrays([column], schema=self.row_type.schema)
