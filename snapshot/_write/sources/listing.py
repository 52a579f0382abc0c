"""What a pattern matches."""

import glob
import itertools
import os
import platform
import re
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import xxhash

from snapshot._write.sources.input_file import InputFile, Root, local_version
from snapshot.errors import InputError, InvalidArgumentError

SNAPSHOT_MARKER, TENSORFLOW_MARKER = "snapshot.json", "snapshot.metadata"
MARKERS = (SNAPSHOT_MARKER, TENSORFLOW_MARKER)
# By a name in its folder: what the table is, and the package that reads it.
TABLE_MARKERS = {
    "_delta_log": ("a Delta Lake table", "deltalake"),
    ".hoodie": ("a Hudi table", "hudi"),
    ".hoodie_partition_metadata": ("part of a Hudi table", "hudi"),
}
_ICEBERG = "part of an Iceberg table", "pyiceberg"  # its marker, in a folder beside the data, has no fixed name
# What Windows and macOS leave in folders of pictures, and hide there.
_LITTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"})
# Folders in which Spark and others keep files that look like data.
_WORK_FOLDERS = frozenset({"_temporary", "_logs", "_spark_metadata", "_delta_log", "__MACOSX", "__pycache__"})
_FINE_TICK, _COARSE_TICK = 0.01, 2.0  # seconds between the dates that a disk can give
_FIXED_START = re.compile(r"(?:[^*?\[/]*/)*")


class ListedFile(NamedTuple):
    """A file. `version` is a 64-bit number that changes when the file is written."""

    root: Root
    name: str
    size: int
    version: int
    touched: int = 0  # on a local disk: the last change of any kind, which no program can set back

    def file(self) -> InputFile:
        return InputFile(self.root, self.name, self.size, self.version)


@dataclass(frozen=True)
class SnapshotFolder:
    """A snapshot of ours or of TensorFlow's, as `marker` tells. `name` ends with a slash unless it is empty."""

    lister: "Lister"
    root: Root
    name: str
    marker: str


Match = ListedFile | SnapshotFolder


class Lister(ABC):
    """Lists one pattern. Nothing in the destination is ever matched."""

    def __init__(self, shown: str) -> None:
        self.shown = shown
        self.left_out: dict[str, ListedFile] = {}  # the files that only a leading "_" kept from matching

    @abstractmethod
    def find(self) -> Iterator[Match]:
        """The matches in any order."""

    @abstractmethod
    def walk(self, root: Root, folder: str) -> Iterator[Match]:
        """What is in a folder, at any depth. Snapshots below it are not entered."""

    @abstractmethod
    def address(self, root: Root, name: str) -> str:
        """The path or URL that opens a match."""

    @abstractmethod
    def entry(self, root: Root, name: str) -> ListedFile | None:
        """A file that goes with a match, such as its index, whether or not the pattern matches it."""

    @abstractmethod
    def children(self, folder: str) -> dict[str, bool] | None:
        """What is in the path `folder`, and whether each is a folder. None where nothing can be listed."""

    @abstractmethod
    def holds_files(self, folder: str) -> bool:
        """At any depth below this path."""

    @abstractmethod
    def meets_destination(self, folder: str) -> bool:
        """Whether either lies in the other."""

    def folders(self, parent: str) -> list[str]:
        """The names of those in the path `parent` that its listing would enter."""
        names = (name for name, is_folder in (self.children(parent) or {}).items() if is_folder)
        return [name for name in names if not is_left_out(name) and not self.meets_destination(f"{parent}{name}/")]

    def matches(self) -> list[Match]:
        found = {match.name: match for match in self.find()}  # `**` meets a file again through each of its folders
        self.left_out = {name: entry for name, entry in self.left_out.items() if name not in found}
        snapshots = tuple(name for name, match in found.items() if isinstance(match, SnapshotFolder))
        return [found[name] for name in sorted(found) if name in snapshots or not name.startswith(snapshots)]

    def refuse_no_match(self) -> InputError:
        return InputError(
            f"No input file matches {self.shown}. Check the path; in a folder, names that start with "
            "'.' are left out, as are most that start with '_', and the destination."
        )

    def refuse_destination(self) -> InvalidArgumentError:
        return InvalidArgumentError(f"The input {self.shown} is the destination, or is in it. Save to another path.")


def listing_stamp(listings: Iterable[list[Match]]) -> str | None:
    """Changes whenever any of the files does. None where that cannot be promised."""
    state, newest = xxhash.xxh3_64(), 0
    for matches in listings:
        entries = [match for match in matches if isinstance(match, ListedFile)]
        root = matches[0].root
        if len(entries) < len(matches) or (root.remote and root.remote.in_process):
            return None
        names = "\0".join(
            [root.shown if root.remote else "", root.path + root.query, *(entry.name for entry in entries)]
        )
        state.update(msgspec.msgpack.encode([os.fsencode(names), [entry[2:] for entry in entries]]))
        newest = max(newest, max(entry.touched for entry in entries))
    # A file could be written again within the same tick of its disk's clock, so wait until that is over.
    tick = _FINE_TICK if newest % 10**9 else _COARSE_TICK
    age = time.time() - newest / 1e9
    if 0 <= age < tick:
        if tick == _COARSE_TICK:
            return None
        time.sleep(tick - age)
    return state.hexdigest()


def is_left_out(name: str) -> bool:
    """Whether a folder's listing passes over a file or folder of this name."""
    return name.startswith((".", "_")) or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def is_only_underscored(steps: Iterable[str]) -> bool:
    """Whether nothing but a leading "_" keeps a path out of a folder's listing."""
    return not any(step in _WORK_FOLDERS or is_left_out(step.lstrip("_")) for step in steps)


def is_in_work_folder(name: str, pattern: str) -> bool:
    """A wildcard does not lead into one, but its name does."""
    return "_" in name and not _WORK_FOLDERS.intersection(name.split("/")) <= set(pattern.split("/"))


def refuse_table(marker: str, shown: str) -> InputError:
    table, package = TABLE_MARKERS.get(marker, _ICEBERG)
    return InputError(
        f"{shown} is {table}, whose files also hold deleted and replaced rows. Read it with the {package} package "
        "and save that."
    )


def folder_of(path: str) -> str:
    """With its last slash, or empty."""
    return path[: path.rfind("/") + 1]


def shared_folder(folders: Iterable[str]) -> str:
    steps = zip(*(folder.split("/")[:-1] for folder in folders), strict=False)
    return "".join(f"{names[0]}/" for names in itertools.takewhile(lambda names: len(set(names)) == 1, steps))


def fixed_start(pattern: str) -> str:
    """The folders before the first wildcard."""
    match = _FIXED_START.match(pattern)
    assert match
    return match[0]


class LocalLister(Lister):
    def __init__(self, pattern: str, destination: str | None, real_folder: Callable[[str], str]) -> None:
        """`real_folder` is `realpath` with a cache, which the thousands of patterns that a shell gives can share."""
        super().__init__(pattern)
        self._pattern, self._real_folder = os.path.expanduser(pattern), real_folder
        self._destination = destination and os.path.join(real_folder(destination), "")

    def find(self) -> Iterator[Match]:
        pattern = self._pattern
        try:
            if os.path.lexists(pattern):
                folder, name = (pattern, "") if os.path.isdir(pattern) else os.path.split(pattern)
                is_link = os.path.islink(pattern)
                real = os.path.realpath(pattern) if is_link else os.path.join(self._real_folder(folder), name)
                if self._in_destination(real):
                    raise self.refuse_destination()
                yield from self._match(_local_root(folder), name)
                return
            start = fixed_start(pattern)
            root = _local_root(start)
            for name in glob.iglob(pattern[len(start) :], root_dir=root.path, recursive=True):
                if is_in_work_folder(name, pattern):
                    continue
                folder, _, base = (root.path + name.rstrip("/")).rpartition("/")
                if not self._in_destination(f"{self._real_folder(folder or '/').rstrip('/')}/{base}"):
                    yield from self._match(root, name)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def _in_destination(self, real_path: str) -> bool:
        return self._destination is not None and f"{real_path}/".startswith(self._destination)

    def _match(self, root: Root, name: str) -> Iterator[Match]:
        found = os.stat(root.path + name)  # a broken link must not pass in silence
        if stat.S_ISDIR(found.st_mode):
            yield from self._folder(root, os.path.join(name, ""), ())
        elif stat.S_ISREG(found.st_mode):
            yield _local_entry(root, name, found)

    def _folder(self, root: Root, folder: str, above: tuple[str, ...]) -> Iterator[Match]:
        real = os.path.realpath(root.path + folder)
        if real in above or self._in_destination(real):  # a link may lead back up
            return
        if marker := next((name for name in MARKERS if os.path.isfile(os.path.join(real, name))), None):
            yield SnapshotFolder(self, root, folder, marker)
        else:
            yield from self.walk(root, folder, (*above, real))

    def walk(self, root: Root, folder: str, above: tuple[str, ...] = ()) -> Iterator[Match]:
        with os.scandir(root.path + folder) as children:
            for child in children:
                if child.name in TABLE_MARKERS:
                    raise refuse_table(child.name, root.shown + folder)
                if is_left_out(child.name):
                    self._pass_over(root, folder, child)
                elif child.is_dir():
                    yield from self._folder(root, f"{folder}{child.name}/", above)
                elif child.is_file() or not os.path.exists(child):
                    yield _local_entry(root, folder + child.name, child.stat())

    def _pass_over(self, root: Root, folder: str, child: os.DirEntry[str]) -> None:
        if not child.name.startswith("_") or child.name in _WORK_FOLDERS:
            return
        if self._in_destination(os.path.realpath(child) if child.is_dir() else ""):
            return
        below = (os.path.join(top, name) for top, _, names in os.walk(child.path) for name in names)
        for path in below if child.is_dir() else [child.path]:
            name = path.removeprefix(root.path)
            if is_only_underscored(name.removeprefix(folder).split("/")) and (entry := self.entry(root, name)):
                self.left_out[name] = entry

    def address(self, root: Root, name: str) -> str:
        return root.path + name

    def entry(self, root: Root, name: str) -> ListedFile | None:
        path = root.path + name
        return _local_entry(root, name, os.stat(path)) if os.path.isfile(path) else None

    def children(self, folder: str) -> dict[str, bool]:
        _, folders, files = next(os.walk(folder), ("", [], []))
        return dict.fromkeys(files, False) | dict.fromkeys(folders, True)

    def holds_files(self, folder: str) -> bool:
        return any(not is_left_out(name.lstrip("_")) for _, _, names in os.walk(folder) for name in names)

    def meets_destination(self, folder: str) -> bool:
        real = os.path.realpath(folder)
        return self._in_destination(real) or (self._destination or "").startswith(f"{real}/")


def _local_root(folder: str) -> Root:
    # Not `abspath`, which takes "link/.." for the wrong folder.
    path = os.path.realpath(folder) if ".." in folder.split("/") else os.path.abspath(folder)
    return Root(os.path.join(path, ""), os.path.join(folder, ""), host=platform.node())


def _local_entry(root: Root, name: str, found: os.stat_result) -> ListedFile:
    return ListedFile(root, name, found.st_size, local_version(found), found.st_ctime_ns)
