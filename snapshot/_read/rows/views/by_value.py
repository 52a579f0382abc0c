"""A part of a split by the values in a column."""

import datetime
import decimal
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot._read.fetch.projection import column_names, column_of
from snapshot._read.plan.randomness import Numbers, hashes
from snapshot._read.rows.rows import Rows, views_in
from snapshot._read.rows.views.columns import OfColumns
from snapshot._read.rows.views.condition import Condition
from snapshot._read.rows.views.filtered import Filtered
from snapshot._read.rows.views.shares import Share


class ByValue(Condition):
    """A value hashes alike however its column is widened later, so that an append moves no row."""

    columns: Sequence[str]
    is_repeatable = True

    def __init__(self, share: Share, column: str, key: int, low: float, high: float) -> None:
        self.share, self.columns, self._rule = share, [column], (column, key, low, high)

    def settings(self) -> Any:
        return self._rule

    def check_count(self, kept: int, rows: int) -> None:
        self.share.check_count(
            kept,
            rows,
            f"The rows of one value of {self._rule[0]!r} stay together, so split by a column with more values, or "
            "without `by`. If these rows were copied from a part of a split by such values, give another seed.",
        )

    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        name, key, low, high = self._rule
        digests = np.concatenate([_digests(*column_of(batch, name)) for batch in batches])
        points = (hashes(digests, key) >> np.uint64(11)) / 2.0**53
        kept: Numbers = (low <= points) & (points < high)
        return kept


def column_split_by(rows: Rows) -> str | None:
    """If it is itself a part of such a split."""
    return rows.condition.columns[0] if isinstance(rows, Filtered) and isinstance(rows.condition, ByValue) else None


def times_split_by(rows: Rows, column: str) -> int:
    """A part that is split by the same column again needs other hashes, or all its values would fall on one side."""
    if not rows.parents:  # a part that was saved
        return rows.versions()[0].head.split_by.get(column, 0)
    is_a_part = column_split_by(rows) == column
    if isinstance(rows, OfColumns):
        column = rows.stored_name(column) or column
    return is_a_part + max(times_split_by(parent, column) for parent in rows.parents)


def splits_by_column(rows: Rows) -> dict[str, int]:
    """For a save of these rows to record, so that the snapshot is split as they would be."""
    if not any(map(column_split_by, views_in(rows))) and not any(each.head.split_by for each in rows.versions()):
        return {}
    return {name: times for name in column_names(rows.row_type()) if (times := times_split_by(rows, name))}


def _digests(column: pa.Array, field: pa.Field) -> Numbers:
    if pa.types.is_integer(field.type) and not column.null_count:
        return kinds.as_numpy(column).astype(np.uint64)
    return np.fromiter(map(_digest, decode_column(column, field)), np.uint64, len(column))


def _digest(value: Any) -> int:
    if isinstance(value, str):
        return xxh3_64_intdigest(value.encode(errors="surrogatepass"))
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return _digest(value.tolist())
    if isinstance(value, int | float | decimal.Decimal) and math.isfinite(value) and value == int(value):
        return int(value) % 2**64
    if isinstance(value, dict):
        value = sorted(_digest((key, item)) for key, item in value.items() if item is not None)
    if isinstance(value, list | tuple):
        return xxh3_64_intdigest(np.fromiter(map(_digest, value), "<u8", len(value)).tobytes())
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC)
    if isinstance(value, decimal.Decimal):
        value = float(value)
    if hasattr(value, "tobytes"):  # an image
        value = value.tobytes()
    return xxh3_64_intdigest(value if isinstance(value, bytes) else str(value).encode())
