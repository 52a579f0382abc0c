"""What a URL matches."""

import glob
import posixpath
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import xxhash

from snapshot._storage.urls import scheme_of, without_credentials
from snapshot._write.sources.input_file import Root
from snapshot._write.sources.listing import (
    DELTA_LOG,
    MARKERS,
    Entry,
    Lister,
    Match,
    SnapshotFolder,
    fixed_start,
    is_left_out,
    refuse_delta_table,
)
from snapshot._write.sources.remote_file import Remote

# Each store has its own word for the same thing. The first that it gives is used.
_VERSION_KEYS = (
    *("ETag", "etag", "md5Hash", "CRC", "mtime", "LastModified", "Last-Modified", "last_modified", "created"),
    "blob_id",  # the Hugging Face Hub's
)


class RemoteLister(Lister):
    def __init__(self, remote: Remote, destination: str) -> None:
        super().__init__(without_credentials(remote.url))
        self._remote = remote
        self._fs, path = remote.connect()
        path, mark, query = path.partition("?") if remote.is_http else (path, "", "")
        self._path, self._query = path.rstrip("/"), mark + query
        protocols = [self._fs.protocol] if isinstance(self._fs.protocol, str) else self._fs.protocol
        same_store = scheme_of(destination) in protocols
        path_of = self._fs._strip_protocol  # noqa: SLF001 (fsspec documents it)
        self._destination = path_of(destination).rstrip("/") + "/" if same_store else None

    def find(self) -> Iterator[Match]:
        if self._in_destination(self._path):
            raise self.refuse_destination()
        return iter(self._remote.call(lambda: list(self._find()), self.shown))

    def _find(self) -> Iterator[Match]:
        path = self._path
        info = self._info(path) if path else None
        if info and info["type"] == "file" and info.get("mimetype") != "text/html":
            root = self._root(path[: path.rfind("/") + 1])
            if self._remote.is_http and not self._sends_ranges(info):
                root = replace(root, seekable=False)
            yield _entry(root, path, info)
        elif not info and glob.has_magic(path) and not self._remote.is_http:
            root = self._root(fixed_start(path))
            hidden_too = "/." in "/" + path.removeprefix(root.path)
            for found, details in self._fs.glob(path, detail=True).items():
                name = found.removeprefix(root.path)
                if self._in_destination(found) or ("/." in "/" + name and not hidden_too):
                    continue
                if details["type"] == "directory":
                    yield from self._folder(root, name and name.rstrip("/") + "/")
                elif not found.endswith("/"):
                    yield _entry(root, found, details)
        elif info or self._remote.is_http or not path:
            yield from self._folder(self._root(path and path + "/"), "")

    def _info(self, path: str) -> dict[str, Any] | None:
        try:
            info: dict[str, Any] = self._remote.call(lambda: self._fs.info(path + self._query), self.shown)
        except FileNotFoundError:
            return None
        return info

    def _sends_ranges(self, info: dict[str, Any]) -> bool:
        if not info["size"] or not info.get("partial", True):
            return False
        try:
            with self._fs.open(self._path + self._query, cache_type="none", size=info["size"]) as file:
                file.seek(1)
                file.read(1)
        except ValueError:
            return False
        return True

    def _root(self, path: str) -> Root:
        shown = path if self._remote.is_http else f"{scheme_of(self._remote.url)}://{path.lstrip('/')}"
        return Root(path, without_credentials(shown), self._remote, self._query)

    def _in_destination(self, path: str) -> bool:
        return self._destination is not None and (path + "/").startswith(self._destination)

    def _folder(self, root: Root, folder: str) -> Iterator[Match]:
        if marker := next((name for name in MARKERS if self._info(root.path + folder + name)), None):
            yield SnapshotFolder(self, root, folder, marker)
        elif not self._remote.is_http:  # the links of a web page are no listing to rely on
            yield from self.walk(root, folder)

    def walk(self, root: Root, folder: str) -> Iterator[Match]:
        top = root.path + folder
        for path, info in self._remote.call(lambda: self._fs.find(top, detail=True), self.shown).items():
            steps = path.removeprefix(top).split("/")
            left_out = next(filter(is_left_out, steps), None)
            if left_out == DELTA_LOG:
                raise refuse_delta_table(posixpath.join(root.shown + folder, *steps[: steps.index(DELTA_LOG)]))
            if not steps[-1] or self._in_destination(path):
                continue
            if left_out:
                self.note_left_out(path.removeprefix(root.path), steps)
            elif len(steps) > 1 and steps[-1] in MARKERS:
                yield SnapshotFolder(self, root, posixpath.join(folder, *steps[:-1], ""), steps[-1])
            else:
                yield _entry(root, path, info)

    def address(self, root: Root, name: str) -> str:
        url, path = self._remote.url, (root.path + name).rstrip("/")
        return url if path == self._path else str(self._fs.unstrip_protocol(path))

    def entry(self, root: Root, name: str) -> Entry | None:
        info = self._info(root.path + name)
        return _entry(root, root.path + name, info) if info and info["type"] == "file" else None

    def empty_folders(self, parent: str, known: Container[str]) -> list[str]:
        def is_empty(name: str) -> bool:
            paths = self._fs.find(parent + name)
            return all(path.endswith("/") or is_left_out(posixpath.basename(path)) for path in paths)

        def find() -> list[str]:
            folders = (info["name"] for info in self._fs.ls(parent, detail=True) if info["type"] == "directory")
            names = (posixpath.basename(path.rstrip("/")) for path in folders if not self._in_destination(path))
            return [name for name in names if name not in known and not is_left_out(name) and is_empty(name)]

        return [] if self._remote.is_http else self._remote.call(find, self.shown)


def _entry(root: Root, path: str, info: dict[str, Any]) -> Entry:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return Entry(root, path.removeprefix(root.path), int(info["size"] or 0), xxhash.xxh3_64_intdigest(version.encode()))
