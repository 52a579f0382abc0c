"""The number for each row that a loader's `length` and `weights` name."""

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from snapshot._format import kinds
from snapshot._format.rowtype import describe
from snapshot._format.tensors import TensorType
from snapshot._read.exclusion import Sources
from snapshot._read.fetch.padding import is_number
from snapshot._read.fetch.projection import column_names, column_of
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.locating import located_row, row_in_words
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.sorting import distinct, grouped
from snapshot._read.plan.spans import Picks
from snapshot._read.plan.weighting import Weights
from snapshot._read.rows.lists import stored_lengths
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.columns import Projected, check_columns
from snapshot._read.rows.views.picked import Picked
from snapshot.errors import InvalidArgumentError

GivenWeights = dict[str | None, str | Numbers]  # by source, or under None for every source


def checked_budget(length: object, budget: Any, batch_size: int | None) -> float | None:
    if length is not None and not isinstance(length, str):
        raise InvalidArgumentError(f"length must be the name of a column, not {length!r:.80}.")
    if budget is None:
        if length is not None and batch_size is None:
            raise InvalidArgumentError("length batches rows of like length. Give a batch_size or a batch_budget.")
        return None
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not 0 < float(budget) < math.inf:
        raise InvalidArgumentError(f"batch_budget must be a number above 0, not {budget!r}.")
    if length is None:
        raise InvalidArgumentError('batch_budget needs the column that it limits, as in length="input_ids".')
    if batch_size is not None:
        raise InvalidArgumentError("batch_budget takes the place of batch_size. Give only one.")
    return float(budget)


def checked_weights(weights: Any) -> GivenWeights:
    by_source = weights if isinstance(weights, Mapping) else {} if weights is None else {None: weights}
    return {name: each if isinstance(each, str) else _as_weights(each) for name, each in by_source.items()}


def _as_weights(given: Any) -> Numbers:
    weights = np.asarray(given)
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"weights takes the name of a column, or a number for each row, not {given!r:.80}.")
    return weights.astype(np.float64)


def check_measures(sources: Sources, length: str | None, weights: GivenWeights) -> None:
    """What can be told without reading."""
    if unknown := [name for name in weights if name is not None and name not in sources]:
        raise InvalidArgumentError(f"weights names {unknown[0]!r}, which is no source of a mixture.")
    if len(sources) > 1 and isinstance(weights.get(None), np.ndarray):
        raise InvalidArgumentError("For a mixture, weights takes a column's name, or {source: a number for each row}.")
    for name, rows in sources.items():
        check_columns(rows, [each for each in (length, weights.get(name, weights.get(None))) if isinstance(each, str)])


def weights_digest(weights: str | Numbers | None) -> str:
    return xxh3_64_hexdigest(weights.astype("<f8").tobytes()) if isinstance(weights, np.ndarray) else weights or ""


def weights_of(name: str | None, rows: Rows, given: str | Numbers) -> Weights:
    """All the rows must be known."""
    count = rows.extent().rows
    if isinstance(given, str):
        given = np.concatenate([_numbers("weights", *each) for each in _column(rows, given)])
    if len(given) != count:
        raise InvalidArgumentError(
            f"weights has {len(given):,} numbers, but version {rows.versions()[0].head.version} of {rows.name()} has "
            f"{count:,} rows. Give one for each row, or the name of a column."
        )
    _check_range("weight", given, {name: rows}, Picks.of(np.arange(count)))
    if not given.any():
        raise InvalidArgumentError(f"The weights of {rows.name()} are all zero. Give some row a weight.")
    return Weights(given, rows.from_stored_order)


def lengths_of(sources: Sources, column: str, picks: Picks) -> Numbers:
    lengths, views = np.empty(len(picks.rows)), list(sources.values())
    for source, mine, _ in grouped(picks.sources):
        wanted, order = distinct(picks.rows[mine])
        lengths[mine] = _lengths(views[source], column, wanted)[order]
    _check_range("length", lengths, sources, picks)
    return lengths


def _lengths(rows: Rows, column: str, wanted: Numbers) -> Numbers:
    if column not in column_names(rows.row_type()):
        raise InvalidArgumentError(f"{rows.name()} has no column {column!r} to take lengths from.")
    field = kinds.root_field(rows.row_type().schema).type.field(column)
    tensor = TensorType.of(field)
    if tensor and tensor.shape:
        return np.full(len(wanted), tensor.shape[0])
    is_a_list = kinds.is_list(field.type) and is_number(field.type.value_type)
    if is_a_list and (stored := stored_lengths(rows, column, wanted)) is not None:
        return stored // 2 if tensor and tensor.dtype.kind == "c" else stored
    columns = _column(Picked(rows, wanted), column)
    if not tensor or not pa.types.is_struct(field.type):
        return np.concatenate([_sizes(*each) for each in columns])
    shapes = [shape for values, _ in columns for shape in values.flatten()[1].to_pylist()]
    known = [shape for shape in shapes if shape]
    axis = next((axis for axis, sizes in enumerate(zip(*known, strict=False)) if len(set(sizes)) > 1), 0)
    return np.array([shape[axis] if shape else 0 for shape in shapes])


def _column(rows: Rows, name: str) -> Iterator[tuple[pa.Array, pa.Field]]:
    with contextlib.closing(read_in_order(Projected(rows, [name]))) as batches:
        yield from (column_of(batch, name) for batch in batches)


def _sizes(values: pa.Array, field: pa.Field) -> Numbers:
    if kinds.is_list(field.type):
        return kinds.list_lengths(values)
    return _numbers("length", values, field)


def _numbers(argument: str, values: pa.Array, field: pa.Field) -> Numbers:
    """NaN for None."""
    if pa.types.is_duration(field.type):
        seconds = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[field.type.unit]
        return _numbers(argument, values.view(pa.int64()), pa.field(field.name, pa.int64())) / seconds
    if not is_number(field.type) and not pa.types.is_null(field.type):
        lists = ", lists or arrays" * (argument == "length")
        raise InvalidArgumentError(
            f"{argument} needs a column of numbers{lists}, but {field.name!r} is {describe(field)}. Save such a column."
        )
    found = np.full(len(values), np.nan)
    if values.null_count < len(values):
        found[kinds.as_numpy(values.is_valid()) if values.null_count else ...] = kinds.as_numpy(values.drop_null())
    return found


def _check_range(what: str, values: Numbers, sources: Sources, picks: Picks) -> None:
    if len(wrong := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        row = row_in_words(located_row(sources, picks.sources[wrong[0]], picks.rows[wrong[0]]))
        value = "missing" if np.isnan(values[wrong[0]]) else values[wrong[0]]
        raise InvalidArgumentError(
            f"The {what} of {row} is {value}, but must be a finite number of at least 0. Filter such rows out."
        )
