"""What Parquet and Arrow files share: groups of rows, which are spread over the file's bytes."""

import contextlib
import io
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from snapshot._format.classes import CLASSES, Classes, Renumbering, as_metadata, hub_classes, merged
from snapshot._format.foreign import Importer
from snapshot._write.sources.formats.reader import PIECE_BYTES, Reader
from snapshot._write.sources.formats.signatures import unreadable
from snapshot._write.sources.input_file import InputFile, naming_read_faults
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.spans import Spans
from snapshot.errors import InputError, SnapshotError

_LARGEST_SHARED_GROUP = 4 << 20
_FILES_TRIED, _FILES_AT_ONCE = 4, 16


class ColumnarReader(Reader):
    """The labels of a Hugging Face `ClassLabel` are matched by name across the files."""

    magic: tuple[bytes, ...]

    def __init__(self, options: InputOptions, files: Iterable[InputFile] = ()) -> None:
        """Most inputs have no classes, and are spared a look at every file."""
        super().__init__(options)
        files = iter(files)
        self.classes = merged(map(self._classes_of, itertools.islice(files, _FILES_TRIED)))
        if self.classes:
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                self.classes = merged(itertools.chain([self.classes], pool.map(self._classes_of, files)))

    def _classes_of(self, file: InputFile) -> Classes:
        try:
            return hub_classes(self.stored_schema(file)) if file.head.startswith(self.magic) else {}
        except (InputError, OSError):  # reading it will say what is wrong, and where
            return {}
        finally:
            file.forget()

    @abstractmethod
    def stored_schema(self, file: InputFile) -> pa.Schema: ...

    def importer(self, file: InputFile, schema: pa.Schema) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
        own, imported = hub_classes(schema), Importer(schema)
        if merged([self.classes, own]) != self.classes:
            raise InputError(
                f"{file.shown} has names for a ClassLabel that were not known when the save began. Give that file "
                "first, and as a file of its own, not through a pipe or joined to another."
            )
        renumbering = Renumbering(own, self.classes)
        return (lambda batch: renumbering.batch(imported(batch))) if renumbering else imported

    def metadata(self) -> dict[str, Any]:
        return as_metadata(self.classes)

    def interpretation(self) -> dict[str, Any]:
        return {CLASSES: self.metadata()[CLASSES]} if self.classes else {}

    def empty_schema(self, file: InputFile) -> pa.Schema:
        return Importer(self.stored_schema(file)).schema


class Groups:
    """Each group has a share of the file's bytes, by its weight.

    A large group's rows all belong to its first byte. A small one is cheap to decode again, so its rows are spread over
    its bytes, and a small file with a slow map keeps every worker busy.
    """

    def __init__(self, file: InputFile, weights: list[int]) -> None:
        total, passed, lengths = sum(max(1, weight) for weight in weights), 0, []
        for weight in weights:
            first, passed = passed, passed + max(1, weight)
            lengths.append(_scaled(passed, file.units, total) - _scaled(first, file.units, total))
        self._spans = Spans(lengths)
        self._whole = file.units
        self._count = len(weights)

    def boundary(self, offset: int) -> int:
        if offset >= self._spans.total:
            return self._whole
        index, into = self._spans.find(offset)
        return offset if not into or self._is_shared(index) else self._spans.start(index + 1)

    def _is_shared(self, index: int) -> bool:
        return self._spans.length(index) <= _LARGEST_SHARED_GROUP

    def shares(self, start: int, stop: int) -> Iterator["GroupShare"]:
        if not start and stop >= self._whole:  # a compressed file may have more groups than bytes
            yield from (GroupShare(index) for index in range(self._count))
            return
        for index, low, high in self._spans.overlaps(start, stop):
            if self._is_shared(index):
                yield GroupShare(index, low, high, self._spans.length(index))
            elif not low:
                yield GroupShare(index)


class GroupShare:
    """The part of a group's rows that [low, high) is of `whole`."""

    def __init__(self, group: int, low: int = 0, high: int = 1, whole: int = 1) -> None:
        self.group, self._low, self._high, self._whole = group, low, high, whole

    def rows(self, count: int) -> range:
        return range(_scaled(self._low, count, self._whole), _scaled(self._high, count, self._whole))


def _scaled(value: int, numerator: int, denominator: int) -> int:
    return -(-value * numerator // denominator)


def small_batches(batches: Iterable[pa.RecordBatch], rows: range) -> Iterator[pa.RecordBatch]:
    """The given rows of consecutive batches, a few megabytes at a time."""
    first = 0
    for batch in batches:
        low, high = max(0, rows.start - first), min(batch.num_rows, rows.stop - first)
        step = max(1, 2 * PIECE_BYTES * batch.num_rows // max(1, batch.get_total_buffer_size()))
        yield from (batch.slice(at, min(step, high - at)) for at in range(low, high, step))
        first += batch.num_rows
        if first >= rows.stop:
            return


@contextlib.contextmanager
def random_access(file: InputFile) -> Iterator[Any]:
    if file.is_seekable and not file.is_local:
        with file.open_stored(ahead=1) as stored:  # Arrow asks for just what it needs
            yield stored
    else:
        with file.on_disk() as path, pa.OSFile(_as_bytes(path)) as opened:
            yield opened


def _as_bytes(path: str) -> str | bytes:
    return path if path.isascii() else path.encode(errors="surrogateescape")


@contextlib.contextmanager
def naming_damage(file: InputFile, format: str) -> Iterator[None]:
    try:
        with naming_read_faults(file):
            yield
    except SnapshotError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise unreadable(file, format, error) from None


def footer_start(source: Any, magic: bytes) -> int:
    """Both formats end with the footer, its length and their magic bytes."""
    end: int = source.seek(-len(magic) - 4, io.SEEK_END)
    return end - int.from_bytes(source.read(4), "little")


def check_not_joined(file: InputFile, source: Any, magic: bytes, data_end: int) -> None:
    """In files joined by `cat`, the last one's footer may fit the first one's data, and the rest would be lost."""
    stop = footer_start(source, magic)
    for offset in range(data_end, stop, PIECE_BYTES):
        source.seek(offset)
        if magic * 2 in source.read(min(PIECE_BYTES + 2 * len(magic), stop - offset)):
            raise InputError(f"{file.shown} is several files joined end to end. Give the files themselves as inputs.")
