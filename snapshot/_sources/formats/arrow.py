"""Arrow's file format (Feather) and its stream format."""

import contextlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from snapshot._sources.formats.columnar import Groups, naming_damage, random_access, small_batches
from snapshot._sources.formats.reader import Reader
from snapshot._sources.input_file import InputFile
from snapshot._sources.source import Piece

_LARGEST_BATCH_COPIED = 64 << 20


class ArrowReader(Reader):
    def can_split(self, file: InputFile) -> bool:
        return _has_footer(file) and file.is_seekable

    def boundary(self, file: InputFile, offset: int) -> int:
        return Groups(file, [1] * _batch_count(file)).boundary(offset)

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        with _opened(file) as reader:
            if not _has_footer(file):
                for batch in reader:
                    yield from _checked(batch, range(batch.num_rows))
                return
            for share in Groups(file, [1] * reader.num_record_batches).shares(start, stop):
                batch = reader.get_batch(share.group)
                yield from _checked(batch, share.rows(batch.num_rows))

    def empty_schema(self, file: InputFile) -> pa.Schema:
        with _opened(file) as reader:
            return reader.schema


def _has_footer(file: InputFile) -> bool:
    return file.head.startswith(b"ARROW1")


def _batch_count(file: InputFile) -> int:
    def read() -> int:
        with naming_damage(file, "Arrow"), random_access(file) as source:
            return int(pa.ipc.open_file(source).num_record_batches)

    return file.remember("batches", read)


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with naming_damage(file, "Arrow"):
        if _has_footer(file):
            # A batch is read whole, so a huge one is left in the page cache, which the system can take back.
            huge = file.size > _LARGEST_BATCH_COPIED and file.size > _LARGEST_BATCH_COPIED * _batch_count(file)
            with random_access(file, mapped=huge) as source:
                yield pa.ipc.open_file(source, options=options)
        else:
            with file.open() as content:
                yield pa.ipc.open_stream(content, options=options)


def _checked(batch: pa.RecordBatch, rows: range) -> Iterator[pa.RecordBatch]:
    """The format has no checksums, and a damaged offset would crash whoever followed it."""
    for part in small_batches([batch], rows):
        for column in part.columns:
            column.validate(full=not pa.types.is_primitive(column.type))
        yield part
