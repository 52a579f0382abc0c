"""WebDataset shards: tar files in which neighbouring members with one stem make a row."""

import collections
import contextlib
import copy
import dataclasses
import itertools
import re
import tarfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from snapshot._format.classes import Classes, Renumbering, as_metadata, merged
from snapshot._format.exported_tar import MARK, TarLayout, layout_in
from snapshot._write.sources.formats.indexed import IndexedReader
from snapshot._write.sources.formats.members import KEY, decoded, exported_row
from snapshot._write.sources.formats.reader import in_pieces
from snapshot._write.sources.formats.signatures import unreadable
from snapshot._write.sources.input_file import InputFile, printable
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.source import BadItem, Piece
from snapshot.errors import InputError

_MOST_PADDING = 4 << 20  # tar pads to a whole record, which is 10 KiB unless it is told otherwise
_MOST_KEYS_REMEMBERED = 100_000
_FILES_AT_ONCE, _HEADER_AHEAD = 16, 64 << 10
_SKIPPED_BY_THE_LIBRARY = re.compile(r"__[^/]*__(?:$|/)|(?:.*/)?[^./]*$", re.DOTALL)


class _Member(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """`tarfile` takes a damaged or missing header for the end of the archive."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


class WebDatasetReader(IndexedReader):
    usual_item_bytes = 128 << 10

    def __init__(self, options: InputOptions, files: Iterable[InputFile] = ()) -> None:
        """Only where the first shard is an export's are the others looked at, for their classes."""
        super().__init__(options)
        files = iter(files)
        first = next(filter(None, map(self._peek, itertools.islice(files, 1))), None)
        self.lenient, self.opens_images = options.decode or first is not None, False
        self._classes: Classes = first.classes if first else {}
        if self._classes:
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                self._classes = merged([self._classes, *(each.classes for each in pool.map(self._peek, files) if each)])

    def _peek(self, file: InputFile) -> TarLayout | None:
        try:
            return None if file.is_pipe else self._layout(file)
        except (InputError, OSError):  # reading it will say what is wrong
            return None
        finally:
            file.forget()

    def _layout(self, file: InputFile) -> TarLayout | None:
        if self.options.members == "all" or MARK.encode() not in file.head[: 2 * tarfile.BLOCKSIZE]:
            return None
        with _opened(file, 0, _HEADER_AHEAD) as archive:
            return _layout_of(archive, file)

    def for_map(self) -> Self:
        reader = copy.copy(self)
        reader.opens_images = True
        return reader

    def metadata(self) -> dict[str, Any]:
        return as_metadata(self._classes)

    def walk(self, file: InputFile) -> Iterator[int]:
        with _opened(file, 0) as archive:
            for _, members in itertools.groupby(_members(archive, self.options.members), _key):
                yield next(members).offset

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        if span := self.item_bytes(file, start, stop):
            if not span[0] and span[1] < file.units:  # no part of a split file sees all its names
                with _opened(file, 0) as archive:
                    collections.deque(_unscattered(_members(archive, self.options.members), file.shown), 0)
            yield from in_pieces(self._rows(file, *span))

    def _rows(self, file: InputFile, start: int, stop: float) -> Iterator[tuple[Any, int]]:
        layout, options = self._layout(file) if start else None, self.options
        with _opened(file, start) as archive:
            if not start and options.members != "all":
                layout = _layout_of(archive, file)
            if layout is None:
                yield from _samples(archive, file, start, stop, options)
                return
            if merged([self._classes, layout.classes]) != self._classes:
                raise InputError(
                    f"{file.shown} has names for its labels that were not known when the save began. Give that file "
                    "first, and not through a pipe."
                )
            renumbering = Renumbering(layout.classes, self._classes)
            for sample, size in _samples(archive, file, start, stop, dataclasses.replace(options, decode=False)):
                if not isinstance(sample, BadItem):
                    try:
                        sample = renumbering.row(exported_row(layout, sample, file.shown, self.opens_images))
                    except InputError as error:
                        sample = BadItem(error)
                yield sample, size


def _layout_of(archive: tarfile.TarFile, file: InputFile) -> TarLayout | None:
    try:
        return layout_in(archive.pax_headers)
    except ValueError as error:
        raise unreadable(file, "webdataset", f"its note of the exported columns is damaged ({error})") from None


def _samples(
    archive: tarfile.TarFile, file: InputFile, start: int, stop: float, options: InputOptions
) -> Iterator[tuple[Any, int]]:
    wanted = itertools.takewhile(lambda member: member.offset < stop, _members(archive, options.members))
    key = None
    for key, members in itertools.groupby(_unscattered(wanted, file.shown), _key):
        yield _sample(archive, key, members, file.shown, options)
    if key is None and not start and stop >= file.size and options.members != "all":
        with _opened(file, 0) as again:
            if other := next(_members(again, "all"), None):
                raise InputError(
                    f"{file.shown} has no samples, as the webdataset library passes over members like "
                    f"{printable(other.name)}. To read those, set {spelled('members', 'all')}."
                )


def _unscattered(members: Iterator[tarfile.TarInfo], shown: str) -> Iterator[tarfile.TarInfo]:
    """Plain `tar` takes files in no order, which would make several partial rows of each sample."""
    earlier: dict[str, list[str]] = {}
    last = ""
    for key, sample in itertools.groupby(members, _key):
        names = []
        for member in sample:
            if key in earlier and member.name not in earlier[key]:
                advice = "Make the archive again with: tar --sort=name"
                if _SKIPPED_BY_THE_LIBRARY.match(last):
                    advice = f"To pass over {printable(last)} between them, leave out {spelled('members', 'all')}."
                raise InputError(
                    f"{printable(earlier[key][0])} and {printable(member.name)} belong to one sample, but are not "
                    f"next to each other in {shown}. {advice}"
                )
            names.append(last := member.name)
            yield member
        if len(earlier) < _MOST_KEYS_REMEMBERED:
            earlier.setdefault(key, names)


def _sample(
    archive: tarfile.TarFile, key: str, members: Iterator[tarfile.TarInfo], shown: str, options: InputOptions
) -> tuple[Any, int]:
    sample: dict[str, Any] = {KEY: key}
    size = 0
    for member in members:
        name = printable(member.name)
        suffix = name.removeprefix(key).removeprefix(".")
        suffix = suffix if options.members == "all" else suffix.lower()
        content = archive.extractfile(member) if member.isfile() else None
        if content is None:
            advice = "Make the archive again with: tar --dereference --hard-dereference"
            return BadItem(InputError(f"{name} in {shown} is a link, not a file. {advice}")), 0
        if suffix in sample:
            return BadItem(InputError(f"{name} is in {shown} twice. Give each sample a name of its own.")), 0
        data = content.read()
        try:
            sample[suffix] = decoded(suffix, data, f"{name} in {shown}") if options.decode else data
        except InputError as error:
            return BadItem(error), 0
        size += len(data)
    return sample, size


@contextlib.contextmanager
def _opened(file: InputFile, start: int, *ahead: int) -> Iterator[tarfile.TarFile]:
    try:
        with file.open(start, *ahead) as content:
            mode: Any = "r:" if file.is_local and file.is_seekable else "r|"
            with tarfile.open(fileobj=content, mode=mode, tarinfo=_Member, bufsize=1 << 16) as archive:
                yield archive
    except tarfile.TarError as error:
        raise unreadable(file, "webdataset", error) from None


def _members(archive: tarfile.TarFile, which: str | None) -> Iterator[tarfile.TarInfo]:
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
        is_skipped = which != "all" and _SKIPPED_BY_THE_LIBRARY.match(member.name)
        if not member.isdir() and not member.name.rpartition("/")[2].startswith(".") and not is_skipped:
            yield member
    # Reading on also brings a compressed file to its checksum.
    padding = 0
    while rest := archive.fileobj.read(1 << 20):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("there is data after the end of the archive")
        if (padding := padding + len(rest)) > _MOST_PADDING:
            raise tarfile.ReadError("it ends in megabytes of zeros, as an unfinished download does")


def _key(member: tarfile.TarInfo) -> str:
    """The path up to the first dot of the file's name."""
    folder, slash, name = printable(member.name).rpartition("/")
    return folder + slash + name.partition(".")[0]
