"""Stores reached through fsspec. Only the `*_file` calls are used: the others expand `*` and `[1]` in names."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from snapshot._arguments import StorageOptions
from snapshot._storage import faults, urls
from snapshot._storage.backend import Backend


class RemoteBackend(Backend):
    """Any file system of fsspec's, which can be read and copied to, but not saved to."""

    remote = True
    can_create = False

    def __init__(self, url: str, options: StorageOptions) -> None:
        self._url, self._options = url, dict(options or {})
        self._connect()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url, self._options)

    @property
    def options(self) -> dict[str, Any]:
        return self._options

    def _connect(self) -> None:
        self._filesystem, self._root = urls.open_filesystem(self._url, self._options)
        self._pid = os.getpid()

    def _follow_fork(self) -> None:
        if self._pid != os.getpid():  # a client's sockets and event loop do not survive a fork
            _parents_clients.append(dict(vars(self)))
            self._connect()

    @property
    def _fs(self) -> Any:
        self._follow_fork()
        return self._filesystem

    def _path(self, name: str) -> str:
        return f"{self._root.rstrip('/')}/{name}".rstrip("/")

    def create(self, name: str, data: bytes) -> None:
        self._fs.pipe_file(self._path(name), data, mode="create")

    def put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        if not self.can_create:  # unlike a bucket, it may have real folders
            self._fs.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
        self._fs.pipe_file(self._path(name), b"".join(parts))

    def get(self, name: str) -> bytes:
        return bytes(self._fs.cat_file(self._path(name)))

    def get_range(self, name: str, start: int, stop: int) -> Any:
        try:
            data = self._fs.cat_file(self._path(name), start=start, end=stop)
        except FileNotFoundError:
            raise
        except Exception as error:
            busy = (faults.status_of(error) or 0) >= 500
            if not busy and self.size(name) <= start:  # stores report a range past the end in ways of their own
                return b""
            raise
        if len(data) > stop - start:  # a plain web server sends the whole file
            return data[start:stop]
        if len(data) == stop - start:
            return data
        parts, at, end = [data], start + len(data), min(stop, self.size(name))
        while at < end:  # a server may send less of a range than was asked for
            parts.append(self._fs.cat_file(self._path(name), start=at, end=end))
            if not 0 < len(parts[-1]) <= end - at:
                raise ConnectionError("the reply was cut short")
            at += len(parts[-1])
        return b"".join(parts)

    def size(self, name: str) -> int:
        return int(self._fs.size(self._path(name)))

    def children(self, folder: str) -> list[str]:
        path = self._path(folder)
        found = (name.rstrip("/") for name in self._fs.ls(path, detail=False))
        return [name.rpartition("/")[2] for name in found if name != path]

    def walk(self, folder: str) -> Iterator[str]:
        for path in self._fs.find(self._path(folder)):
            if not path.endswith("/"):
                yield path.removeprefix(self._path("")).lstrip("/")

    def delete(self, name: str) -> None:
        self._fs.rm_file(self._path(name))

    def may_pass(self, error: Exception) -> bool:
        return faults.may_pass(error)

    def may_hang(self, has_deadline: bool) -> bool:
        return self.remote

    def redact(self, text: str) -> str:
        return urls.redact(text, self._url, self._options)


# Kept alive in a forked child: closing them there would wait on a thread that the fork left behind.
_parents_clients: list[Any] = []


class MemoryBackend(RemoteBackend):
    """fsspec's `memory://`, whose calls check and then act, so a lock makes them atomic."""

    remote = False
    in_process = can_create = True
    _lock = threading.RLock()

    def create(self, name: str, data: bytes) -> None:
        with self._lock:
            if self._path(name) in self._fs.store:
                raise FileExistsError(name)
            self.put(name, [data], durable=True)

    def put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        with self._lock:
            super().put(name, parts, durable)

    def get(self, name: str) -> bytes:
        with self._lock:
            return super().get(name)

    def children(self, folder: str) -> list[str]:
        with self._lock:
            return super().children(folder)

    def walk(self, folder: str) -> Iterator[str]:
        with self._lock:
            return iter(list(super().walk(folder)))

    def delete(self, name: str) -> None:
        with self._lock:
            super().delete(name)

    def may_pass(self, error: Exception) -> bool:
        return False
