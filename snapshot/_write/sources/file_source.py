"""Files as a source: its units are their bytes, laid end to end."""

import contextlib
import copy
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from snapshot._storage.urls import without_credentials
from snapshot._table.records import InputPart
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.sources.formats.reader import Places, Reader
from snapshot._write.sources.input_file import InputFile, Root, naming_read_faults, printable
from snapshot._write.sources.item_size import item_bytes
from snapshot._write.sources.listing import ListedFile
from snapshot._write.sources.path_columns import PathColumns
from snapshot._write.sources.source import At, Piece, Source
from snapshot._write.sources.spans import Spans, with_unique_names
from snapshot.errors import SnapshotError

T = TypeVar("T")
_MOST_BYTES_HASHED, _MOST_FILES_HASHED = 256 << 20, 10_000
_SMALLEST_CELL = 1 << 20
# Those of S3, CloudFront, GCS and Azure.
_SIGNATURE = re.compile(r"(X-(Amz|Goog)-)?Signature|sig")
_OF_A_SIGNATURE = re.compile(
    r"X-(Amz|Goog)-.*|Signature|Expires|Policy|Key-Pair-Id|AWSAccessKeyId|GoogleAccessId|sig|s[eptv]|spr|sk(oid|tid|[tesv])"
)
_TINY_FILE = 16 << 10
_FILES_REMEMBERED = 8
_NO_VERSION = xxhash.xxh3_64_intdigest(b"")


class FileSource(Source):
    """Held in arrays rather than an object for each file, so that a million files travel quickly to the workers."""

    first_split = 1 << 10

    def __init__(
        self,
        entries: Sequence[ListedFile],
        readers: Sequence[Reader],
        settings: dict[str, Any],
        columns: PathColumns | None = None,
    ) -> None:
        """`readers` has the reader of each entry."""
        names = [os.fsencode(entry.name) for entry in entries]
        self._names, self._name_spans = b"".join(names), Spans(list(map(len, names)))
        self._roots, self._root_of = _distinct([entry.root for entry in entries])
        self.readers, self._reader_of = _distinct(readers)
        self._sizes = np.array([entry.size for entry in entries], np.int64)
        self._versions = np.array([entry.version for entry in entries], np.uint64)
        self._spans = Spans(np.maximum(self._sizes, 1))
        self._settings = settings
        self._columns = columns if columns and columns.may_apply(self._names) else None
        self._recent: dict[int, InputFile] = {}
        self._searches: dict[int, _Search] = {}
        self.units = self._spans.total
        self.lenient = any(reader.lenient for reader in self.readers)
        self.movable = not any(root.remote and root.remote.in_process for root in self._roots)
        self.has_only_sizes = self.movable and bool((self._versions == np.uint64(_NO_VERSION)).any())
        self.is_told_by_listing = not self.has_only_sizes and not any(r.reads_other_files for r in self.readers)
        has_paths = any(reader.one_item_per_file for reader in self.readers)
        self._folders = columns.folders(self._roots, has_paths) if columns else []

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_recent": {}, "_searches": {}}

    def _name(self, index: int) -> str:
        return os.fsdecode(self._names[self._name_spans.start(index) : self._name_spans.start(index + 1)])

    def _file(self, index: int) -> InputFile:
        if (file := self._recent.get(index)) is None:
            if len(self._recent) >= _FILES_REMEMBERED:
                self._recent = {}
            root = self._roots[self._root_of[index]]
            file = InputFile(root, self._name(index), int(self._sizes[index]), int(self._versions[index]))
            self._recent[index] = file
        return file

    def _reader(self, index: int) -> Reader:
        return self.readers[int(self._reader_of[index])]

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for index, low, high in self._spans.overlaps(start, stop):
            file, reader = self._file(index), self._reader(index)
            if not low:
                yield At(self._spans.start(index))
            with naming_read_faults(file):
                if span := (low, high) if not low and high == file.units else reader.own_range(file, low, high):
                    pieces = reader.read(file, *span)
                    if self._columns:
                        pieces = self._columns.added_to(pieces, file, reader.one_item_per_file)
                    yield from pieces

    def boundary(self, unit: int) -> int:
        if unit >= self.units:
            return self.units
        index, offset = self._spans.find(unit)
        return unit - offset + self._boundary_in(index, offset)

    def _boundary_in(self, index: int, offset: int) -> int:
        if not offset:
            return 0
        file, reader = self._file(index), self._reader(index)
        return reader.boundary(file, offset) if offset < file.units and reader.can_split(file) else file.units

    def batch_boundary(self, unit: int, batch_size: int) -> int:
        """The grid has every `batch_size`th file, and the start and the cells of each file that holds many items."""
        if unit >= self.units:
            return self.units
        index, offset = self._spans.find(unit)
        if offset and self._holds_many(index):
            cell = max(_SMALLEST_CELL, batch_size * self._reader(index).usual_item_bytes)
            for cell_start in (offset // cell * cell, (offset // cell + 1) * cell):
                if offset <= (found := self._boundary_in(index, cell_start)) < self._sizes[index]:
                    return unit - offset + found
        index += bool(offset)
        while index < len(self._sizes) and index % batch_size and not self._holds_many(index):
            index += 1
        return self._spans.start(index)

    def _holds_many(self, index: int) -> bool:
        return not self._reader(index).one_item_per_file and bool(self._sizes[index] > _TINY_FILE)

    def locate(self, start: int, item: int) -> str:
        """A save that skips many items asks for one after the other, so the search goes on from the last."""
        search = self._searches.pop(start, None)  # taken out, so that no other thread has it
        if search is None or item < search.passed:
            search = _Search(self._places(start))
        words = search.find(item)
        self._searches = {start: search}
        return words

    def _places(self, start: int) -> Iterator[Places]:
        """An input that cannot be read any further ends with itself, as the place of whatever item comes next."""
        shown = "the input"
        with contextlib.suppress(SnapshotError):
            for index, low, high in self._spans.overlaps(start, self.units):
                file, reader = self._file(index), self._reader(index)
                shown = file.shown
                if span := reader.own_range(file, low, high):
                    yield from reader.places(file, *span)
        yield Places(None, range(sys.maxsize), shown)

    def for_map(self) -> "FileSource":
        source = copy.copy(self)
        source.readers = [reader.for_map() for reader in self.readers]
        return source

    def parts(self) -> list[InputPart]:
        count, sizes = len(self._sizes), self._sizes.tolist()
        at_hand = all(root.remote is None or root.remote.in_process for root in self._roots)
        if by_content := at_hand and self.units <= _MOST_BYTES_HASHED and count <= _MOST_FILES_HASHED:
            stamps = [_content_hash(self._file(index)) for index in range(count)]
        else:
            stamps = [f"{size}@{version:x}" for size, version in zip(sizes, self._versions.tolist(), strict=True)]
        if any(addresses := list(map(_address_stamp, self._roots))):
            stamps = [own + addresses[root] for own, root in zip(stamps, self._root_of.tolist(), strict=True)]
        if any(reader.reads_other_files for reader in self.readers):

            def stamp(entry: ListedFile) -> str:
                return _content_hash(entry.file()) if by_content else f"{entry.size}@{entry.version:x}"

            stamps = [own + self._reader(at).stamp_of_others(self._file(at), stamp) for at, own in enumerate(stamps)]
        names = (printable(self._name(index)) for index in range(count))
        return with_unique_names(map(InputPart, names, (max(1, size) for size in sizes), stamps))

    def parts_like(self, parts: list[InputPart], earlier: list[InputPart]) -> list[InputPart]:
        """More files may have taken it past the size that is stamped by content."""
        hashed = {(part.name, part.units) for part in earlier if "@" not in part.stamp}
        if not hashed or "@" not in parts[0].stamp or any(reader.reads_other_files for reader in self.readers):
            return parts
        return [
            replace(part, stamp=_content_hash(self._file(index))) if (part.name, part.units) in hashed else part
            for index, part in enumerate(parts)
        ]

    def interpretation(self) -> dict[str, Any]:
        found = {key: value for reader in self.readers for key, value in reader.interpretation().items()}
        return found | ({"folders": self._folders} if self._folders else {})

    def units_per_item(self, start: int, stop: int) -> float:
        index, low, high = next(self._spans.overlaps(start, stop), (0, 0, 0))
        shared = self._file(index)
        file = InputFile(shared.root, shared.name, shared.size, shared.version)  # the reading thread keeps its own
        return item_bytes(self._reader(index), file, low, high) if high else 0

    def settings(self) -> dict[str, Any]:
        return self._settings

    def metadata(self) -> dict[str, Any]:
        return {key: value for reader in self.readers for key, value in reader.metadata().items()}

    def empty_schema(self) -> pa.Schema | None:
        return self._reader(0).empty_schema(self._file(0)) if self.units else None


class _Search:
    def __init__(self, places: Iterator[Places]) -> None:
        self._places, self._current = places, next(places)
        self.passed = 0

    def find(self, item: int) -> str:
        while item >= self.passed + len(self._current.numbers):
            self.passed += len(self._current.numbers)
            self._current = next(self._places)
        return self._current.words(item - self.passed)


def _distinct(values: Sequence[T]) -> tuple[list[T], np.ndarray[Any, Any]]:
    """The distinct values, and which of them each value is."""
    places: dict[T, int] = {}
    indices = np.array([places.setdefault(value, len(places)) for value in values], np.int64)
    return list(places), indices.astype(np.min_scalar_type(len(places)))


def _address_stamp(root: Root) -> str:
    """A web server's ETag or date holds for one address only. A link that is signed again is the same address."""
    if root.remote is None or not root.remote.is_http:
        return ""
    query = parse_qsl(root.query.lstrip("?"), keep_blank_values=True)
    if any(_SIGNATURE.fullmatch(name) for name, _ in query):
        query = [(name, value) for name, value in query if not _OF_A_SIGNATURE.fullmatch(name)]
    return "@" + digest([without_credentials(root.path), query])


def _content_hash(file: InputFile) -> str:
    state = xxhash.xxh3_64()
    with naming_read_faults(file), file.open_stored() as stored:
        while data := stored.read(min(file.size + 1, 1 << 20)):  # it sets that much aside, however little is left
            state.update(data)
    return state.hexdigest()
