"""The last step before a batch is stored: it joins the type of the rows before it."""

from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import given, kinds, narrowing
from snapshot._format.conflict import Conflict, check_names
from snapshot._format.conform import conform_with_notes
from snapshot._format.declared import fit_batch
from snapshot._format.decode import decode_rows
from snapshot._format.rowtype import RowType, same_schema
from snapshot._format.rules import Rules


def admit(batch: pa.RecordBatch, so_far: RowType | None, rules: Rules) -> tuple[pa.RecordBatch, RowType]:
    """The batch as a chunk holds it, which may be with a column of notes, and the type of all the rows."""
    batch, column = given.detach(narrowing.restore(batch))  # a chunk's file may be given as an Arrow input
    notes = given.read(batch, column)
    if so_far is None or not same_schema(batch.schema, so_far.schema):
        check_names(pa.struct(list(batch.schema)))
    if rules.declared is not None:
        batch, before = fit_batch(batch, rules.declared), batch
        if rules.exact and not same_schema(batch.schema, before.schema):
            _check_unchanged(decode_rows(before), decode_rows(batch), ())
    row_type = RowType.of(batch, rules.exact)
    row_type = row_type if so_far is None else so_far.widen(row_type, rules.lenient)
    batch = conform_with_notes(batch, notes, row_type.schema)
    if not rules.keeps_notes or row_type.exact:
        return batch, row_type
    stored = given.attach(batch, notes, row_type.facts)
    return stored, RowType(row_type.schema, row_type.facts | notes.keys())


def _check_unchanged(before: Any, after: Any, path: tuple[str, ...]) -> None:
    """Both are lists of values at `path`."""
    for a, b in zip(before, after, strict=True):
        if type(a) is type(b) is dict and a.keys() == b.keys():
            for key in a:
                _check_unchanged([a[key]], [b[key]], (*path, key))
        elif type(a) is type(b) and isinstance(a, list | tuple) and len(a) == len(b):
            _check_unchanged(a, b, (*path, kinds.ITEM))
        elif type(a) is not type(b) or not (isinstance(a, np.ndarray) or a == b or a != a):
            problem = "would not come back from its declared type as it was given, which exact=True asks for"
            raise Conflict(path, problem, "Declare it as pa.json_(), or leave out `schema` or `exact`.")
