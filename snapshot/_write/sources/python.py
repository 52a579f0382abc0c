"""Sources that are Python objects: sequences, columns and iterables."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.capture import is_instance
from snapshot._format.classes import as_metadata, hub_classes
from snapshot._format.columns import copy_batch, encode_columns, python_values, slice_columns
from snapshot._format.decode import decode_rows
from snapshot._format.foreign import Importer
from snapshot._format.kinds import size_of
from snapshot._format.plain import rows_in
from snapshot._format.rowtype import Conflict
from snapshot._format.rules import AS_THEY_ARE, Rules
from snapshot._table.records import InputPart
from snapshot._write.sources.source import BadItem, Items, Piece, Source

_BATCH_BYTES = 2 << 20
_ITEMS_AT_ONCE = 64
_MANY_COLUMNS, _WIDE_BATCH_BYTES = 100, 16 << 20
_OF_PLAIN_SEQUENCES = ("builtins", "collections", "array", "numpy")


class Indexed(Source):
    """A source whose units are its items."""

    units_are_items = True

    def __init__(self, data: Any, units: int) -> None:
        self.data, self.units = data, units

    def parts(self) -> Sequence[InputPart]:
        return [InputPart("", self.units, self.stamp())]

    def stamp(self) -> str:
        return ""  # see `held`

    def held(self) -> Any:
        return self.data


class SequenceSource(Indexed):
    def __init__(self, data: Any) -> None:
        super().__init__(data, len(data))
        self.runs_code = not (isinstance(data, Sequence | np.ndarray) and type(data).__module__ in _OF_PLAIN_SEQUENCES)

    def quick_units(self, size: int) -> int:
        is_long = type(self.data) is list and 0 < rows_in(2 * _BATCH_BYTES, self.data) < self.units
        return rows_in(size, self.data) if is_long else 0

    def item(self, index: int) -> Any:
        return self.data[index]

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        if type(self.data) in (list, tuple, range):
            yield Items(self.data[start:stop])
            return
        indices = iter(range(start, stop))
        errors: list[Exception] = []

        def until_one_fails() -> Iterator[Any]:
            for index in indices:
                try:
                    item = self.item(index)
                except Exception as error:
                    errors.append(error)
                    return
                yield item

        yield Items(until_one_fails())
        while errors:
            yield BadItem(errors.pop())
            yield Items(until_one_fails())


class ColumnSource(Indexed):
    """Data that gives Arrow for any range of its rows."""

    rules = AS_THEY_ARE
    least_rows = 1  # that are worth a batch and a split

    def cut(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return [encode_columns(slice_columns(self.data, start, stop), self.rules)]

    def held(self) -> Any:
        return _without_index(self.data)

    def with_rules(self, rules: Rules) -> Source:
        source = copy.copy(self)
        source.rules = rules
        return source

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        step = max(16, self.least_rows)
        while start < stop:
            end = min(start + step, stop)
            try:
                batches = self.cut(start, end)
            except Conflict:  # as rows they reach `map`, or fail at the exact row
                yield Items(_row(self.data, index) for index in range(start, end))
            else:
                yield from batches
                size = sum(size_of(batch) for batch in batches)
                step = max(min(step * 16, step * _BATCH_BYTES // max(size, 1)), self.least_rows)
            start = end

    def empty_schema(self) -> pa.Schema | None:
        return encode_columns(slice_columns(self.data, 0, 0)).schema

    def for_item_map(self) -> Source:
        return _ColumnItems(self.data, self.units) if _holds_objects(self.data) else self


class _ColumnItems(Indexed):
    """Through Arrow, a Python value would take on the keys and number types of whichever values were cut with it."""

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for low in range(start, stop, _ITEMS_AT_ONCE):
            yield Items(_items(slice_columns(self.data, low, min(low + _ITEMS_AT_ONCE, stop))))


def _without_index(columns: Any) -> Any:
    """That of a pandas column is in no row."""
    if isinstance(columns, Mapping):
        return {name: _without_index(column) for name, column in columns.items()}
    return columns.reset_index(drop=True) if is_instance(columns, "pandas", "Series") else columns


def _holds_objects(columns: Any) -> bool:
    if isinstance(columns, Mapping):
        return any(map(_holds_objects, columns.values()))
    return python_values(slice_columns(columns, 0, 0)) is not None


def _items(columns: Any) -> list[Any]:
    if isinstance(columns, Mapping):
        return [dict(zip(columns, row, strict=True)) for row in zip(*map(_items, columns.values()), strict=True)]
    if (values := python_values(columns)) is not None:
        return values
    with contextlib.suppress(Conflict):
        return decode_rows(encode_columns(columns))
    return [_row(columns, index) for index in range(len(columns))]


def _row(columns: Any, index: int) -> Any:
    if isinstance(columns, Mapping):
        return {name: _row(column, index) for name, column in columns.items()}
    if values := python_values(slice_columns(columns, index, index + 1)):
        return values[0]
    value = getattr(columns, "iloc", columns)[index]
    return value.as_py() if isinstance(value, pa.Scalar) else value


class TableSource(ColumnSource):
    def __init__(self, data: pa.Table, units: int) -> None:
        """Each column costs time in every batch and chunk, so a wide table is cut into larger pieces."""
        super().__init__(data, units)
        if data.num_columns >= _MANY_COLUMNS:
            rows = units * _WIDE_BATCH_BYTES // max(data.get_total_buffer_size(), 1)
            self.least_rows = max(rows, 1)

    def boundary(self, unit: int) -> int:
        return min(-(-unit // self.least_rows) * self.least_rows, self.units)

    def cut(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return list(map(Importer(self.data.schema), self.data.slice(start, stop - start).to_batches()))

    def metadata(self) -> dict[str, Any]:
        return as_metadata(hub_classes(self.data.schema))

    def empty_schema(self) -> pa.Schema | None:
        return Importer(self.data.schema).schema

    def for_map(self) -> Source:
        source = copy.copy(self)
        source.least_rows = 1  # what `map` costs is not known
        return source

    def for_item_map(self) -> Source:
        return self.for_map()


class StreamSource(Source):
    """An iterable, which can only be read from its start."""

    units = 1
    is_stream = True

    def __init__(self, data: Any) -> None:
        self._data = data
        self.movable = not isinstance(data, Iterator | pa.RecordBatchReader)

    def parts(self) -> Sequence[InputPart]:
        return [InputPart("", 1, "an iterable")]

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        return self.boundary(unit)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        data = self._data
        if not isinstance(data, pa.RecordBatchReader):
            yield Items(data)
            return
        yield from map(copy_batch, map(Importer(data.schema), data))

    def metadata(self) -> dict[str, Any]:
        return as_metadata(hub_classes(self._data.schema)) if isinstance(self._data, pa.RecordBatchReader) else {}

    def empty_schema(self) -> pa.Schema | None:
        return Importer(self._data.schema).schema if isinstance(self._data, pa.RecordBatchReader) else None
