"""A row `{"path", "bytes"}` for each file, such as an image or a sound."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.formats.reader import Places, Reader, Stamp
from snapshot._write.sources.formats.signatures import LFS_POINTER, why_not_read
from snapshot._write.sources.input_file import InputFile, printable
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.source import BadItem, Items, Piece
from snapshot.errors import InputError

_LARGEST_FILE = (2 << 30) - (1 << 20)  # Arrow's limit for a value


class Labeller(Protocol):
    @property
    def numbers(self) -> Mapping[str, int]: ...

    def label(self, path: str) -> int: ...


class Describer(Protocol):
    """More columns for each file."""

    def rows(self, file: InputFile) -> list[dict[str, Any]]: ...

    def stamp(self, file: InputFile) -> str: ...


def content_of(file: InputFile) -> bytes:
    if file.size > _LARGEST_FILE:
        raise InputError(f"{file.shown} is too large for one row: the limit is 2 GiB.")
    with file.open_stored(file.size) as stored:
        content = stored.read()
    if content.startswith(LFS_POINTER) and format_by_name(file.name) == "bytes":
        raise InputError(f"Cannot read {file.shown}. {why_not_read(LFS_POINTER)}")
    return content


class WholeFileReader(Reader):
    one_item_per_file = True

    def __init__(
        self,
        options: InputOptions,
        files: Iterable[InputFile] = (),
        top: str = "",
        labels: Labeller | None = None,
        described: Describer | None = None,
    ) -> None:
        """Each row's path starts below `top`."""
        super().__init__(options)
        self._top, self._labels, self._described = top, labels, described
        self.lenient = self.reads_other_files = described is not None

    def can_split(self, file: InputFile) -> bool:
        return False

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        try:
            row = self.own_row(file)
        except InputError as error:
            yield BadItem(error)
            return
        if self._labels:
            row["label"] = self._labels.label(file.path)
        yield Items([row | more for more in self._described.rows(file)] if self._described else [row])

    def own_row(self, file: InputFile) -> dict[str, Any]:
        return {"path": self.path_of(file), "bytes": content_of(file)}

    def path_of(self, file: InputFile) -> str:
        return printable(file.path.removeprefix(self._top))

    def places(self, file: InputFile, start: int, stop: int) -> Iterator[Places]:
        yield Places(None, range(sum(self.counts(file, start, stop)) if self._described else 1), file.shown)

    def stamp_of_others(self, file: InputFile, stamp: Stamp) -> str:
        return self._described.stamp(file) if self._described else ""

    def metadata(self) -> dict[str, Any]:
        return {"classes": list(self._labels.numbers)} if self._labels else {}
