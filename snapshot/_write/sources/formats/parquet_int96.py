"""The INT96 timestamps of Spark, Hive and Impala. Arrow reads them as nanoseconds, which wrap around in silence."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from snapshot._format import kinds
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

_MOST_MILLISECONDS = 2**63 // 10**6 - 1


def int96_columns(metadata: Any) -> list[int]:
    return [index for index in range(metadata.num_columns) if metadata.schema.column(index).physical_type == "INT96"]


def check_fit_nanoseconds(file: InputFile, source: Any, metadata: Any, group: int, columns: list[int]) -> None:
    parquet = pq.ParquetFile(
        source, metadata=metadata, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit="ms"
    )
    for column in columns:
        for batch in parquet.reader.iter_batches(1 << 16, [group], column_indices=[column], use_threads=False):
            for times in _timestamps(batch.column(0)):
                values = kinds.as_numpy(times.cast(pa.int64()).drop_null())
                if len(values) and max(int(values.max()), -int(values.min())) > _MOST_MILLISECONDS:
                    raise InputError(
                        f"The column {metadata.schema.column(column).path!r} of {file.shown} has times outside the "
                        "years 1677 to 2262, which do not fit in nanoseconds. Read them as microseconds, with "
                        f"{spelled('int96_unit', 'us')}."
                    )


def _timestamps(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_timestamp(array.type):
        yield array
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _timestamps(child)
    elif pa.types.is_nested(array.type):
        yield from _timestamps(array.values)
