"""`load` and `Dataset`."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions, timeout_seconds, whole_number
from snapshot._format import kinds
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_column, decode_rows
from snapshot._format.rowtype import RowType
from snapshot._order.state import Shuffle
from snapshot._read.layout import Selection
from snapshot._read.loader import Loader
from snapshot._read.notebook import dataset_html
from snapshot._read.picking import gather
from snapshot._read.scan import scan, with_columns
from snapshot._read.shared import SharedReader
from snapshot._storage.store import open_store
from snapshot._table.blocks import BlockReader
from snapshot._table.cache import open_cache
from snapshot._table.version import open_version
from snapshot.errors import FailedPreconditionError, InvalidArgumentError

_GATHER_BYTES = 32 << 20
_NOT_FOR_PANDAS = (ValueError, OverflowError, NotImplementedError)  # such as unions, and years past 9999


def load(
    path: PathLike,
    *,
    wait: bool = False,
    timeout: float | None = None,
    columns: Sequence[str] | None = None,
    version: int | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    cache_bytes: int | str | None = None,
    storage_options: StorageOptions = None,
) -> "Dataset":
    """Open a snapshot's newest finished version, or with `wait`, follow the save that is running."""
    if version is not None:
        version = whole_number("version", version, 1)
    if columns is not None:
        columns = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
        if not columns or not all(isinstance(name, str) for name in columns) or len(set(columns)) < len(columns):
            raise InvalidArgumentError(f"columns must name one column or more, each once, not {columns!r}.")
    store = open_store(path, storage_options)
    block_cache = open_cache(store, cache, cache_bytes)
    view = open_version(store, version, wait, partial, timeout_seconds(timeout))
    dataset = Dataset(BlockReader(view, block_cache), columns)
    dataset._check_columns()
    return dataset


class Dataset:
    """The rows of one version of a snapshot. Get one from `load`."""

    def __init__(self, reader: BlockReader, columns: Sequence[str] | None, selection: Selection = None) -> None:
        self._reader, self._view, self._columns, self._selection = reader, reader.view, columns, selection

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows published so far."""
        self._view.poll()
        return self._row_type.schema

    @property
    def metadata(self) -> dict[str, Any]:
        return self._view.catalog.manifest.metadata(self._view.head)

    @property
    def version(self) -> int:
        return self._view.head.version

    def __len__(self) -> int:
        if self._selection is not None:
            return len(self._selection)
        self._view.poll()
        if not self._view.complete:
            raise TypeError(f"{self._view.store.url} is still being saved, so it has no length yet. See snapshot.wait.")
        return self._view.rows

    def __bool__(self) -> bool:
        return not self._view.complete or len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        with contextlib.closing(self._batches()) as batches:
            for batch in batches:
                if batch is not None:
                    yield from decode_rows(batch)

    @overload
    def __getitem__(self, key: slice) -> "Dataset": ...

    @overload
    def __getitem__(self, key: int) -> Any: ...

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            bounded = key.stop is not None and all(end is None or end >= 0 for end in (key.start, key.stop, key.step))
            picked = self._numbers(key.stop if bounded else math.inf)[key]
            is_run = not isinstance(picked, range) or picked.step == 1
            return Dataset(self._reader, self._columns, picked if is_run else np.array(picked, np.int64))
        if isinstance(key, str):
            raise TypeError(f"A Dataset is indexed by row. For the column {key!r}, use load(path, columns=[{key!r}]).")
        return self.__getitems__([operator.index(key)])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        rows = self._resolve(indices)
        return decode_rows(self._gather(rows)) if len(rows) else []

    def take(self, indices: Iterable[int]) -> "Dataset":
        """The rows with these numbers, in that order."""
        return Dataset(self._reader, self._columns, self._resolve(indices))

    def head(self, n: int = 5) -> "Dataset":
        """The first rows. On a running save it waits for them."""
        return self[: whole_number("n", n)]

    def loader(
        self,
        batch_size: int | None = None,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        rank: int | str | None = None,
        world_size: int | None = None,
        remainder: str | None = None,
        format: str = "numpy",
        shuffle_bytes: int | str = "256MiB",
        map: Callable[[Any], Any] | None = None,
        threads: int = 0,
    ) -> Loader:
        """This rank's batches (or rows, without a `batch_size`), an epoch to a loop, resumable at the exact row."""
        return Loader(self, batch_size, shuffle, seed, rank, world_size, remainder, format, shuffle_bytes, map, threads)

    def shared(
        self,
        name: str,
        *,
        batch_size: int | None = None,
        shuffle: Shuffle = False,
        seed: int = 0,
        epoch: int = 0,
        linger: bool = False,
        state_path: PathLike | None = None,
        storage_options: StorageOptions = None,
    ) -> SharedReader:
        """Rows that no other reader of this name, version and epoch gets. `storage_options` are for `state_path`."""
        return SharedReader(self, name, batch_size, shuffle, seed, epoch, linger, state_path, storage_options)

    def to_arrow(self) -> pa.Table:
        """All the rows. On a running save it waits for the end."""
        return self._arrow_reader().read_all()

    def to_pandas(self) -> Any:
        try:
            import pandas
        except ImportError as error:
            raise FailedPreconditionError("to_pandas needs pandas. Install it with: pip install pandas") from error
        table = self.to_arrow()
        special = [field for field in table.schema if needs_decoding(field)]
        try:
            frame = _as_frame(table.drop_columns([field.name for field in special]))
        except _NOT_FOR_PANDAS:
            special = [f for f in table.schema if f in special or not _suits_pandas(table.select([f.name]))]
            frame = _as_frame(table.drop_columns([field.name for field in special]))
        for field in special:
            values = itertools.chain.from_iterable(decode_column(chunk, field) for chunk in table[field.name].chunks)
            column = pandas.Series(np.fromiter(values, object, len(table)))
            frame.insert(table.schema.get_field_index(field.name), field.name, column)
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._arrow_reader().__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        rows = len(self._selection) if self._selection is not None else self._view.rows
        state = "" if self._view.complete or self._selection is not None else " so far"
        return f"<Dataset {self._view.store.url} version {self.version}: {rows:,} rows{state}>"

    def _repr_html_(self) -> str:
        return dataset_html(self)

    @property
    def _row_type(self) -> RowType:
        return with_columns(self._view.row_type, self._columns)

    def _check_columns(self) -> None:
        """A name is wrong only once the save has ended without it."""
        if self._columns is None:
            return
        root = kinds.root_field(self._view.row_type.schema)
        names = [field.name for field in root.type] if kinds.is_record(root) else []
        if self._columns == [kinds.ROOT] and not kinds.is_record(root):
            self._columns = None
        unknown = [name for name in self._columns or () if name not in names]
        if unknown and self._view.rows and (self._view.complete or not kinds.is_record(root)):
            raise InvalidArgumentError(
                f"{self._view.store.url} has no column {unknown[0]!r}. Its columns are: {', '.join(names) or 'none'}."
            )

    def _numbers(self, needed: float) -> range | np.ndarray[Any, Any]:
        """The view's number of each row, after waiting for `needed` rows or the end."""
        if self._selection is not None:
            return self._selection
        self._view.wait_for(needed)
        if self._view.follows:
            self._check_columns()
        return range(self._view.rows)

    def _resolve(self, indices: Iterable[int]) -> np.ndarray[Any, Any]:
        picks = np.asarray(indices if isinstance(indices, np.ndarray) else list(indices))
        if picks.ndim != 1 or (picks.size and picks.dtype.kind not in "iu"):
            raise InvalidArgumentError(f"Rows are picked by a list of whole numbers, not {picks.dtype} {picks.shape}.")
        if not picks.size:
            return np.empty(0, np.int64)
        low, high = int(picks.min()), int(picks.max())
        numbers = self._numbers(high + 1 if low >= 0 else math.inf)
        if high >= len(numbers) or low < -len(numbers):
            raise IndexError(f"There is no row {high if high >= len(numbers) else low}: there are {len(numbers):,}.")
        picks = picks.astype(np.int64) % len(numbers)
        return picks + numbers.start if isinstance(numbers, range) else numbers[picks]

    def _batches(self, start: int = 0, stop: int | None = None) -> Generator[pa.RecordBatch | None]:
        """This dataset's rows [start, stop), in order. It yields None before each wait."""
        if self._selection is None:
            yield from scan(self._reader, self._columns, start, math.inf if stop is None else stop)
            self._check_columns()
            return
        rows = self._selection[start:stop]
        if isinstance(rows, range):
            yield from scan(self._reader, self._columns, rows.start, rows.stop)
        elif len(rows):
            row_bytes = int(self._view.chunks["raw_size"].sum()) / self._view.rows
            step = max(int(_GATHER_BYTES / row_bytes), 1)
            for first in range(0, len(rows), step):
                yield self._gather(rows[first : first + step])

    def _gather(self, rows: np.ndarray[Any, Any]) -> pa.RecordBatch:
        return gather(self._reader, self._row_type.schema, rows)

    def _arrow_reader(self) -> pa.RecordBatchReader:
        """An Arrow stream has one schema, so it waits until that is final."""
        self._numbers(math.inf)
        schema = self._row_type.schema
        batches = (conform_batch(batch, schema) for batch in self._batches() if batch is not None)
        return pa.RecordBatchReader.from_batches(schema, batches)


def _as_frame(table: pa.Table) -> Any:
    return table.to_pandas(integer_object_nulls=True)


def _suits_pandas(table: pa.Table) -> bool:
    try:
        _as_frame(table)
    except _NOT_FOR_PANDAS:
        return False
    return True


def needs_decoding(field: pa.Field) -> bool:
    """Whether Arrow alone would give other values than a row has."""
    return kinds.kind_of(field) is not None or any(
        needs_decoding(field.type.field(i)) for i in range(field.type.num_fields)
    )
