"""The folder of an export, which no reader can take for whole until it is."""

import contextlib
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage.backend import TEMP_SUFFIX
from snapshot._storage.local import LocalBackend
from snapshot._storage.store import Store, open_store
from snapshot._storage.web import HttpBackend
from snapshot.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError, StorageError

_GUARD = "0-unfinished"
_UNFINISHED = b"This export is not finished. If it has stopped, run it again.\n"
_OURS = re.compile(rf"({_GUARD}|\d{{5,}}-of-\d{{5,}})\.(parquet|jsonl|tar)(\.\w+\.tmp)?")


@dataclass(frozen=True)
class OpenFolder:
    """A bucket cannot show many files at once. So while they are written, a guard lies first among them, with their
    suffix and a content that every reader refuses. Deleting it is the commit.
    """

    url: str
    options: StorageOptions
    guard: str
    content: bytes  # which tells this export from another

    def check_is_ours(self) -> None:
        store = open_store(self.url, self.options)
        if store.read(self.guard) != self.content:
            raise FailedPreconditionError(
                f"This export's mark is not in {store.url}. Either a worker cannot see that folder, so export to a "
                "bucket or a shared disk; or another export has taken it over."
            )


def check_is_free(path: PathLike, options: StorageOptions) -> Store:
    store = open_store(path, options)
    if isinstance(store.backend, HttpBackend):
        raise InvalidArgumentError(f"{store.url} is a web address. Export to a folder, on a disk or in a bucket.")
    is_a_file = isinstance(store.backend, LocalBackend) and os.path.isfile(store.backend.root)
    names = [] if is_a_file else store.children("")
    is_unfinished = any(name.startswith(_GUARD) for name in names) and all(map(_OURS.fullmatch, names))
    if is_a_file or (names and not is_unfinished):
        raise AlreadyExistsError(f"{store.url} is not an empty folder. Export to a new one, or remove what is there.")
    return store


@contextlib.contextmanager
def whole_folder(path: PathLike, options: StorageOptions, suffix: str, may_straggle: bool) -> Iterator[OpenFolder]:
    """A new folder on a disk is also written under another name, and renamed.

    Workers that `may_straggle` can publish a shard after a failure has been cleared away, so then a guard stays.
    """
    store, final = check_is_free(path, options), None
    if isinstance(store.backend, LocalBackend) and not os.path.lexists(store.backend.root):
        final = store.backend.root
        store = check_is_free(os.path.join(os.path.dirname(final), f".{os.path.basename(final)}.unfinished"), None)
    url = store.backend.root if isinstance(store.backend, LocalBackend) else os.fspath(path).rstrip("/")
    content = _UNFINISHED + secrets.token_hex(8).encode()
    folder = OpenFolder(url, options, f"{_GUARD}.{suffix}", content)
    store.put(folder.guard, [content])
    try:
        _clear(store, folder.guard)
        yield folder
        folder.check_is_ours()
        store.each(store.delete, [name for name in store.children("") if name.endswith(TEMP_SUFFIX)])  # of dead workers
        if final:
            _rename(url, final)
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to show, and the guard stays
            folder.check_is_ours()
            if may_straggle:
                store.put(folder.guard, [_UNFINISHED])  # which is no export's own, so the workers give up
            _clear(store, folder.guard)
            if not may_straggle:
                store.delete(folder.guard)
                if final:
                    os.rmdir(url)
        raise
    (open_store(final) if final else store).delete(folder.guard)


def _clear(store: Store, guard: str) -> None:
    store.each(store.delete, [name for name in store.children("") if name != guard and _OURS.fullmatch(name)])


def _rename(draft: str, final: str) -> None:
    try:
        os.rename(draft, final)
    except OSError as error:
        raise StorageError(f"Cannot give the export its name {final}: {error.strerror}. Export to a new one.") from None
