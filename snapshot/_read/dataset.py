"""`load`, `concat` and `Dataset`."""

import contextlib
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions, timeout_seconds, version_or_tag, whole_number
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_in_parts, decode_rows
from snapshot._integrations.frames import as_array, as_pandas, as_polars, import_library
from snapshot._integrations.parquet import write_parquet
from snapshot._integrations.scanning import Scannable
from snapshot._read.cursor import Cursor
from snapshot._read.dataset_feed import DatasetFeed
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.cache import open_cache
from snapshot._read.fetch.projection import column_names
from snapshot._read.fetch.reading import read_in_order, read_rows
from snapshot._read.habits import PandasHints, bad_key
from snapshot._read.loadable import Loadable
from snapshot._read.loader import Loader
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.state import Shuffle
from snapshot._read.rows.packing.packed import Packed
from snapshot._read.rows.packing.plan import PackStats
from snapshot._read.rows.packing.spec import pack_spec
from snapshot._read.rows.rows import Rows, poll_versions
from snapshot._read.rows.split import split
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import Projected, Renamed, Values, checked_names, selected_columns
from snapshot._read.rows.views.concat import Concat
from snapshot._read.rows.views.condition import condition_of
from snapshot._read.rows.views.pairing import pairing_rule
from snapshot._read.rows.views.picked import Picked, as_numbers, resolved
from snapshot._read.rows.views.row_ids import PickedById, WithRowIds, as_ids
from snapshot._read.rows.views.stacked import filtered
from snapshot._read.rows.views.unique import Unique
from snapshot._read.rows.views.zipped import WithColumns, Zipped
from snapshot._share.reader import SharedReader
from snapshot._storage.store import open_store
from snapshot._table.version import open_version
from snapshot.errors import InvalidArgumentError

if TYPE_CHECKING:
    from snapshot._integrations.look.description import Description


def load(
    path: PathLike,
    *,
    wait: bool = False,
    timeout: float | None = None,
    columns: Sequence[str] | None = None,
    version: int | str | None = None,
    partial: bool = False,
    cache: PathLike | None = None,
    cache_bytes: int | str | None = None,
    storage_options: StorageOptions = None,
) -> "Dataset":
    """Open a snapshot's newest finished version, or with `wait`, follow the save that is running."""
    version = version_or_tag(version)
    names = None if columns is None else checked_names(columns)
    store = open_store(path, storage_options, seconds := timeout_seconds(timeout))
    block_cache = open_cache(store, cache, cache_bytes)
    opened = open_version(store, version, wait, partial, seconds)
    return Dataset(selected_columns(Stored(BlockReader(opened, block_cache)), names))


def concat(datasets: Iterable["Dataset"]) -> "Dataset":
    """The rows of each, one dataset after another, widened to one schema."""
    is_many = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
    parts = [rows_of(dataset, "concat") for dataset in datasets] if is_many else []
    if not parts:
        raise InvalidArgumentError("concat takes a list of one dataset or more, as in concat([a, b]).")
    return Dataset(Concat(parts))


def rows_of(dataset: object, call: str = "This") -> Rows:
    """For this package's own use."""
    if not isinstance(dataset, Dataset):
        raise InvalidArgumentError(f"{call} takes datasets from snapshot.load, not a {type(dataset).__name__}.")
    return dataset._rows  # noqa: SLF001 (an attribute would be public)


def batches_of(dataset: "Dataset") -> pa.RecordBatchReader:
    """For this package's own use."""
    return dataset._arrow_reader()  # noqa: SLF001 (as above)


class Dataset(Loadable[Loader], PandasHints, Scannable):
    """The rows of one version of a snapshot, or a view of such rows. Get one from `load`."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows published so far."""
        poll_versions(self._rows)
        return self._rows.row_type().schema

    @property
    def column_names(self) -> list[str]:
        poll_versions(self._rows)
        return column_names(self._rows.row_type())

    @property
    def metadata(self) -> dict[str, Any]:
        return self._rows.metadata()

    @property
    def version(self) -> int:
        """Of its first snapshot."""
        return self._rows.versions()[0].head.version

    def __len__(self) -> int:
        return self._rows.length()

    def __bool__(self) -> bool:
        count, is_complete = self._rows.extent()
        return count > 0 or not is_complete

    def __iter__(self) -> Iterator[Any]:
        with contextlib.closing(read_in_order(self._rows)) as batches:
            for batch in batches:
                for rows in decode_in_parts(batch):
                    yield from rows

    @overload
    def __getitem__(self, key: slice | str) -> "Dataset": ...

    @overload
    def __getitem__(self, key: int) -> Any: ...

    def __getitem__(self, key: int | slice | str) -> Any:
        if isinstance(key, slice):
            return Dataset(Picked(self._rows, key))
        if isinstance(key, str):
            return Dataset(Values(self._rows, [key]))
        try:
            number = operator.index(key)
        except TypeError:
            raise bad_key(key) from None
        return self.__getitems__([number])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Any]:
        numbers = as_numbers(indices)
        return decode_rows(read_rows(self._rows, resolved(self._rows, numbers))) if len(numbers) else []

    def take(
        self, indices: Iterable[int] | Iterable[bool] | None = None, *, row_ids: Iterable[int] | None = None
    ) -> "Dataset":
        """The rows with these numbers or `row_ids`, in that order; or those where a mask is true."""
        if indices is None and isinstance(row_ids, Iterable):
            return Dataset(PickedById(self._rows, as_ids(row_ids, self._rows)))
        if indices is None or row_ids is not None:
            raise InvalidArgumentError("take needs one list: of row numbers, or as row_ids=[...].")
        if isinstance(indices, int):
            raise TypeError(f"take needs row numbers or a mask. For the first rows, use ds.head({indices}).")
        return Dataset(Picked(self._rows, as_numbers(indices, self._rows)))

    def head(self, n: int = 5) -> "Dataset":
        """The first rows. On a running save it waits for them."""
        first = Picked(self._rows, slice(whole_number("n", n)))
        first.wait_for()
        first.check()
        return Dataset(first)

    def select_columns(self, names: str | Sequence[str]) -> "Dataset":
        return Dataset(Projected(self._rows, checked_names(names, "select_columns")))

    def with_row_ids(self, name: str = "row_id") -> "Dataset":
        """With a column of each row's id, which it keeps through appends, `compact`, `delete` and `upsert`."""
        return Dataset(WithRowIds(self._rows, name))

    def rename_columns(self, mapping: Mapping[str, str]) -> "Dataset":
        return Dataset(Renamed(self._rows, mapping))

    def filter(self, condition: Any, *, columns: Sequence[str] | None = None) -> "Dataset":
        """The rows for which SQL text or an Arrow expression holds, or a function of a row that has only `columns`."""
        names = None if columns is None else checked_names(columns)
        return Dataset(filtered(self._rows, condition_of(condition, names)))

    def unique(self, columns: str | Sequence[str]) -> "Dataset":
        """The first row of each value in these columns. On a running save it waits for the end."""
        return Dataset(Unique(self._rows, checked_names(columns, "unique")))

    def split(self, shares: Mapping[str, float], *, seed: int = 0, by: str | None = None) -> dict[str, "Dataset"]:
        """Each row in one part, by its id. With `by`, rows that have one value in that column stay together."""
        if by is not None and not isinstance(by, str):
            raise InvalidArgumentError(f"by must name one column, not {by!r}.")
        return {name: Dataset(part) for name, part in split(self._rows, shares, whole_number("seed", seed), by).items()}

    def zip(self, *others: "Dataset", on: str | Sequence[str] | None = None, missing: str = "error") -> "Dataset":
        """Tuples of this dataset's row and its partner in each other, as `with_columns` pairs them."""
        return Dataset(Zipped([self._rows, *(rows_of(other, "zip") for other in others)], pairing_rule(on, missing)))

    def with_columns(
        self, other: "Dataset", *, on: str | Sequence[str] | None = None, missing: str = "error"
    ) -> "Dataset":
        """Each row with its partner's columns too: by the key `on`, by the row that it was made from, or by number.

        A row without a partner is an "error", or `missing` may "drop" it or give it "none".
        """
        return Dataset(WithColumns([self._rows, rows_of(other, "with_columns")], pairing_rule(on, missing)))

    def pack(
        self,
        length: int,
        columns: str | Sequence[str] | None = None,
        *,
        mode: str | None = None,
        eos: Any = None,
        pad: Any = 0,
        overflow: str | None = None,
    ) -> "PackedDataset":
        """Documents as rows of `length`, with `position_ids` and `segment_ids`."""
        return PackedDataset(Packed(self._rows, pack_spec(length, columns, mode, eos, pad, overflow)))

    def _loader_with(self, options: LoaderOptions) -> Loader:
        return Loader(Cursor(DatasetFeed(self._rows, options)), repr(self))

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
        return SharedReader(self._rows, name, batch_size, shuffle, seed, epoch, linger, state_path, storage_options)

    def describe(self) -> "Description":
        """Each column's type, size, nulls and values. Of a large dataset, it reads only a sample."""
        from snapshot._integrations.look.description import Description, overview_of

        return Description(overview_of(self))

    def export(
        self,
        folder: PathLike,
        format: str = "parquet",
        *,
        shard_bytes: int | str = "500MB",
        workers: int | None = None,
        engine: Any = "local",
        progress: bool | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write shards of "parquet", "jsonl" or "webdataset" to a new folder, and return their paths."""
        from snapshot._integrations.export.shards import export

        return export(self, folder, format, shard_bytes, workers, engine, progress, storage_options)

    def to_huggingface(self) -> Any:
        """All the rows, in memory, as a `datasets.Dataset` with features for images, sounds, classes and arrays."""
        from snapshot._integrations.huggingface import as_huggingface

        return as_huggingface(self)

    def to_arrow(self) -> pa.Table:
        """All the rows. On a running save it waits for the end."""
        return self._arrow_reader().read_all()

    def to_pandas(self) -> Any:
        import_library("pandas")
        return as_pandas(self.to_arrow())

    def to_polars(self) -> Any:
        import_library("polars")
        return as_polars(self.to_arrow())

    def to_parquet(self, path: PathLike, *, storage_options: StorageOptions = None) -> None:
        """Write one file, which appears whole or not at all. On a running save it waits for the end."""
        write_parquet(self._arrow_reader, repr(self), path, storage_options)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._arrow_reader().__arrow_c_stream__(requested_schema)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        """Numbers and arrays of one shape are stacked without making Python values."""
        return as_array(self._arrow_reader(), self._rows.row_type(), dtype)

    def __repr__(self) -> str:
        rows = self._rows
        count = "rows not counted yet"
        if rows.is_counted():
            extent = rows.extent()
            count = f"{extent.rows:,} rows{'' if extent.is_complete else ' so far'}"
        return f"<Dataset {rows.name()} version {self.version}: {count}>"

    def _repr_html_(self) -> str:
        from snapshot._integrations.look.viewer import dataset_html

        return dataset_html(self)

    def _column_name(self) -> str | None:
        return self._rows.names[0] if isinstance(self._rows, Values) else None

    def _arrow_reader(self) -> pa.RecordBatchReader:
        """An Arrow stream has one schema, so it waits until that is final."""
        self._rows.wait_for()
        self._rows.check()
        schema = self._rows.row_type().schema
        batches = (conform_batch(batch, schema) for batch in read_in_order(self._rows))
        return pa.RecordBatchReader.from_batches(schema, batches)


class PackedDataset(Dataset):
    _rows: Packed

    @property
    def stats(self) -> PackStats:
        """Its `documents`, `tokens`, `padding` and `truncated` tokens; while the save runs, those so far."""
        poll_versions(self._rows)
        return self._rows.stats()
