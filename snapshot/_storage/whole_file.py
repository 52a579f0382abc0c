"""A file outside any snapshot, written piece by piece, that gets its name only once it is whole."""

import contextlib
import io
import os
import stat
from collections.abc import Iterator, Sequence
from typing import Any

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage import urls
from snapshot._storage.backend import Draft
from snapshot._storage.local import LocalBackend
from snapshot._storage.store import Store, open_store
from snapshot._storage.web import HttpBackend
from snapshot.errors import InvalidArgumentError, SnapshotError, StorageError


@contextlib.contextmanager
def whole_file(path: PathLike, options: StorageOptions) -> Iterator[io.RawIOBase]:
    store = open_store(path, options)
    backend, url = store.backend, os.fspath(path)
    is_a_folder = url.endswith("/") or (isinstance(backend, LocalBackend) and os.path.isdir(backend.root))
    if is_a_folder or isinstance(backend, HttpBackend):
        raise InvalidArgumentError(f"{store.url} is a folder or a web address. Name a file, on a disk or in a bucket.")
    with _naming(store):
        draft = _LocalDraft(backend.root) if isinstance(backend, LocalBackend) else _RemoteDraft(url, options)
    file = _File(draft, store)
    try:
        yield file
        with _naming(store):
            draft.publish()
    finally:
        file.close()
        with contextlib.suppress(Exception):  # the first error is the one to show
            draft.close()


@contextlib.contextmanager
def _naming(store: Store) -> Iterator[None]:
    try:
        yield
    except SnapshotError:
        raise
    except Exception as error:
        reason = store.backend.redact(str(error) or type(error).__name__)
        raise StorageError(f"Cannot write {store.url} ({reason}). Check the path and the permissions.") from None


class _File(io.RawIOBase):
    def __init__(self, draft: Draft, store: Store) -> None:
        self._draft, self._store = draft, store

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self.closed:  # a writer that an error left open adds its footer when it is collected
            with _naming(self._store):
                self._draft.add([data])
        return len(data)


class _LocalDraft:
    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)  # a link stays a link
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            raise InvalidArgumentError(f"{path} is not a regular file, so it cannot be replaced. Name another.")
        folder, name = os.path.split(self._path)
        self._file = LocalBackend(folder).draft(name)
        with contextlib.suppress(FileNotFoundError):
            os.fchmod(self._file.fileno(), stat.S_IMODE(os.stat(self._path).st_mode))
        self.add, self.publish, self.close = self._file.add, self._file.publish, self._file.close


class _RemoteDraft:
    """An upload in parts, so that memory does not grow with the file."""

    def __init__(self, url: str, options: StorageOptions) -> None:
        filesystem, path = urls.open_filesystem(url, options)
        self._file, self._is_published = filesystem.open(path, "wb", autocommit=False), False

    def add(self, parts: Sequence[Any]) -> None:
        for part in parts:
            self._file.write(part)

    def publish(self) -> None:
        self._file.close()
        self._file.commit()
        self._is_published = True

    def close(self) -> None:
        if not self._is_published:
            with contextlib.suppress(AttributeError):
                self._file.closed = True  # or some clients would publish what they have, when it is collected
            self._file.discard()
