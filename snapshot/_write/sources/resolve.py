"""The source for whatever was passed as `data`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from snapshot._arguments import StorageOptions
from snapshot._format.capture import is_instance
from snapshot._format.columns import as_arrow, column_count, frame_columns
from snapshot._format.rowtype import Conflict, check_names
from snapshot._format.rules import AS_THEY_ARE, Rules
from snapshot._read.dataset import Dataset
from snapshot._read.mixture import Mixture
from snapshot._write.sources.datasets import DatasetSource
from snapshot._write.sources.files import Files, files
from snapshot._write.sources.huggingface import HuggingFaceStream, huggingface_source
from snapshot._write.sources.python import ColumnSource, SequenceSource, StreamSource, TableSource
from snapshot._write.sources.source import Piece, Source
from snapshot.errors import InvalidArgumentError


class Input(Protocol):
    """It has been found, and perhaps not yet planned."""

    @property
    def source(self) -> Source: ...

    def stamp(self) -> str | None:
        """Of the listing, if it is files."""


@dataclass
class _Planned:
    source: Source

    def stamp(self) -> None:
        return None


def find_input(data: Any, destination: str, storage_options: StorageOptions) -> Input:
    if isinstance(data, str | os.PathLike):
        data = files(data)
    if not isinstance(data, Files):
        return _Planned(_in_memory(data))
    from snapshot._write.sources.planning import ListedFiles, pipe_source  # only files need its many modules

    pipe = pipe_source(data)
    return _Planned(pipe) if pipe else ListedFiles(data, destination, storage_options)


class _Factory(StreamSource):
    """A function that returns the data, which is called wherever it is read."""

    runs_code = True

    def __init__(self, function: Any, itemwise: bool = False, rules: Rules = AS_THEY_ARE) -> None:
        super().__init__(function)
        self._itemwise, self._rules = itemwise, rules

    def held(self) -> Any:
        return self._data

    def for_item_map(self) -> Source:
        return _Factory(self._data, itemwise=True)

    def with_rules(self, rules: Rules) -> Source:
        return _Factory(self._data, self._itemwise, rules)

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        data = self._data()
        if isinstance(data, str | os.PathLike | Files):
            raise InvalidArgumentError("The function given as data returns files. Call it, and pass what it returns.")
        source = _in_memory(data)
        yield from (source.for_item_map() if self._itemwise else source.with_rules(self._rules)).read(0, source.units)


def _in_memory(data: Any) -> Source:
    if isinstance(data, Dataset):
        return DatasetSource(data)
    if isinstance(data, Mixture):
        raise InvalidArgumentError("Cannot save a Mixture. Give it a stop, and save mixture.loader(shuffle=True).")
    try:
        source = _in_columns(data)
    except Conflict as conflict:
        raise InvalidArgumentError(conflict.at("the data")) from None
    return source or _in_rows(data)


def _in_columns(data: Any) -> Source | None:
    if is_instance(data, "datasets", "DatasetDict") or is_instance(data, "datasets", "IterableDatasetDict"):
        raise InvalidArgumentError(f"The data has the splits {list(data)}. Save one at a time, as in data['train'].")
    if is_instance(data, "datasets", "Dataset"):
        return huggingface_source(data)
    if is_instance(data, "datasets", "IterableDataset"):
        return HuggingFaceStream(data)
    if is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if (table := as_arrow(data)) is not None:
        check_names(pa.struct(list(table.schema)))
        return TableSource(table, table.num_rows)
    data = frame_columns(data)
    if isinstance(data, Mapping):
        return ColumnSource(data, column_count(data))
    is_array = isinstance(data, np.ndarray) and data.dtype.kind != "O"
    others = [("torch", "Tensor"), ("pandas", "Series"), ("polars", "Series")]
    if is_array or isinstance(data, pa.Array | pa.ChunkedArray) or any(is_instance(data, *name) for name in others):
        if is_array and data.dtype.names:
            data = {name: data[name] for name in data.dtype.names}
            return ColumnSource(data, column_count(data))
        return ColumnSource(data, column_count({"value": data}))
    # Before sequences, as a DuckDB relation has a length too, and its index picks a column.
    if (
        hasattr(data, "__arrow_c_stream__")
        and not isinstance(data, type)
        and not is_instance(data, "torch.utils.data", "Dataset")
    ):
        return _arrow_stream(data)
    return None


def _arrow_stream(data: Any) -> Source:
    if isinstance(data, pa.RecordBatchReader):
        return StreamSource(data)
    try:
        return StreamSource(pa.RecordBatchReader.from_stream(data))
    except pa.ArrowInvalid:  # it is one column, not a table
        column = pa.chunked_array(data)
        return ColumnSource(column, len(column))


def _in_rows(data: Any) -> Source:
    # These have a length and take an index like a sequence, but the index picks a column.
    if any(is_instance(data, "pandas.api.typing", name) for name in ("DataFrameGroupBy", "SeriesGroupBy", "Resampler")):
        raise InvalidArgumentError(
            f"Cannot save a {type(data).__name__}. Aggregate it first, as in data.sum(), or pass list(data) with a "
            "map that turns each (key, group) into rows."
        )
    if not isinstance(data, bytes | bytearray | type):
        iterates = is_instance(data, "torch.utils.data", "IterableDataset")
        if hasattr(data, "__getitem__") and hasattr(data, "__len__") and not iterates:
            return SequenceSource(data)
        if isinstance(data, set | frozenset):
            raise InvalidArgumentError("A set has no order that a resume could rely on. Pass sorted(data).")
        if isinstance(data, Iterable):
            return StreamSource(data)
        if callable(data):
            return _Factory(data)
    raise InvalidArgumentError(
        f"Cannot save a {type(data).__name__}. Pass a sequence, an iterable, a dict of columns, a table or a path."
    )
