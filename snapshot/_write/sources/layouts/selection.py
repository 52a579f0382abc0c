"""The files that one pattern stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.listing import ListedFile, Lister, Match
from snapshot.errors import InputError

T = TypeVar("T")


@dataclass
class FileSelection:
    """It starts as all that the pattern matches. Each layout that is recognised then narrows or orders it."""

    lister: Lister
    matches: list[Match]
    is_one_file: bool = False  # named as it is, not found in a folder or by a wildcard
    is_ordered: bool = False  # by an index, not by names
    splits: dict[str, list[Match]] | None = None  # where a file declares them
    formats: dict[str, str] = field(default_factory=dict)  # by name, where the layout tells
    indexes: dict[ListedFile, Any] = field(default_factory=dict)  # what a file's reader needs from its index
    metadata_files: list[ListedFile] = field(default_factory=list)

    def entries(self) -> Iterator[ListedFile]:
        return (match for match in self.matches if isinstance(match, ListedFile))

    def named(self, *names: str) -> list[ListedFile]:
        """The files of these names, in any folder."""
        endings = tuple(f"/{name}" for name in names)
        found = [match for match in self.matches if match.name.endswith(names)]
        return [match for match in found if isinstance(match, ListedFile) and f"/{match.name}".endswith(endings)]

    def remove(self, entries: list[ListedFile]) -> None:
        if names := {entry.name for entry in entries}:
            self.matches = [match for match in self.matches if match.name not in names]

    def is_media(self) -> bool:
        return bool(self.matches) and format_by_name(self.matches[0].name) == "bytes"


def shown(match: Match) -> str:
    return match.file().shown if isinstance(match, ListedFile) else match.root.shown + match.name


def files_like(count: int, example: str) -> str:
    return f"1 file, {example}" if count == 1 else f"{count:,} files, such as {example}"


def read_index(entry: ListedFile, shape: type[T], what: str) -> T:
    file = entry.file()
    with file.open() as content:
        try:
            return msgspec.json.decode(content.read().decode("utf-8-sig"), type=shape)
        except (ValueError, msgspec.MsgspecError, RecursionError) as error:
            raise InputError(f"Cannot read {file.shown} as {what}: {error}. Copy or write it again.") from None


def refuse_missing(index: ListedFile, name: str) -> InputError:
    return InputError(
        f"{shown(index)} lists {name}, which is missing. Copy the whole folder, or pick the data files that are there "
        "with a glob."
    )
