"""From Arrow to what the caller gets: rows or batches, in one of four formats, after `map`."""

import copy
import functools
import itertools
import numbers
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._arguments import import_extra
from snapshot._format import kinds
from snapshot._format.capture import capture_each, is_instance, tensor_as_array
from snapshot._format.columns import copy_batch, decode_columns
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import Conflict, RowType
from snapshot._read.fetch.padding import Padding, check_stacked
from snapshot._read.fetch.row_function import FailedRow, RowFunction
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.spans import Picks
from snapshot.errors import CorruptError, InvalidArgumentError, SchemaError

FORMATS = ("numpy", "torch", "arrow", "python")
_POOLED_BYTES = 16 << 10  # of one row
_NUMBERS = (numbers.Real, np.bool_, np.number, complex)
_MAY_HOLD_ARRAYS = frozenset({np.ndarray, dict, list, tuple})


class MapFailure(NamedTuple):
    source: int
    row: int
    error: Any


class Faulty(NamedTuple):
    """In the place of a batch in which `map` failed."""

    items: list[Any]  # the batch of its other rows, if it has any
    failures: list[MapFailure]


@dataclass(frozen=True)
class Formatter:
    """Picklable, lambdas and all."""

    format: str
    batch_size: int | None
    map: RowFunction | None = None
    collate: Callable[[Any], Any] | None = None  # takes the place of batching by format
    pad: Padding | None = None
    masks: bool = False
    finish: Callable[[Any], Any] | None = None  # takes each batch, before it gets its mask
    refills: bool = False  # other rows of a batch take the places of those that fail

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickle, (cloudpickle.dumps([getattr(self, field.name) for field in fields(self)]),)

    def items(
        self,
        batch: pa.RecordBatch,
        row_type: RowType,
        private: bool = False,
        picks: Picks | None = None,
        edges: Sequence[int] | None = None,
        epoch: int = 0,
    ) -> list[Any]:
        """The rows, or the batches between `edges`, by default of `batch_size`. One call for many is much faster."""
        count = batch.num_rows
        if self.batch_size is None and self.format != "arrow" and not (self.map or self.collate or self.masks):
            return self._finished(self.rows(batch))
        cuts = [*range(0, count, self.batch_size or 1), count] if edges is None else edges
        picks = picks or Picks.of(np.arange(count))
        if self.map or self.collate:
            rows = self.map.apply(self.to_map(batch), epoch, picks.numbers) if self.map else self.rows(batch)
            return [self.item(rows[start:stop], picks, start) for start, stop in itertools.pairwise(cuts)]
        items = self._finished(self._unmapped(batch, row_type, private, cuts))
        if not self.masks:
            return items
        return list(map(self._masked, items, _split(picks.is_repeat, cuts)))

    def _finished(self, items: list[Any]) -> list[Any]:
        return list(map(self.finish, items)) if self.finish else items

    def _unmapped(self, batch: pa.RecordBatch, row_type: RowType, private: bool, cuts: Sequence[int]) -> list[Any]:
        as_lists = self.format == "python"
        if self.format == "arrow":
            batch = copy_batch(conform_batch(batch, row_type.schema))  # or a batch could keep a window in memory
            return [batch.slice(start, stop - start) for start, stop in itertools.pairwise(cuts)]
        if self.batch_size is None:
            return self.rows(batch)
        columns = decode_columns(batch, row_type, not as_lists, private, self.pad.decode if self.pad else None)
        batches = _split(columns, cuts)
        if self.pad:
            batches = [self.pad.apply(each, False, as_lists) for each in batches]
        return [as_tensors(each) for each in batches] if self.format == "torch" else batches

    def rows(self, batch: pa.RecordBatch) -> list[Any]:
        rows = decode_rows(batch)
        return as_tensors(rows) if self.format == "torch" else rows

    def to_map(self, batch: pa.RecordBatch) -> list[Any]:
        """A stored image that cannot be decoded fails its own row alone."""
        try:
            return self.rows(batch)
        except CorruptError as error:
            half = len(batch) // 2
            return self.to_map(batch[:half]) + self.to_map(batch[half:]) if half else [FailedRow(error)]

    def item(self, rows: list[Any], picks: Picks, first: int = 0) -> Any:
        """One batch or row, from what `map` returned for the picks from `first` on."""
        if FailedRow not in set(map(type, rows)):
            return self._item(rows, picks.is_repeat[first : first + len(rows)])
        picks = picks.cut(first, first + len(rows))
        has_failed = np.array([type(row) is FailedRow for row in rows])
        failed, kept = np.flatnonzero(has_failed), np.flatnonzero(~has_failed)
        failures = [MapFailure(int(picks.sources[n]), int(picks.rows[n]), rows[n].error) for n in failed]
        if not len(kept):
            return Faulty([], failures)
        places = np.arange(len(rows))
        places[failed] = np.resize(kept, len(failed))
        given = slice(None) if self.refills else kept
        # A collate_fn may change its rows in place.
        rows = [copy.copy(rows[n]) for n in places[given]]
        return Faulty([self._item(rows, (picks.is_repeat | has_failed)[given])], failures)

    def _item(self, rows: list[Any], is_repeat: Numbers) -> Any:
        item = self._collated(rows)
        item = self.finish(item) if self.finish else item
        return self._masked(item, is_repeat) if self.masks else item

    def _collated(self, rows: list[Any]) -> Any:
        if self.collate:
            return self.collate(rows[0] if self.batch_size is None else rows)
        if self.format == "arrow":
            try:
                return encode_rows(capture_each(rows))
            except Conflict as conflict:
                raise SchemaError(conflict.at("what `map` returned")) from None
        item = rows[0] if self.batch_size is None else _collate(rows, self.format)
        if self.pad:
            item = self.pad.apply(item, True, self.format == "python")
        if self.batch_size and self.format != "python" and not self.finish:
            check_stacked(item, self.pad.lists if self.pad else frozenset())
        return as_tensors(item) if self.format == "torch" else item

    def _masked(self, item: Any, is_repeat: Numbers) -> Any:
        mask: Any = ~is_repeat
        is_table = isinstance(item, pa.RecordBatch) and not kinds.kind_of(item.schema)
        if self.format == "arrow":
            mask = pa.array(mask)
        elif self.batch_size is None:
            mask = bool(mask[0])
        elif self.format != "numpy":
            mask = as_tensors(mask) if self.format == "torch" else mask.tolist()
        if not is_table and not isinstance(item, Mapping):
            return item, mask
        if "valid" in (item.schema.names if is_table else item):
            raise InvalidArgumentError(
                'remainder="mask" adds the column "valid", but the rows have one already. Rename theirs, as in '
                'ds.rename_columns({"valid": "is_valid"}).'
            )
        if is_table:
            return item.append_column("valid", mask)
        masked = copy.copy(item) if isinstance(item, MutableMapping) else dict(item)
        masked["valid"] = mask
        return masked


def _unpickle(data: bytes) -> Formatter:
    import cloudpickle

    return Formatter(*cloudpickle.loads(data))


def _split(columns: Any, cuts: Sequence[int]) -> list[Any]:
    if not isinstance(columns, dict | tuple):
        return [columns] if len(cuts) == 2 else [columns[start:stop] for start, stop in itertools.pairwise(cuts)]
    if not columns:
        return [type(columns)() for _ in cuts[1:]]
    if isinstance(columns, tuple):
        members = zip(*[_split(column, cuts) for column in columns], strict=True)
        return list(members) if type(columns) is tuple else [tuple.__new__(type(columns), each) for each in members]
    batches: list[dict[Any, Any]] = [{} for _ in cuts[1:]]
    for name, column in columns.items():
        for batch, values in zip(batches, _split(column, cuts), strict=True):
            batch[name] = values
    return batches


def _collate(values: list[Any], format_: str) -> Any:
    """What `map` returns has no schema, so here the values decide: numbers and arrays of one shape stack."""
    first, types = values[0], set(map(type, values))
    if format_ != "python" and (types <= {int, float} or all(issubclass(kind, _NUMBERS) for kind in types)):
        return _stack_numbers(values, types)
    if types == {dict} or all(issubclass(kind, Mapping) for kind in types):
        keys = dict.fromkeys(itertools.chain.from_iterable(values))
        return {key: _collate([value.get(key) for value in values], format_) for key in keys}
    if len(types) == 1 and isinstance(first, tuple) and len(set(map(len, values))) == 1:
        columns = [_collate(list(column), format_) for column in zip(*values, strict=True)]
        return type(first)(*columns) if hasattr(first, "_fields") else tuple(columns)
    if format_ == "python":
        return values
    if all(is_instance(value, "torch", "Tensor") for value in values):
        if format_ == "torch":
            alike = len({(value.shape, value.dtype) for value in values}) == 1
            return _torch().stack(values) if alike else values
        values = [tensor_as_array(value) for value in values]
    is_array = all(isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUT" for value in values)
    return _stack(values) if is_array and len({(value.shape, value.dtype) for value in values}) == 1 else values


def _stack(arrays: list[Any]) -> Any:
    """Of one shape and type. Filling fresh memory from NumPy takes several times as long as the copy itself."""
    first = arrays[0]
    if set(map(type, arrays)) != {np.ndarray} or first.nbytes < _POOLED_BYTES or first.dtype.isbuiltin != 1:
        return np.stack(arrays)
    return np.stack(arrays, out=kinds.pooled(len(arrays) * first.size, first.dtype).reshape(-1, *first.shape))


def _stack_numbers(values: list[Any], types: set[type]) -> Any:
    """They stay a list if an array would round any of them."""
    if types == {float}:
        return np.array(values, np.float64)
    stacked = np.array(values)
    if stacked.dtype.kind in "fc" and any(issubclass(kind, numbers.Integral) for kind in types):
        if types == {int} and min(values) >= 0:
            return np.array(values, np.uint64)
        if any(isinstance(value, numbers.Integral) and float(value) != int(value) for value in values):
            return values
    return values if stacked.dtype == object else stacked


def as_tensors(value: Any) -> Any:
    """With a tensor for each array, sharing its memory. Arrays of what torch lacks, such as times, stay."""
    kind = type(value)
    if kind is np.ndarray:
        return _tensor(value)
    if kind is dict:
        return {key: as_tensors(item) for key, item in value.items()}
    if (kind is list or kind is tuple) and not _MAY_HOLD_ARRAYS.isdisjoint(map(type, value)):
        return kind(map(as_tensors, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return kind(*map(as_tensors, value))
    return value


def _tensor(array: np.ndarray[Any, Any]) -> Any:
    torch, dtype = _torch(), array.dtype
    if not array.flags.writeable or not dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(dtype.newbyteorder("="), order="C")
    if dtype.isbuiltin == 2:  # bfloat16 and the like, which torch takes from NumPy only as integers
        kind = getattr(torch, dtype.name, None)
        return array if kind is None else torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(kind)
    return torch.from_numpy(array) if dtype.kind in "biufc" else array


@functools.cache
def _torch() -> Any:
    return import_extra("torch", "torch", 'format="torch"')
