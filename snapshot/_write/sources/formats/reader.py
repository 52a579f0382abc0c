"""What a file format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.listing import ListedFile
from snapshot._write.sources.source import BadItem, Items, Piece

PIECE_BYTES = 2 << 20
_MOST_VALUES_IN_A_PIECE = 4096
Stamp = Callable[[ListedFile], str]


class Places(NamedTuple):
    """Consecutive items, as the numbers of their rows or lines. Without a `noun`, the file is the item."""

    noun: str | None
    numbers: Sequence[int]
    file: str

    def words(self, index: int) -> str:
        return f"{self.noun} {self.numbers[index]} of {self.file}" if self.noun else f"the file {self.file}"


class Reader(ABC):
    """Reads the files of one format. Each item belongs to one byte of its file, so any range of bytes can be read."""

    lenient = False  # see `Source`
    one_item_per_file = False
    reads_other_files = False  # a file's items depend on an index or on metadata too
    usual_item_bytes = 1 << 10  # sizes the cells of the grid of map batches

    def __init__(self, options: InputOptions, files: Iterable[InputFile] = ()) -> None:
        """Runs once, in the caller. A format that has to see all its `files` before it reads one does so here."""
        self.options = options

    def with_indexes(self, indexes: Mapping[str, Any]) -> "Reader":
        """Takes what was found out about each file, by its identity, from an index beside it."""
        return self

    def stamp_of_others(self, file: InputFile, stamp: Stamp) -> str:
        """Changes with what `file`'s items take from other files, so that a resume notices."""
        return ""

    @abstractmethod
    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        """The items of the bytes [start, stop). Unless `can_split`, that is the whole file."""

    def can_split(self, file: InputFile) -> bool:
        """If not, all the file's items belong to its first byte."""
        return file.is_seekable

    def own_range(self, file: InputFile, start: int, stop: int) -> tuple[int, int] | None:
        """What to `read` for the items of any range, or None if it has none."""
        if self.can_split(file):
            return start, stop
        return None if start else (0, file.units)

    def boundary(self, file: InputFile, offset: int) -> int:
        """The first byte at or after `offset` that is worth starting at, in a file that can be split."""
        return offset

    def counts(self, file: InputFile, start: int, stop: int) -> Iterable[int]:
        """Numbers that add up to how many items `read` gives."""
        return map(count_items, self.read(file, start, stop))

    def places(self, file: InputFile, start: int, stop: int) -> Iterator[Places]:
        """Where the items of a range are, for messages."""
        before = sum(self.counts(file, 0, start)) if start else 0
        for count in self.counts(file, start, stop):
            yield Places("row", range(before + 1, before + count + 1), file.shown)
            before += count

    def for_map(self) -> "Reader":
        """See `Source`."""
        return self

    def interpretation(self) -> dict[str, Any]:
        """See `Source`."""
        return self.metadata()

    def metadata(self) -> dict[str, Any]:
        return {}

    def empty_schema(self, file: InputFile) -> pa.Schema | None:
        return None


def spread_evenly(count: int, file: InputFile, start: int, stop: int) -> range:
    """Which of a file's `count` items belong to the bytes [start, stop), if each has an equal share."""
    return range(-(-start * count // file.units), -(-stop * count // file.units))


def count_items(piece: Piece) -> int:
    if isinstance(piece, pa.RecordBatch):
        return len(piece)
    return sum(1 for _ in piece.values) if isinstance(piece, Items) else int(isinstance(piece, BadItem))


def in_pieces(items: Iterable[tuple[Any, int]]) -> Iterator[Piece]:
    """Group values, each given with its size. A `BadItem` or an error comes after the values before it."""
    values: list[Any] = []
    held = 0
    try:
        for value, size in items:
            if not isinstance(value, BadItem):
                values.append(value)
                held += size
            if values and (isinstance(value, BadItem) or held >= PIECE_BYTES or len(values) >= _MOST_VALUES_IN_A_PIECE):
                yield Items(values)
                values, held = [], 0
            if isinstance(value, BadItem):
                yield value
    except Exception:
        if values:
            yield Items(values)
        raise
    if values:
        yield Items(values)
