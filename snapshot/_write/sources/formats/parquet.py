"""Parquet files, with their Arrow types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from snapshot._format import kinds
from snapshot._write.sources.formats.columnar import (
    ColumnarReader,
    Groups,
    check_not_joined,
    naming_damage,
    random_access,
    small_batches,
)
from snapshot._write.sources.formats.parquet_int96 import check_fit_nanoseconds, int96_columns
from snapshot._write.sources.formats.reader import PIECE_BYTES
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.source import Piece

_MOST_ROWS = 1 << 16


@dataclass(frozen=True)
class _Footer:
    metadata: Any
    groups: Groups
    int96_columns: list[int]


class ParquetReader(ColumnarReader):
    magic = (b"PAR1",)

    def boundary(self, file: InputFile, offset: int) -> int:
        return _footer(file).groups.boundary(offset)

    def counts(self, file: InputFile, start: int, stop: int) -> list[int]:
        footer = _footer(file)
        shares = footer.groups.shares(start, stop)
        return [len(share.rows(footer.metadata.row_group(share.group).num_rows)) for share in shares]

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        with naming_damage(file, "parquet"), random_access(file) as source:
            footer = file.remember("footer", lambda: _read_footer(file, source))
            # With a buffer, a column is read a few pages at a time, however large its row group.
            parquet = pq.ParquetFile(
                source,
                metadata=footer.metadata,
                buffer_size=1 << 20 if file.is_local else 4 << 20,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=self.options.int96_unit,
            )
            imported = self.importer(file, parquet.schema_arrow)
            for share in footer.groups.shares(start, stop):
                group = footer.metadata.row_group(share.group)
                if rows := share.rows(group.num_rows):
                    if footer.int96_columns and self.options.int96_unit == "ns":
                        check_fit_nanoseconds(file, source, footer.metadata, share.group, footer.int96_columns)
                    batches = _batches(parquet, share.group, group)
                    yield from map(imported, small_batches(batches, rows))
                    if share.group == footer.metadata.num_row_groups - 1 and rows.stop == group.num_rows:
                        check_not_joined(file, source, b"PAR1", _end_of(group))

    def stored_schema(self, file: InputFile) -> pa.Schema:
        with naming_damage(file, "parquet"), random_access(file) as source:
            return pq.ParquetFile(source, coerce_int96_timestamp_unit=self.options.int96_unit).schema_arrow


def _footer(file: InputFile) -> _Footer:
    def read() -> _Footer:
        with naming_damage(file, "parquet"), random_access(file) as source:
            return _read_footer(file, source)

    return file.remember("footer", read)


def _read_footer(file: InputFile, source: Any) -> _Footer:
    metadata = pq.ParquetFile(source).metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    counts = [group.num_rows for group in groups]
    if sum(counts) < metadata.num_rows or min(counts, default=0) < 0:  # some writers leave the total at 0
        raise pa.ArrowInvalid(f"its row groups have {sum(counts):,} of its {metadata.num_rows:,} rows")
    return _Footer(metadata, Groups(file, [group.total_byte_size for group in groups]), int96_columns(metadata))


def _end_of(group: Any) -> int:
    """Only for a group that has been read: Arrow may abort on a column that it cannot describe."""
    if not group.num_columns:
        return 0
    last = group.column(group.num_columns - 1)
    return max(0, int((last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size))


def _batches(parquet: Any, index: int, group: Any) -> Iterator[pa.RecordBatch]:
    """The footer's sizes are of encoded values, which may expand without limit. So the rows read set the next size."""
    size = max(1, min(64, PIECE_BYTES * group.num_rows // max(1, group.total_byte_size)))
    count = 0
    for batch in parquet.iter_batches(size, row_groups=[index], use_threads=False):
        size = max(1, min(_MOST_ROWS, 16 * size, PIECE_BYTES * batch.num_rows // max(1, batch.get_total_buffer_size())))
        parquet.reader.set_batch_size(size)
        count += batch.num_rows
        _check_text(batch)
        yield batch
    if count < group.num_rows:  # Arrow passes over a page whose header it does not know
        raise pa.ArrowInvalid(f"row group {index} has {count:,} of its {group.num_rows:,} rows")


def _check_text(batch: pa.RecordBatch) -> None:
    """Arrow takes the writer's word that text is UTF-8. If it is not, the saved rows could not be loaded."""
    for index, field in enumerate(batch.schema):
        if _holds_text(field.type):
            try:
                batch.column(index).validate(full=True)
            except pa.ArrowInvalid as error:
                raise pa.ArrowInvalid(f"the column {field.name!r} is not valid ({error})") from None


def _holds_text(type_: pa.DataType) -> bool:
    if pa.types.is_dictionary(type_):
        return _holds_text(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType):
        return _holds_text(type_.storage_type)
    return kinds.is_text(type_) or any(_holds_text(type_.field(index).type) for index in range(type_.num_fields))
