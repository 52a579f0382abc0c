"""Stores reached through fsspec. Only the `*_file` calls are used: the others expand `*` and `[1]` in names."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from snapshot._arguments import StorageOptions
from snapshot._storage import urls
from snapshot._storage.backend import Backend

_CONDITIONAL_WRITES = ("s3", "gcs", "azure")
_UPLOAD_PART = 16 << 20


class RemoteBackend(Backend):
    remote = True

    def __init__(self, url: str, options: StorageOptions) -> None:
        self._url, self._options = url, dict(options or {})
        self._kind = urls.EXTRAS.get(urls.scheme_of(url) or "")
        self.can_create = self._kind in _CONDITIONAL_WRITES
        self.can_list = self._kind != "http"
        self._connect()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url, self._options)

    def _connect(self) -> None:
        self._filesystem, root = urls.open_filesystem(self._url, self._options)
        root, mark, query = root.partition("?") if self._kind == "http" else (root, "", "")
        self._root, self._query = root.rstrip("/"), mark + query
        self._pid = os.getpid()

    @property
    def _fs(self) -> Any:
        if self._pid != os.getpid():  # a client's sockets and event loop do not survive a fork
            _parents_clients.append(self._filesystem)
            self._connect()
        return self._filesystem

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/") + self._query

    def create(self, name: str, data: bytes) -> None:
        self._fs.pipe_file(self._path(name), data, mode="create")

    def put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        in_parts = {"chunksize": _UPLOAD_PART, "max_concurrency": 4} if self._kind == "s3" else {}
        self._fs.pipe_file(self._path(name), b"".join(parts), **in_parts)

    def get(self, name: str) -> bytes:
        return bytes(self._fs.cat_file(self._path(name)))

    def get_range(self, name: str, start: int, stop: int) -> Any:
        try:
            data = self._fs.cat_file(self._path(name), start=start, end=stop)
        except FileNotFoundError:
            raise
        except Exception:
            if self.size(name) <= start:  # stores report a range past the end in ways of their own
                return b""
            raise
        if len(data) > stop - start:  # a plain web server sends the whole file
            return data[start:stop]
        if len(data) < stop - start and self.size(name) >= stop:
            raise ConnectionError("the reply was cut short")
        return data

    def size(self, name: str) -> int:
        return int(self._fs.size(self._path(name)))

    def children(self, folder: str) -> list[str]:
        path = self._path(folder)
        found = (name.rstrip("/") for name in self._fs.ls(path, detail=False))
        return [name.rpartition("/")[2] for name in found if name != path]

    def walk(self, folder: str) -> Iterator[str]:
        for path in self._fs.find(self._path(folder)):
            if not path.endswith("/"):
                yield path.removeprefix(self._root).lstrip("/")

    def delete(self, name: str) -> None:
        self._fs.rm_file(self._path(name))

    def may_pass(self, error: Exception) -> bool:
        return not isinstance(error, FileNotFoundError) and urls.may_pass(error)

    def redact(self, text: str) -> str:
        return urls.redact(text, self._url, self._options)


# Kept alive in a forked child: closing them there would wait on a thread that the fork left behind.
_parents_clients: list[Any] = []


class MemoryBackend(RemoteBackend):
    """fsspec's `memory://`, whose calls check and then act, so a lock makes them atomic."""

    remote = False
    in_process = True
    _lock = threading.RLock()

    def __init__(self, url: str, options: StorageOptions) -> None:
        super().__init__(url, options)
        self.can_create = True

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
