"""Standard input and named pipes, which can be read only once and only by this process."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from typing import Any

from snapshot._format.classes import Classes
from snapshot._notices import warn
from snapshot._table.records import InputPart
from snapshot._write.sources import formats
from snapshot._write.sources.formats.columnar import ColumnarReader
from snapshot._write.sources.input_file import InputFile, Root
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.source import Piece, Source
from snapshot.errors import InputError

_STANDARD_INPUT = ("-", "/dev/stdin")
_READ_AS_THEY_ARRIVE = ("jsonl", "text")


def is_pipe(pattern: str) -> bool:
    # In a worker, these names would mean the worker's own descriptors.
    if pattern in _STANDARD_INPUT or pattern.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    try:
        mode = os.stat(pattern).st_mode
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)


class _Pipe(InputFile):
    is_pipe = True

    def __init__(self, path: str | None, shown: str) -> None:
        super().__init__(Root("", "", seekable=False), shown, 0)
        self._path = path

    def open_stored(self, ahead: int = 0) -> io.BufferedReader:
        try:
            if self._path:
                return io.BufferedReader(io.FileIO(self._path))
            # A reader of our own: a thread that waits in `sys.stdin` would hold its lock when Python exits.
            return io.BufferedReader(io.FileIO(sys.stdin.fileno(), closefd=False))
        except io.UnsupportedOperation:  # it was replaced by an object in memory
            stand_in: Any = getattr(sys.stdin, "buffer", None) or io.BytesIO(sys.stdin.read().encode())
            return io.BufferedReader(stand_in)
        except (OSError, AttributeError, ValueError) as error:
            raise InputError(f"Cannot read {self.shown}: {error}.") from None


class PipeSource(Source):
    units = 1
    is_stream = True
    movable = False

    def __init__(self, pattern: str, format: str | None, options: InputOptions, settings: dict[str, Any]) -> None:
        self._path = None if pattern in _STANDARD_INPUT else os.path.abspath(pattern)
        self._shown = pattern if self._path else "standard input"
        self._format = format or formats.format_by_name(pattern) or "jsonl"
        self._options, self._settings = options, settings
        self.stored_classes: Classes = {}  # of the snapshot that it is added to; its own come only as it is read
        options.check_used_by([self._format])
        self.lenient = formats.reader_class(self._format).lenient

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        if not start <= 0 < stop:
            return
        pipe = _Pipe(self._path, self._shown)
        if self._format in _READ_AS_THEY_ARRIVE:
            yield from self._read(pipe)
            return
        with pipe.on_disk() as path:  # the other formats are read twice, or from their end
            file = InputFile(Root("", ""), path, os.path.getsize(path))
            file.name = file.shown = self._shown
            yield from self._read(file)

    def _read(self, file: InputFile) -> Iterator[Piece]:
        reader = formats.reader_class(self._format)(self._options, [file])
        if isinstance(reader, ColumnarReader) and reader.classes:
            if not self.stored_classes:
                warn("piped classes", f"The names of the classes in {file.shown} are not kept. Give the file itself.")
            reader.classes = self.stored_classes or reader.classes
        return reader.read(file, 0, file.units)

    def parts(self) -> list[InputPart]:
        return [InputPart("-", 1, "stream")]

    def locate(self, start: int, item: int) -> str:
        return f"record {item + 1} of {self._shown}"

    def settings(self) -> dict[str, Any]:
        return self._settings
