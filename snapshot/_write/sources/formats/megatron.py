"""Megatron's indexed datasets: a row `{"input_ids"}` for each document.

The `.bin` holds the tokens end to end. After its header, the `.idx` has three arrays: each sequence's length, each
sequence's first byte, and each document's first sequence, with the number of sequences at the end.
A multimodal one has a fourth, with each sequence's mode.
"""

import io
import itertools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from snapshot._write.sources.formats.reader import PIECE_BYTES, Reader, Stamp, spread_evenly
from snapshot._write.sources.formats.signatures import MEGATRON_INDEX
from snapshot._write.sources.input_file import InputFile, read_up_to
from snapshot._write.sources.listing import ListedFile
from snapshot._write.sources.source import Items, Piece
from snapshot.errors import InputError

_HEADER = struct.Struct("<9sQBQQ")
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
_DOCUMENTS_AT_ONCE = 1 << 14
Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class _Index:
    file: InputFile
    dtype: np.dtype[Any]
    sequences: int
    marks: int  # the length of the array of documents
    has_modes: bool

    @property
    def documents(self) -> int:
        """Where the writer never ended a document, each sequence is one."""
        return self.marks - 1 if self.marks > 1 else self.sequences

    def offsets(self, documents: range, size: int) -> Array:
        """The first byte of each document, and the byte after the last. `size` is that of the tokens' file."""
        with self.file.open_stored(ahead=1) as stored:
            firsts = self._firsts(stored, documents)
            low, high = int(firsts[0]), int(firsts[-1])
            reaches_ends = (documents.start or not low) and (documents.stop < self.documents or high == self.sequences)
            if not reaches_ends or low < 0 or high > self.sequences or (firsts[1:] < firsts[:-1]).any():
                raise _damaged(self.file, "its documents do not cover its sequences in order")
            lengths = _array(stored, _HEADER.size, "<i4", low, high - low).astype(np.int64)
            count = min(high + 1, self.sequences) - low
            offsets = _array(stored, _HEADER.size + 4 * self.sequences, "<i8", low, count)
        offsets = np.append(offsets, size) if high == self.sequences else offsets
        # The format has no checksum, but the lengths and the offsets say the same thing twice.
        fits = (np.diff(offsets) == lengths * self.dtype.itemsize).all() and (lengths >= 0).all()
        if not fits or (offsets[0] and not low) or offsets[0] < 0 or offsets[-1] > size:
            raise _damaged(self.file, f"its sequences do not fill the {size:,} bytes of the .bin end to end")
        return np.take(offsets, firsts - low)

    def modes(self, documents: range) -> Iterator[dict[str, Array]]:
        """The further columns of each document, whose `offsets` have been checked."""
        with self.file.open_stored(ahead=1) as stored:
            firsts = self._firsts(stored, documents)
            low, count = int(firsts[0]), int(firsts[-1] - firsts[0])
            lengths = _array(stored, _HEADER.size, "<i4", low, count)
            modes = _array(stored, self.file.size - self.sequences, "i1", low, count)
        for a, b in itertools.pairwise((firsts - low).tolist()):
            yield {"sequence_lengths": lengths[a:b].copy(), "sequence_modes": modes[a:b].copy()}

    def _firsts(self, stored: io.BufferedReader, documents: range) -> Array:
        """The first sequence of each document, and the one after the last."""
        if self.marks > 1:
            return _array(stored, _HEADER.size + 12 * self.sequences, "<i8", documents.start, len(documents) + 1)
        return np.arange(documents.start, documents.stop + 1)


class MegatronReader(Reader):
    """Tokens may begin like a compressed file, so both files are read as they are stored."""

    usual_item_bytes = 4 << 10
    reads_other_files = True
    _indexes: Mapping[str, ListedFile] = {}

    def with_indexes(self, indexes: Mapping[str, Any]) -> Self:
        self._indexes = indexes
        return self

    def can_split(self, file: InputFile) -> bool:
        return file.root.seekable

    def counts(self, file: InputFile, start: int, stop: int) -> list[int]:
        return [len(spread_evenly(self._index(file).documents, file, start, stop))]

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        index = self._index(file)
        documents = spread_evenly(index.documents, file, start, stop)
        if not index.documents:
            index.offsets(documents, file.size)
        for at in range(0, len(documents), _DOCUMENTS_AT_ONCE):
            some = documents[at : at + _DOCUMENTS_AT_ONCE]
            offsets = index.offsets(some, file.size)
            modes = index.modes(some) if index.has_modes else None
            with file.open_stored(int(offsets[-1] - offsets[0])) as stored:
                stored.seek(int(offsets[0]))
                cuts = np.flatnonzero(np.diff(offsets[:-1] // PIECE_BYTES)) + 1
                for low, high in itertools.pairwise([0, *cuts.tolist(), len(offsets) - 1]):
                    ends = ((offsets[low : high + 1] - offsets[low]) // index.dtype.itemsize).tolist()
                    tokens = np.empty(ends[-1], index.dtype)
                    if stored.readinto(tokens.view(np.uint8).data) < tokens.nbytes:
                        raise _damaged(index.file, "the .bin ends early")
                    rows = [{"input_ids": tokens[a:b]} for a, b in itertools.pairwise(ends)]
                    yield Items([row | next(modes) for row in rows] if modes else rows)

    def stamp_of_others(self, file: InputFile, stamp: Stamp) -> str:
        return stamp(self._entry(file))

    def _entry(self, file: InputFile) -> ListedFile:
        if file.identity not in self._indexes:
            raise InputError(f"{file.shown} is not a .bin with an .idx of the same stem, as Megatron's datasets are.")
        if not file.root.seekable:
            raise InputError(f"The server of {file.shown} does not send parts of files. Download it and its .idx.")
        return self._indexes[file.identity]

    def _index(self, file: InputFile) -> _Index:
        return file.remember("index", lambda: _read_header(self._entry(file).file()))


def _read_header(file: InputFile) -> _Index:
    head = file.stored_head[: _HEADER.size]
    if len(head) < _HEADER.size or not head.startswith(MEGATRON_INDEX):
        raise _damaged(file, "it does not start with Megatron's header")
    _, version, code, sequences, marks = _HEADER.unpack(head)
    if version != 1 or code not in _DTYPES:
        raise _damaged(file, f"it has version {version} and the dtype code {code}")
    modes = file.size - (_HEADER.size + 12 * sequences + 8 * marks)
    if modes not in (0, sequences):
        raise _damaged(file, f"its size does not fit {sequences:,} sequences")
    return _Index(file, np.dtype(_DTYPES[code]), sequences, marks, bool(modes))


def _array(stored: io.BufferedReader, offset: int, dtype: str, first: int, count: int) -> Array:
    width = np.dtype(dtype).itemsize
    stored.seek(offset + first * width)
    return np.frombuffer(read_up_to(stored, count * width), dtype)


def _damaged(index: InputFile, reason: str) -> InputError:
    return InputError(
        f"Cannot read {index.shown} as megatron: {reason}. It or its .bin may be cut off or damaged, or they are not "
        "a pair. Copy or write both again."
    )
