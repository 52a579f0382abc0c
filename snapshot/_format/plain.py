"""Rows that are all in memory at once, so that nothing can reuse them. If they are plain, they need no capture."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.conflict import Conflict
from snapshot._format.encode import Column, Encoder
from snapshot._format.kinds import FieldPath, size_of
from snapshot._format.rules import Rules

_SIZED = frozenset({str, bytes, list})
_SMALL = frozenset({int, float, bool, type(None)})
_PLAIN = _SIZED | _SMALL | {dict}
_VALUE_BYTES, _ROW_BYTES = 8, 48
_DEEPEST, _SAMPLES, _LEAST_ROWS = 8, 8, 256
_MOST_MISJUDGED = 8  # times the bytes that a batch should have


class _NeedsCapture(Exception):
    pass


def plain_batch(rows: list[Any], start: int, count: int, size: int, rules: Rules) -> pa.RecordBatch | None:
    """`count` rows from `start`, which should make about `size` bytes.

    None if they are few, if they make far more, or if any is more than JSON or bytes.
    """
    if count < _SAMPLES or len(rows) - start < min(count, _LEAST_ROWS):
        return None
    encoder = _PlainEncoder(rules, size * _MOST_MISJUDGED)
    try:
        return encoder.batch(*encoder.column(rows[start : start + count], ()))
    except (_NeedsCapture, Conflict, pa.ArrowException):
        return None


def rows_in(size: int, rows: list[Any]) -> int:
    """About how many of them make `size` bytes, by a sample. 0 unless that is plain."""
    sample = rows[:: len(rows) // _SAMPLES + 1]
    try:
        return size * len(sample) // max(sum(map(_row_bytes, sample)), 1)
    except _NeedsCapture:
        return 0


def rows_after(batch: pa.RecordBatch, rows: list[Any], start: int, size: int) -> int:
    """How many rows from `start` make `size` bytes, by the batch before them.

    A sample of them has a say too: they may have grown, and None or a bool takes far more room on its way to Arrow.
    """
    count = size * len(batch) // (size_of(batch) + _ROW_BYTES * len(batch))
    return min(count, rows_in(size, rows[start : start + count]))


def are_plain_and_under(rows: list[Any], size: int) -> bool:
    try:
        return all(total < size for total in itertools.accumulate(map(_row_bytes, rows)))
    except _NeedsCapture:
        return False


def _row_bytes(row: Any) -> int:
    return _ROW_BYTES + _bytes(row, 0)


def _bytes(value: Any, depth: int) -> int:
    kind = type(value)
    if kind not in _PLAIN or depth > _DEEPEST:
        raise _NeedsCapture
    if kind is not dict and kind is not list:
        return len(value) if kind in _SIZED else 0
    members = value.values() if kind is dict else value
    inner = 0 if _SMALL.issuperset(map(type, members)) else sum(_bytes(member, depth + 1) for member in members)
    return _VALUE_BYTES * len(value) + inner


class _PlainEncoder(Encoder):
    """Encoding looks at the type of every value anyway, so that is where they are checked."""

    def __init__(self, rules: Rules, most_bytes: int) -> None:
        super().__init__(rules)
        self._bytes_left = most_bytes

    def check(self, types: set[type], path: FieldPath) -> None:
        if not types <= _PLAIN or len(path) > _DEEPEST:
            raise _NeedsCapture

    def lengths(self, values: list[Any]) -> np.ndarray[Any, Any]:
        lengths = super().lengths(values)
        self._bytes_left -= int(lengths.sum()) * (_VALUE_BYTES if type(values[0]) is list else 1)
        if self._bytes_left < 0:
            raise _NeedsCapture
        return lengths

    def _serialized(self, values: list[Any], path: FieldPath, mixed: bool = False) -> Column | None:
        raise _NeedsCapture
