"""Reading the documents that are packed: their tokens, or only their lengths."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._bars import is_watched, new_bar
from snapshot._format import kinds
from snapshot._format.conform import conform
from snapshot._notices import notice
from snapshot._read.fetch.picking import Reading
from snapshot._read.fetch.projection import column_of
from snapshot._read.loading.steps import read_in_order
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.rows.packing.spec import PackedColumn
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.columns import Projected
from snapshot.errors import InvalidArgumentError

_LENGTHS_AT_ONCE = 1 << 20
_BAR_AFTER = 1.0

Block = list[np.ndarray[Any, Any]]  # each column's tokens, end to end, as narrow as they are stored


class Documents(NamedTuple):
    blocks: list[Block]
    block: Numbers  # where each document lies
    offset: Numbers
    lengths: Numbers  # without any eos


def load_documents(rows: Rows, numbers: Numbers, columns: list[PackedColumn], reading: Reading) -> Documents:
    buffer = rows.load(numbers, tuple(column.stored for column in columns), reading)
    blocks, lengths, done = [], [], 0
    for batch in buffer.as_stored():
        lists = [_lists(batch, column.stored) for column in columns]
        lengths.append(_alike(list(map(kinds.list_lengths, lists)), columns, numbers[done : done + len(batch)]))
        blocks.append([_tokens(each, column) for each, column in zip(lists, columns, strict=True)])
        done += len(batch)
    counts, joined = np.array(list(map(len, lengths))), np.concatenate(lengths)
    block, before = np.repeat(np.arange(len(blocks)), counts), running_total(joined)
    return Documents(blocks, block, before[:-1] - before[running_total(counts)[block]], joined)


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
            stored = [each for column in columns if (each := self._rows.lengths(column.stored, numbers)) is not None]
            if len(stored) < len(columns):
                yield from self._by_reading(start, stop, columns)
                return
            yield _alike(stored, columns, numbers)
            start += len(numbers)

    def _by_reading(self, start: int, stop: int, columns: list[PackedColumn]) -> Iterator[Numbers]:
        if not self._has_said_so:
            self._has_said_so = True
            notice(
                f"pack scans {self._rows.name()} for the lengths of its documents, which are not stored, as in format "
                "1; a copy made by `snapshot save OLD NEW` needs no scan"
            )
        wanted = Projected(self._rows, [column.stored for column in columns])
        with contextlib.closing(read_in_order(wanted, start, stop)) as batches:
            for batch in batches:
                lengths = [kinds.list_lengths(_lists(batch, column.stored)) for column in columns]
                yield _alike(lengths, columns, np.arange(start, start + len(batch)))
                start += len(batch)


def _lists(batch: pa.RecordBatch, name: str) -> pa.Array:
    column, field = column_of(batch, name)
    if pa.types.is_null(field.type):
        return conform(column, field, pa.field(name, pa.list_(pa.null())))
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _tokens(lists: pa.Array, column: PackedColumn) -> np.ndarray[Any, Any]:
    items = lists.flatten()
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
