"""NumPy's .npy files: a row for each step along the first axis."""

import math
import os
import sys
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy

from snapshot._format import tensors
from snapshot._format.columns import encode_columns
from snapshot._storage.local import read_into
from snapshot._write.sources.formats.reader import PIECE_BYTES, Reader, spread_evenly
from snapshot._write.sources.formats.signatures import unreadable
from snapshot._write.sources.input_file import InputFile, read_up_to
from snapshot._write.sources.source import Piece
from snapshot.errors import InputError, SnapshotError

_LONGEST_HEADER = 1 << 20
_COLUMN_READ_BYTES = 64 << 20


@dataclass(frozen=True)
class _Header:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # a 0-d array is one row
    by_column: bool
    length: int

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def file_bytes(self) -> int:
        return self.length + self.shape[0] * self.row_bytes

    def rows(self, file: InputFile, start: int, stop: int) -> range:
        return spread_evenly(self.shape[0], file, start, stop)


class NpyReader(Reader):
    def can_split(self, file: InputFile) -> bool:
        return file.is_seekable and (file.is_local or not _header(file).by_column)

    def counts(self, file: InputFile, start: int, stop: int) -> list[int]:
        return [len(_header(file).rows(file, start, stop))]

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        header = _header(file)
        rows = header.rows(file, start, stop)
        step = max(1, PIECE_BYTES // max(8, header.row_bytes))
        cuts = (range(at, min(at + step, rows.stop)) for at in rows[::step])
        if rows:
            read = _read_by_column if header.by_column else _read_by_row
            yield from (encode_columns(_columns(file, array)) for array in read(file, header, rows, cuts))


def _read_by_row(file: InputFile, header: _Header, rows: range, cuts: Iterator[range]) -> Iterator[tensors.Array]:
    offset = header.length + rows.start * header.row_bytes
    with file.open(offset if file.is_seekable else 0, len(rows) * header.row_bytes) as content:
        if not file.is_seekable:
            content.read(offset)
        for cut in cuts:
            data = read_up_to(content, len(cut) * header.row_bytes)
            if len(data) < len(cut) * header.row_bytes:
                raise _wrong_size(file, header)
            yield np.ndarray((len(cut), *header.shape[1:]), header.dtype, data)
        if not file.is_seekable and content.read(1):
            raise _wrong_size(file, header)


def _read_by_column(file: InputFile, header: _Header, rows: range, cuts: Iterator[range]) -> Iterator[tensors.Array]:
    with file.on_disk() as path:
        if os.path.getsize(path) != header.file_bytes:
            raise _wrong_size(file, header)
        # Every column costs a read, so many cuts are read together.
        step, start, held = max(1, _COLUMN_READ_BYTES // max(1, header.row_bytes)), rows.start, np.empty(0)
        with open(path, "rb", buffering=0) as content:
            for cut in cuts:
                if cut.stop > start + len(held):
                    start = cut.start
                    some = range(start, min(max(cut.stop, start + step), rows.stop))
                    held = _rows_of_columns(file, content.fileno(), header, some)
                yield held[cut.start - start : cut.stop - start]


def _rows_of_columns(file: InputFile, descriptor: int, header: _Header, rows: range) -> tensors.Array:
    data, size = bytearray(len(rows) * header.row_bytes), header.dtype.itemsize
    run = max(1, len(data) if len(rows) == header.shape[0] else len(rows) * size)
    for column, at in enumerate(range(0, len(data), run)):
        offset = header.length + (column * header.shape[0] + rows.start) * size
        if read_into(descriptor, memoryview(data)[at : at + run], offset) < run:
            raise _wrong_size(file, header)
    return np.ndarray((len(rows), *header.shape[1:]), header.dtype, data, order="F")


def _columns(file: InputFile, array: tensors.Array) -> Any:
    if array.dtype.names:
        return {name: _columns(file, array[name]) for name in array.dtype.names}
    if array.dtype.kind == "U" and array.nbytes:  # NumPy takes any 32 bits for a character
        codes = np.ascontiguousarray(array).view(f"{array.dtype.byteorder}u4")
        if ((codes > sys.maxunicode) | (codes >> 11 == 0xD800 >> 11)).any():
            raise unreadable(file, "npy", "it holds text that is not valid Unicode")
    return array


def _header(file: InputFile) -> _Header:
    return file.remember("header", lambda: _read_header(file))


class _Start:
    """The start of a file, which is opened again only for the long header of thousands of named fields."""

    def __init__(self, file: InputFile) -> None:
        self._file, self.offset = file, 0

    def read(self, count: int) -> bytes:
        data, stop = self._file.head, min(self.offset + count, _LONGEST_HEADER)
        if len(data) < stop:
            with self._file.open(ahead=stop) as content:
                data = content.read(stop)
        data = data[self.offset : stop]
        self.offset += len(data)
        return data


def _read_header(file: InputFile) -> _Header:
    head: Any = _Start(file)
    try:
        major, _ = npy.read_magic(head)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, by_column, dtype = read(head, max_header_size=_LONGEST_HEADER)
        if major == 3:  # the same as version 2, but for names in UTF-8
            dtype = _with_utf8_names(dtype)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
    except SnapshotError:
        raise
    except (ValueError, TypeError, IndexError, SyntaxError, tokenize.TokenError) as error:
        raise unreadable(file, "npy", f"its header is not valid ({error})") from None
    if dtype.hasobject:
        raise InputError(
            f"{file.shown} holds pickled Python objects, and loading them could run any code. "
            "If you trust the file, load it yourself and save the array."
        )
    if not _is_storable(dtype):
        raise InputError(f"{file.shown} holds values of dtype {dtype}, which cannot be stored. Convert them first.")
    header = _Header(dtype, shape or (1,), by_column and math.prod(shape) > 0, head.offset)
    if file.is_seekable and file.size != header.file_bytes:
        raise _wrong_size(file, header)
    return header


def _with_utf8_names(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names:
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
        for name in dtype.names:
            _with_utf8_names(dtype[name].base)
    return dtype


def _is_storable(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return all(_is_storable(dtype[name].base) for name in dtype.names)
    return dtype.kind in "US" or tensors.is_storable(dtype)


def _wrong_size(file: InputFile, header: _Header) -> InputError:
    return InputError(
        f"{file.shown} does not have the size of the one {header.dtype} array of shape {header.shape} that its header "
        "describes. It is cut off, or holds more than one array. Copy it again, or save each array to its own file."
    )
