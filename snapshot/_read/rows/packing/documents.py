"""Reading the documents that are packed: their tokens, or only their lengths."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._bars import is_watched, new_bar
from snapshot._format import kinds
from snapshot._format.conform import conform
from snapshot._format.tokens import ATTENTION_MASK, IGNORED, LOSS_MASKS
from snapshot._notices import notice
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.projection import column_of
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.rows.lists import ListTotals, list_totals, stored_lengths
from snapshot._read.rows.packing.spec import PackedColumn
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.columns import Projected
from snapshot.errors import InvalidArgumentError

_LENGTHS_AT_ONCE = 1 << 20
_TOKENS_AT_ONCE = 1 << 22
_BAR_AFTER = 1.0
_WORTH_JOINING = 4 << 20  # bytes; every draw costs time for each block, as in a mixture of many small sources

Block = list[np.ndarray[Any, Any]]  # each column's tokens, end to end, as narrow as they are stored


class Documents(NamedTuple):
    blocks: list[Block]
    block: Numbers  # where each document lies
    offset: Numbers
    lengths: Numbers  # without any eos


def load_documents(rows: Rows, numbers: Numbers, columns: list[PackedColumn], reading: ReadContext) -> Documents:
    buffer = rows.load(numbers, tuple(column.stored for column in columns), reading)
    parts = [[_lists(batch, column) for column in columns] for batch in buffer.as_stored()]
    if buffer.size <= _WORTH_JOINING:
        alike = itertools.groupby(parts, lambda lists: [each.type for each in lists])
        parts = [list(map(pa.concat_arrays, zip(*some, strict=True))) for _, some in alike]
    by_column = [np.concatenate(list(map(kinds.list_lengths, each))) for each in zip(*parts, strict=True)]
    lengths, blocks = _alike(by_column, columns, numbers), [list(map(_tokens, lists, columns)) for lists in parts]
    counts = np.array([len(lists[0]) for lists in parts])
    block, before = np.repeat(np.arange(len(parts)), counts), running_total(lengths)
    return Documents(blocks, block, before[:-1] - before[running_total(counts)[block]], lengths)


class LengthScanner:
    """Reads the lengths of documents, from the documents themselves where they are not stored."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._has_said_so = rows, False

    def scan(self, start: int, stop: int, columns: list[PackedColumn]) -> Iterator[Numbers]:
        """Those of the known documents [start, stop), a run at a time."""
        bar = new_bar(
            desc="pack", total=stop - start, unit=" rows", delay=_BAR_AFTER, leave=False, disable=not is_watched()
        )
        with bar:
            for lengths in self._runs(start, stop, columns):
                bar.update(len(lengths))
                yield lengths

    def _runs(self, start: int, stop: int, columns: list[PackedColumn]) -> Iterator[Numbers]:
        while start < stop:
            numbers = np.arange(start, min(start + _LENGTHS_AT_ONCE, stop))
            found = (stored_lengths(self._rows, column.stored, numbers) for column in columns)
            stored = [lengths for lengths in found if lengths is not None]
            if len(stored) < len(columns) or any(column.is_wrapped for column in columns):
                yield from self._by_reading(start, stop, columns)
                return
            yield _alike(stored, columns, numbers)
            start += len(numbers)

    def _by_reading(self, start: int, stop: int, columns: list[PackedColumn]) -> Iterator[Numbers]:
        if not self._has_said_so:
            self._has_said_so = True
            why = "as in format 1; a copy made by `snapshot save OLD NEW` needs no scan"
            if any(column.is_wrapped for column in columns):
                why = "as they have the shape (1, n); save ids[0], and it needs no scan"
            notice(f"pack scans {self._rows.name()} for the lengths of its documents, which are not stored, {why}")
        wanted = Projected(self._rows, [column.stored for column in columns])
        with contextlib.closing(read_in_order(wanted, start, stop)) as batches:
            for batch in batches:
                lengths = [kinds.list_lengths(_lists(batch, column)) for column in columns]
                yield _alike(lengths, columns, np.arange(start, start + len(batch)))
                start += len(batch)


def stored_totals(rows: Rows, columns: list[PackedColumn]) -> list[ListTotals] | None:
    found = [totals for column in columns if not column.is_wrapped and (totals := list_totals(rows, column.stored))]
    return found if len(found) == len(columns) else None


def count_unlabelled(rows: Rows, numbers: Numbers, columns: list[PackedColumn], length: int) -> int:
    """How many of these documents have nothing to learn in their first `length` tokens, of which they have as many."""
    columns, count = [column for column in columns if column.role == "labels" or column.name in LOSS_MASKS], 0
    if all(column.name == ATTENTION_MASK for column in columns):
        return 0
    step = max(_TOKENS_AT_ONCE // length, 1)
    for start in range(0, len(numbers), step):
        documents = load_documents(rows, numbers[start : start + step], columns, ReadContext(is_final=False))
        for block, offset in zip(documents.block, documents.offset, strict=True):
            kept = zip(
                columns, (values[offset + 1 : offset + length] for values in documents.blocks[block]), strict=True
            )
            learnt = [values != (IGNORED if column.role == "labels" else 0) for column, values in kept]
            count += not np.logical_and.reduce(learnt).any()
    return count


def _lists(batch: pa.RecordBatch, packed: PackedColumn) -> pa.Array:
    column, field = column_of(batch, packed.stored)
    if pa.types.is_null(field.type):
        return conform(column, field, pa.field(packed.stored, pa.list_(pa.null())))
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    return _unwrapped(column, packed) if packed.is_wrapped else column


def _unwrapped(column: pa.Array, packed: PackedColumn) -> pa.Array:
    """Arrays of one shape are stored as lists already."""
    if pa.types.is_struct(column.type):
        lists, shapes = column.flatten()
        is_one = [not shape or math.prod(shape[:-1]) <= 1 for shape in shapes.to_pylist()]
    elif kinds.is_list(column.type.value_type):
        counts, inner = kinds.list_lengths(column), column.flatten()
        is_one = list(counts <= 1)
        lists = inner.take(pa.array(running_total(counts)[:-1], mask=counts == 0))
    else:
        return column
    if not all(is_one):
        raise InvalidArgumentError(
            f"A row holds several sequences in the column {packed.stored!r}, but pack needs one document in each, of "
            "the shape (n,) or (1, n). Yield a row for each from save's map."
        )
    return lists


def _tokens(lists: pa.Array, column: PackedColumn) -> np.ndarray[Any, Any]:
    items = kinds.list_items(lists)
    if items.null_count:
        raise InvalidArgumentError(
            f"A list in the column {column.stored!r} holds None among its numbers, which cannot be packed. Filter "
            "those rows out, or replace the value in save's map."
        )
    return kinds.as_numpy(items) if len(items) else np.empty(0, column.dtype)


def _alike(lengths: list[Numbers], columns: list[PackedColumn], numbers: Numbers) -> Numbers:
    for other, column in zip(lengths[1:], columns[1:], strict=True):
        if len(unlike := np.flatnonzero(other != lengths[0])):
            row = unlike[0]
            raise InvalidArgumentError(
                f"In row {numbers[row]:,}, {columns[0].stored!r} has {lengths[0][row]:,} values and {column.stored!r} "
                f"has {other[row]:,}, so they cannot be packed together. Filter such rows out, or pack one column."
            )
    return lengths[0].astype(np.int64, copy=False)
