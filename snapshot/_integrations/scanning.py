"""What query engines call to read only the columns that a query names.

polars asks any object for `to_batches`. DuckDB asks for a `scanner`, but only of a `pyarrow.dataset.Dataset`: from all
others it takes every column, as one stream. Deriving from that class would import pandas in every process, and Arrow
would crash on an instance without its C++ part. So a dataset only passes for one, and only when DuckDB itself asks:
polars and pyarrow would use it as one. If that stops working, DuckDB takes the stream again.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import from_columns
from snapshot._integrations.callers import is_called_by
from snapshot._read.rows.views.condition import condition_of


@dataclass(frozen=True)
class _Scanner:
    reader: pa.RecordBatchReader

    def to_reader(self) -> pa.RecordBatchReader:
        return self.reader


class _OfArrow(type):
    def __getattribute__(cls, name: str) -> Any:
        """DuckDB looks for this module among an object's classes before it asks `isinstance`."""
        if name == "__module__" and is_called_by("duckdb") and cls is Scannable:
            return "pyarrow._dataset"
        return super().__getattribute__(name)


class Scannable(metaclass=_OfArrow):
    """The base of `Dataset`."""

    if not TYPE_CHECKING:

        @property
        def __class__(self) -> type:
            arrow = sys.modules.get("pyarrow.dataset") if is_called_by("duckdb") else None
            return getattr(arrow, "Dataset", type(self))

    def scanner(self, columns: Sequence[str] | None = None, filter: Any = None, **_: Any) -> _Scanner:
        """For DuckDB."""
        return _Scanner(_scan(self, columns, filter))

    def to_batches(self, columns: Sequence[str] | None = None, filter: Any = None, **_: Any) -> pa.RecordBatchReader:
        """For `polars.scan_pyarrow_dataset`."""
        return _scan(self, columns, filter)


def _scan(dataset: Any, columns: Sequence[str] | None, condition: Any) -> pa.RecordBatchReader:
    """Arrow itself applies the condition, as the engines expect."""
    schema = dataset._arrow_reader().schema  # noqa: SLF001 (this is its base class)
    names = schema.names if columns is None else list(columns)
    looked_at = () if condition is None else condition_of(condition, None).columns
    needed = list(dict.fromkeys([*names, *(schema.names if looked_at is None else looked_at)])) or schema.names[:1]
    is_whole = needed == schema.names or kinds.kind_of(schema) == kinds.VALUE
    picked = pa.schema(map(schema.field, names))

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in (dataset if is_whole else dataset.select_columns(needed))._arrow_reader():  # noqa: SLF001
            for kept in [batch] if condition is None else pa.table(batch).filter(condition).to_batches():
                yield from_columns([kept.column(name) for name in names], picked, kept.num_rows)

    return pa.RecordBatchReader.from_batches(picked, batches())
