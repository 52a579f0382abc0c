"""A row `{"path", "bytes"}` for each file, such as an image or a sound."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from snapshot._sources.formats import format_by_name
from snapshot._sources.formats.reader import Places, Reader
from snapshot._sources.formats.signatures import LFS_POINTER, why_not_read
from snapshot._sources.input_file import InputFile, printable
from snapshot._sources.input_options import InputOptions, spelled
from snapshot._sources.source import BadItem, Items, Piece
from snapshot.errors import InputError

_LARGEST_FILE = (2 << 30) - (1 << 20)  # Arrow's limit for a value


class WholeFileReader(Reader):
    one_item_per_file = True

    def __init__(self, options: InputOptions, files: Iterable[InputFile] = ()) -> None:
        super().__init__(options)
        folders = {file.path[: file.path.rfind("/") + 1]: file.root.path for file in files}
        # Paths start at the folder that all the patterns share, so that a glob and a shell's expansion of it agree.
        self._top = _shared_folder(set(folders.values()))
        self._labels: dict[str, int] = {}
        if options.labels:
            if self._top in folders:
                raise InputError(
                    f"{spelled('labels', 'folder')} needs each file in a folder named after its class, but there are "
                    f"files directly in {printable(self._top)}. Give the folder above the classes, or the glob '*/*'."
                )
            self._labels = {name: label for label, name in enumerate(sorted(set(map(_class_of, folders))))}

    def can_split(self, file: InputFile) -> bool:
        return False

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        if file.size > _LARGEST_FILE:
            yield BadItem(InputError(f"{file.shown} is too large for one row: the limit is 2 GiB."))
            return
        with file.open_stored(file.size) as stored:
            row: dict[str, Any] = {"path": printable(file.path.removeprefix(self._top)), "bytes": stored.read()}
        if row["bytes"].startswith(LFS_POINTER) and format_by_name(file.name) == "bytes":
            yield BadItem(InputError(f"Cannot read {file.shown}. {why_not_read(LFS_POINTER)}"))
            return
        if self._labels:
            row["label"] = self._labels[_class_of(file.path)]
        yield Items([row])

    def places(self, file: InputFile, start: int, stop: int) -> Iterator[Places]:
        yield Places(None, [1], file.shown)

    def metadata(self) -> dict[str, Any]:
        return {"classes": list(self._labels)} if self._labels else {}


def _shared_folder(folders: set[str]) -> str:
    steps = zip(*(folder.split("/")[:-1] for folder in folders), strict=False)
    return "".join(f"{names[0]}/" for names in itertools.takewhile(lambda names: len(set(names)) == 1, steps))


def _class_of(path: str) -> str:
    return printable(path.rsplit("/", 2)[-2])
