"""NumPy's .npy files: a row for each step along the first axis."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy

from snapshot._format import tensors
from snapshot._format.columns import encode_columns
from snapshot._sources.formats.reader import PIECE_BYTES, Reader
from snapshot._sources.input_file import InputFile
from snapshot._sources.source import Piece
from snapshot.errors import InputError

_LONGEST_HEADER = 1 << 16


@dataclass(frozen=True)
class _Header:
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # a 0-d array is one row
    by_column: bool
    length: int

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    def rows(self, file: InputFile, start: int, stop: int) -> range:
        """The rows are spread evenly over the file's bytes."""
        return range(-(-start * self.shape[0] // file.units), -(-stop * self.shape[0] // file.units))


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
            yield from (encode_columns(_columns(array)) for array in read(file, header, rows, cuts))


def _read_by_row(file: InputFile, header: _Header, rows: range, cuts: Iterator[range]) -> Iterator[tensors.Array]:
    offset = header.length + rows.start * header.row_bytes
    with file.open(offset if file.is_seekable else 0, len(rows) * header.row_bytes) as content:
        if not file.is_seekable:
            content.read(offset)
        for cut in cuts:
            data = content.read(len(cut) * header.row_bytes)
            if len(data) < len(cut) * header.row_bytes:
                raise _wrong_size(file, header)
            yield np.ndarray((len(cut), *header.shape[1:]), header.dtype, data)
        if not file.is_seekable and content.read(1):
            raise _wrong_size(file, header)


def _read_by_column(file: InputFile, header: _Header, rows: range, cuts: Iterator[range]) -> Iterator[tensors.Array]:
    with file.on_disk() as path:
        try:
            whole = np.memmap(path, header.dtype, "r", header.length, header.shape, "F")
        except ValueError:
            raise _wrong_size(file, header) from None
        yield from (np.asarray(whole[cut.start : cut.stop]) for cut in cuts)


def _columns(array: tensors.Array) -> Any:
    return {name: _columns(array[name]) for name in array.dtype.names} if array.dtype.names else array


def _header(file: InputFile) -> _Header:
    return file.remember("header", lambda: _read_header(file))


def _read_header(file: InputFile) -> _Header:
    head = io.BytesIO(file.head)
    try:
        major, _ = npy.read_magic(head)
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, by_column, dtype = read(head, max_header_size=_LONGEST_HEADER)
    except (ValueError, SyntaxError) as error:
        raise InputError(f"Cannot read {file.shown} as .npy: {error}. It may be damaged or another format.") from None
    if dtype.hasobject:
        raise InputError(
            f"{file.shown} holds pickled Python objects, and loading them could run any code. "
            "If you trust the file, load it yourself and save the array."
        )
    if major == 3:  # the same as version 2, but for names in UTF-8
        dtype = _with_utf8_names(dtype)
    if not _is_storable(dtype):
        raise InputError(f"{file.shown} holds values of dtype {dtype}, which cannot be stored. Convert them first.")
    header = _Header(dtype, shape or (1,), by_column and math.prod(shape) > 0, head.tell())
    if file.is_seekable and file.size != header.length + header.shape[0] * header.row_bytes:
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
        "describes. It is cut off, or holds more than one array."
    )
