"""One input file, wherever it is, and the ways to open it."""

import contextlib
import errno
import functools
import io
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from snapshot._write.sources import decompression
from snapshot._write.sources.remote_file import Remote, RemoteFile, refuse_replaced
from snapshot.errors import InputError, SourceChangedError, StorageError

T = TypeVar("T")
HEAD_BYTES = 1 << 16
_REMOTE_READ_AHEAD = 8 << 20
_LARGEST_READ = 256 << 20
_READ_FAULTS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ECONNABORTED, errno.EHOSTDOWN)


@dataclass(frozen=True)
class Root:
    """The fixed start of a pattern. A file's name follows `path` and `shown` directly."""

    path: str
    shown: str  # as it was typed, without secrets
    remote: Remote | None = None
    query: str = ""  # of a web address
    seekable: bool = True
    host: str = ""  # that listed a local folder. Another may have a copy of it, with other dates.


class InputFile:
    is_pipe = False

    def __init__(self, root: Root, name: str, size: int, version: int | None = None) -> None:
        """`version` is the one that its listing gave."""
        self.root, self.name, self.size, self.version = root, name, size, version
        self.path = root.path + name
        self.shown = printable(root.shown + name)
        self.units = max(1, size)
        self._learnt: dict[str, Any] = {}

    def remember(self, what: str, find: Callable[[], T]) -> T:
        """Keep what is costly to find, such as a footer, for the next ranges of this file."""
        if what not in self._learnt:
            self._learnt[what] = find()
        found: T = self._learnt[what]
        return found

    def forget(self) -> None:
        """Free what was read, for a caller that keeps many files."""
        self._learnt.clear()
        for name in ("head", "stored_head"):
            vars(self).pop(name, None)

    @property
    def identity(self) -> str:
        """Unlike `path`, it tells apart files of one name in two stores or archives. It may hold a secret."""
        return f"{self.root.remote.url} {self.path}" if self.root.remote else self.path

    @property
    def is_local(self) -> bool:
        return self.root.remote is None

    @functools.cached_property
    def stored_head(self) -> bytes:
        with naming_read_faults(self), self.open_stored(HEAD_BYTES) as stored:
            return stored.read(HEAD_BYTES)

    @functools.cached_property
    def head(self) -> bytes:
        """The first bytes of the content."""
        if not self.is_compressed:
            return self.stored_head
        head = b""
        with self.open(ahead=HEAD_BYTES) as content, contextlib.suppress(decompression.DamagedStream):
            while len(head) < HEAD_BYTES and (more := content.read1(HEAD_BYTES - len(head))):
                head += more  # damage is reported by the reader that reaches it, which knows the line
        return head

    @property
    def is_compressed(self) -> bool:
        return decompression.codec_of(self.stored_head) is not None

    @property
    def is_all_in_head(self) -> bool:
        """Then it need not be opened a second time."""
        is_small = not self.is_pipe and 0 < self.size < HEAD_BYTES
        return is_small and self.head is self.stored_head and len(self.head) == self.size

    @property
    def is_seekable(self) -> bool:
        """Whether reading can start at any byte of the content."""
        return self.root.seekable and not self.is_compressed

    def open_stored(self, ahead: int = _REMOTE_READ_AHEAD) -> io.BufferedReader:
        """The bytes as they are stored. `ahead` is about how many will be read in one run."""
        stored: io.BufferedReader
        try:
            if self.root.remote is None:
                local = io.FileIO(self.path)
                stored, found = io.BufferedReader(local), os.fstat(local.fileno())
                size = found.st_size
                is_replaced = self.root.host == platform.node() and local_version(found) != self.version
            else:
                remote = RemoteFile(self.root.remote, self.path + self.root.query, self.shown, self.root.seekable)
                stored = io.BufferedReader(remote, max(1, min(ahead, _REMOTE_READ_AHEAD)))
                size = self.size if remote.size is None else remote.size
                is_replaced = remote.differs_from(self.version or 0)
        except FileNotFoundError:
            raise SourceChangedError(
                f"{self.shown} was there when the save began, but cannot be found now. "
                "Every worker must see the inputs at the same path until the save ends."
            ) from None
        except (PermissionError, IsADirectoryError) as error:
            raise InputError(f"Cannot read {self.shown}: {error.strerror}.") from None
        if size != self.size:
            stored.close()
            raise SourceChangedError(
                f"{self.shown} had {self.size:,} bytes when the save began, and has {size:,} now. "
                "Save it again once nothing is writing to it."
            )
        if is_replaced and self.version is not None:
            stored.close()
            raise refuse_replaced(self.shown)
        return stored

    def refuse_if_empty_but_compressed(self) -> None:
        if not self.size and self.root.seekable and self.name.rpartition(".")[2].lower() in decompression.SUFFIXES:
            raise InputError(f"{self.shown} is cut off: a compressed file is never empty. Copy or download it again.")

    @contextlib.contextmanager
    def open(self, offset: int = 0, ahead: int = _REMOTE_READ_AHEAD) -> Iterator[io.BufferedReader]:
        """The content, decompressed. Only a seekable file opens at an `offset`."""
        self.refuse_if_empty_but_compressed()
        with self.open_stored(ahead) as stored:
            if offset:
                stored.seek(offset)
            codec = None if offset else decompression.codec_of(stored.peek(16) if self.is_pipe else self.stored_head)
            yield decompression.decompressed(stored, codec, self.shown) if codec else stored

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[str]:
        """The path of a local file with the content, which is a temporary copy where it has to be."""
        if self.is_local and not self.is_pipe and self.is_seekable:
            self.open_stored().close()  # checks the size
            yield self.path
            return
        with tempfile.TemporaryDirectory(prefix="snapshot-input-") as folder:
            path = os.path.join(folder, "content")
            with self.open() as content, open(path, "wb") as copy:
                shutil.copyfileobj(content, copy, 1 << 20)
            yield path


@contextlib.contextmanager
def naming_read_faults(file: InputFile) -> Iterator[None]:
    """A disk or a mount that fails says nothing about what the file holds."""
    try:
        yield
    except OSError as error:
        if error.errno not in _READ_FAULTS:
            raise
        raise StorageError(
            f"Cannot read {file.shown} ({os.strerror(error.errno)}). Check the disk or the mount, then go on with "
            "mode='resume' (--resume)."
        ) from error


def local_version(found: os.stat_result) -> int:
    return found.st_mtime_ns % 2**64


def read_up_to(content: io.BufferedReader, count: int) -> bytes:
    """For a count that the file itself gives. `read` sets that much memory aside first, however wrong it is."""
    parts = []
    while count > 0 and (part := content.read(min(count, _LARGEST_READ))):
        parts.append(part)
        count -= len(part)
    return b"".join(parts)


def printable(path: str) -> str:
    """A path as valid text, even if its bytes are not UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
