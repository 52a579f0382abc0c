"""What a URL matches."""

import glob
import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from snapshot._storage.urls import scheme_of, without_credentials
from snapshot._write.sources.formats.signatures import WEB_PAGE
from snapshot._write.sources.input_file import Root
from snapshot._write.sources.listing import (
    MARKERS,
    TABLE_MARKERS,
    ListedFile,
    Lister,
    Match,
    SnapshotFolder,
    fixed_start,
    is_in_work_folder,
    is_left_out,
    is_only_underscored,
    refuse_table,
)
from snapshot._write.sources.remote_file import Remote, version_of
from snapshot.errors import InputError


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
        if info and info["type"] == "file" and not self._is_page_of_a_snapshot(info):
            root = self._root(path[: path.rfind("/") + 1])
            if self._remote.is_http and not self._sends_ranges(info):
                root = replace(root, seekable=False)
            entry = _entry(root, path, info)
            if info.get("mimetype") == "text/html" and WEB_PAGE.match(entry.file().stored_head):
                raise InputError(
                    f"{self.shown} is a web page. Give the address of the file itself: web folders are not listed."
                )
            yield entry
        elif not info and glob.has_magic(path) and not self._remote.is_http:
            root = self._root(fixed_start(path))
            hidden_too = "/." in "/" + path.removeprefix(root.path)
            for found, details in self._fs.glob(path, detail=True).items():
                name = found.removeprefix(root.path)
                if self._in_destination(found) or ("/." in "/" + name and not hidden_too):
                    continue
                if is_in_work_folder(name, path):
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

    def _is_page_of_a_snapshot(self, info: dict[str, Any]) -> bool:
        """A server lists a folder as HTML. Some call every file that, and some give one file for any path below it."""
        markers = (self._info(f"{self._path}/{name}") for name in MARKERS)
        return info.get("mimetype") == "text/html" and any(m and m["size"] != info["size"] for m in markers)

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
            if left_out and left_out in TABLE_MARKERS:
                raise refuse_table(left_out, posixpath.join(root.shown + folder, *steps[: steps.index(left_out)]))
            if not steps[-1] or self._in_destination(path):
                continue
            if left_out:
                if is_only_underscored(steps):
                    self.left_out[path.removeprefix(root.path)] = _entry(root, path, info)
            elif len(steps) > 1 and steps[-1] in MARKERS:
                yield SnapshotFolder(self, root, posixpath.join(folder, *steps[:-1], ""), steps[-1])
            else:
                yield _entry(root, path, info)

    def address(self, root: Root, name: str) -> str:
        url, path = self._remote.url, (root.path + name).rstrip("/")
        return url if path == self._path else str(self._fs.unstrip_protocol(path))

    def entry(self, root: Root, name: str) -> ListedFile | None:
        info = self._info(root.path + name)
        return _entry(root, root.path + name, info) if info and info["type"] == "file" else None

    def children(self, folder: str) -> dict[str, bool] | None:
        if self._remote.is_http or not (folder or "::" in self._remote.url):  # above a bucket, not in an archive
            return None
        try:
            found = self._remote.call(lambda: self._fs.ls(folder, detail=True), self.shown)
        except FileNotFoundError:
            return {}
        paths = {info["name"].rstrip("/"): info["type"] == "directory" for info in found}
        return {posixpath.basename(path): is_folder for path, is_folder in paths.items() if f"{path}/" != folder}

    def holds_files(self, folder: str) -> bool:
        paths = self._remote.call(lambda: self._fs.find(folder), self.shown)
        return not all(path.endswith("/") or is_left_out(posixpath.basename(path).lstrip("_")) for path in paths)

    def meets_destination(self, folder: str) -> bool:
        return self._in_destination(folder) or (self._destination or "").startswith(folder)


def _entry(root: Root, path: str, info: dict[str, Any]) -> ListedFile:
    return ListedFile(root, path.removeprefix(root.path), int(info["size"] or 0), version_of(info))
