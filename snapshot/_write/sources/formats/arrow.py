"""Arrow's file format (Feather) and its stream format."""

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from snapshot._write.sources.formats.columnar import (
    ColumnarReader,
    Groups,
    check_not_joined,
    footer_start,
    naming_damage,
    random_access,
    small_batches,
)
from snapshot._write.sources.input_file import InputFile, read_up_to
from snapshot._write.sources.source import Piece
from snapshot.errors import InputError

_MAGIC = b"ARROW1"
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


class ArrowReader(ColumnarReader):
    magic = (_MAGIC, b"\xff\xff\xff\xff")

    def can_split(self, file: InputFile) -> bool:
        return _has_footer(file) and file.is_seekable

    def boundary(self, file: InputFile, offset: int) -> int:
        return Groups(file, [1] * _batch_count(file)).boundary(offset)

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        with _opened(file) as source:
            if not _has_footer(file):
                for stream in _streams(file, source):
                    imported = self.importer(file, stream.schema)
                    for batch in stream:
                        yield from map(imported, _checked(batch, range(batch.num_rows)))
                return
            reader = pa.ipc.open_file(source, options=_OPTIONS)
            imported = self.importer(file, reader.schema)
            for share in Groups(file, [1] * reader.num_record_batches).shares(start, stop):
                batch = reader.get_batch(share.group)
                yield from map(imported, _checked(batch, share.rows(batch.num_rows)))
            if not start:
                check_not_joined(file, source, _MAGIC, _end_of_batches(source))

    def stored_schema(self, file: InputFile) -> pa.Schema:
        with _opened(file) as source:
            return (pa.ipc.open_file(source) if _has_footer(file) else pa.ipc.open_stream(_Watched(source))).schema


def _has_footer(file: InputFile) -> bool:
    return file.head.startswith(_MAGIC)


def _batch_count(file: InputFile) -> int:
    def read() -> int:
        with naming_damage(file, "arrow"), random_access(file) as source:
            return int(pa.ipc.open_file(source).num_record_batches)

    return file.remember("batches", read)


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    with naming_damage(file, "arrow"):
        if _has_footer(file):
            with random_access(file) as source:
                yield source
        else:
            with file.open() as content:
                yield content


class _Watched(io.RawIOBase):
    """Arrow does not say whether a stream ended with its end marker or just stopped."""

    def __init__(self, content: io.BufferedReader) -> None:
        self._content, self.ran_out = content, False

    def read(self, size: int = -1) -> bytes:
        data = read_up_to(self._content, size)
        self.ran_out |= len(data) < size
        return data

    def readable(self) -> bool:
        return True


def _streams(file: InputFile, content: io.BufferedReader) -> Iterator[pa.RecordBatchReader]:
    """Each is read before the next. Reading to the end also brings a compressed file to its checksum."""
    while True:
        watched = _Watched(content)
        yield pa.ipc.open_stream(watched, options=_OPTIONS)
        if watched.ran_out:
            raise InputError(
                f"{file.shown} lacks the end marker of an Arrow stream, so it may be cut off. Copy or write it again, "
                "and close the writer. If it is whole, pass pyarrow.ipc.open_stream(path) as the data."
            )
        if not content.peek(1):
            return


def _end_of_batches(source: Any) -> int:
    """pyarrow does not give it. The footer is a flatbuffer, whose fourth field lists where the batches are."""
    source.seek(footer_start(source, _MAGIC))
    footer = source.read()

    def number(kind: str, at: int) -> int:
        return int(struct.unpack_from(kind, footer, at)[0])

    table = number("<I", 0)
    fields = table - number("<i", table)
    if number("<H", fields) < 12 or not (field := number("<H", fields + 10)):
        return 0
    blocks = table + field + number("<I", table + field)
    places = struct.iter_unpack("<qi4xq", footer[blocks + 4 : blocks + 4 + 24 * number("<I", blocks)])
    return max([0, *map(sum, places)])


def _checked(batch: pa.RecordBatch, rows: range) -> Iterator[pa.RecordBatch]:
    """The format has no checksums, and a damaged offset would crash whoever followed it."""
    for part in small_batches([batch], rows):
        for column in part.columns:
            column.validate(full=not pa.types.is_primitive(column.type))
        yield part
