"""Inputs behind a URL. Passing faults are tried again, and no message shows a secret."""

import io
import os
from collections.abc import Callable
from typing import Any, TypeVar

import xxhash

from snapshot._arguments import StorageOptions
from snapshot._storage import faults, urls
from snapshot._storage.clock import Clock
from snapshot._storage.request import Requests
from snapshot.errors import SnapshotError, SourceChangedError

T = TypeVar("T")
# Each store has its own word for the same thing. The first that it gives is used.
_VERSION_KEYS = (
    *("ETag", "etag", "md5Hash", "CRC", "mtime", "LastModified", "Last-Modified", "last_modified", "created"),
    "blob_id",  # the Hugging Face Hub's
)


def version_of(info: dict[str, Any]) -> int:
    return xxhash.xxh3_64_intdigest(next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "").encode())


def refuse_replaced(shown: str) -> SourceChangedError:
    return SourceChangedError(
        f"{shown} was replaced or written to after the save began. Save it again once nothing is writing to it."
    )


class Remote:
    remote = True

    def __init__(self, url: str, options: StorageOptions) -> None:
        self.url, self.options = url, options
        self._connections: dict[int, tuple[Any, str]] = {}
        self._requests = Requests(self, Clock())

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self.url, self.options)

    @property
    def is_http(self) -> bool:
        return urls.scheme_of(self.url) in ("http", "https")

    @property
    def in_process(self) -> bool:
        return "memory://" in self.url

    def connect(self) -> tuple[Any, str]:
        """Once in each process: opening an archive reads its whole index, and a client does not survive a fork."""
        if os.getpid() not in self._connections:
            self._connections[os.getpid()] = urls.open_filesystem(self.url, self.options)
        return self._connections[os.getpid()]

    def call(self, action: Callable[[], T], shown: str) -> T:
        """Raises FileNotFoundError or an error of ours."""

        def attempt() -> list[T]:
            try:
                return [action()]
            except SnapshotError:
                raise
            except FileNotFoundError as error:
                cause = faults.behind_not_found(error) if self.is_http else error
                if cause is not error:
                    raise cause from None
                return []

        for found in self._requests.run(f"read {shown}", attempt):
            return found
        raise FileNotFoundError(shown)

    def may_hang(self, has_deadline: bool) -> bool:
        return not self.in_process

    def may_pass(self, error: Exception) -> bool:
        return faults.may_pass(error)

    def redact(self, text: str) -> str:
        return urls.redact(text, self.url, self.options)


class RemoteFile(io.RawIOBase):
    """Unless `seekable`, the server only sends whole files."""

    def __init__(self, remote: Remote, path: str, shown: str, seekable: bool) -> None:
        self._remote, self._path, self._shown, self._seekable = remote, path, shown, seekable
        self._position = 0
        self._file: Any = None
        self._tag = ""  # of the content, where the store gives one
        self.size: int | None = remote.call(self._open, shown).size

    def _open(self) -> Any:
        if self._file is None:
            filesystem = self._remote.connect()[0]
            how: dict[str, Any] = {"cache_type": "none"} if self._seekable else {"block_size": 0}
            info = filesystem.info(self._path) if self._remote.is_http else {}  # its open files do not keep the tag
            file = filesystem.open(self._path, "rb", **how, **({"size": info["size"]} if info else {}))
            info = info or getattr(file, "details", None) or {}
            tag = str(info.get("ETag") or info.get("etag") or "")
            if self._tag not in ("", tag):
                raise refuse_replaced(self._shown)
            self._tag = tag
            self._file = file
            left = 0 if self._seekable else self._position
            while left and (passed := len(self._file.read(min(left, 1 << 20)))):
                left -= passed
        return self._file

    def differs_from(self, version: int) -> bool:
        """Azure, for one, puts a tag in quotes for a file, but not in a listing."""
        forms = (self._tag, self._tag.strip('"'), f'"{self._tag}"')
        return bool(self._tag) and all(version_of({"ETag": form}) != version for form in forms)

    def _fetch(self, count: int) -> bytes:
        try:
            file = self._open()
            if self._seekable:
                file.seek(self._position)
            data: bytes = file.read(count)
            if count and not data and self._position < (self.size or 0):
                raise ConnectionError("the reply was cut short")
        except Exception:
            self._file = None  # if S3 has refused a range of a replaced object, opening it again will tell
            raise
        return data

    def readinto(self, buffer: Any) -> int:
        data = self._remote.call(lambda: self._fetch(len(buffer)), self._shown)
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(8 << 20) or b"", b""))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size or 0)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seekable

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()
