"""Parquet files, with their Arrow types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from snapshot._sources.formats.columnar import Groups, naming_damage, random_access, small_batches
from snapshot._sources.formats.reader import PIECE_BYTES, Reader
from snapshot._sources.input_file import InputFile
from snapshot._sources.source import Piece

_MOST_ROWS = 1 << 16
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class _Footer:
    metadata: Any
    groups: Groups


class ParquetReader(Reader):
    def boundary(self, file: InputFile, offset: int) -> int:
        return _footer(file).groups.boundary(offset)

    def counts(self, file: InputFile, start: int, stop: int) -> list[int]:
        footer = _footer(file)
        shares = footer.groups.shares(start, stop)
        return [len(share.rows(footer.metadata.row_group(share.group).num_rows)) for share in shares]

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        partition = _partition_of(file.name)
        with naming_damage(file, "Parquet"), random_access(file) as source:
            footer = file.remember("footer", lambda: _read_footer(file, source))
            # With a buffer, a column is read a few pages at a time, however large its row group.
            parquet = pq.ParquetFile(
                source,
                metadata=footer.metadata,
                buffer_size=1 << 20 if file.is_local else 4 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for share in footer.groups.shares(start, stop):
                group = footer.metadata.row_group(share.group)
                if rows := share.rows(group.num_rows):
                    batches = _batches(parquet, share.group, group)
                    yield from (_with_columns(batch, partition) for batch in small_batches(batches, rows))

    def empty_schema(self, file: InputFile) -> pa.Schema:
        with naming_damage(file, "Parquet"), random_access(file) as source:
            return pq.ParquetFile(source).schema_arrow


def _footer(file: InputFile) -> _Footer:
    def read() -> _Footer:
        with naming_damage(file, "Parquet"), random_access(file) as source:
            return _read_footer(file, source)

    return file.remember("footer", read)


def _read_footer(file: InputFile, source: Any) -> _Footer:
    metadata = pq.ParquetFile(source).metadata
    sizes = [metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)]
    return _Footer(metadata, Groups(file, sizes))


def _batches(parquet: Any, index: int, group: Any) -> Iterator[pa.RecordBatch]:
    """The footer's sizes are of encoded values, which may expand without limit. So the rows read set the next size."""
    size = max(1, min(64, PIECE_BYTES * group.num_rows // max(1, group.total_byte_size)))
    for batch in parquet.iter_batches(size, row_groups=[index], use_threads=False):
        size = max(1, min(_MOST_ROWS, 16 * size, PIECE_BYTES * batch.num_rows // max(1, batch.get_total_buffer_size())))
        parquet.reader.set_batch_size(size)
        yield batch


def _partition_of(name: str) -> dict[str, str | None]:
    """Spark and Arrow move a partition's columns out of its files, into folder names like "year=2024"."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _with_columns(batch: pa.RecordBatch, values: dict[str, str | None]) -> pa.RecordBatch:
    for name, value in values.items():
        if name not in batch.schema.names:
            batch = batch.append_column(name, pa.repeat(pa.scalar(value, pa.string()), batch.num_rows))
    return batch
