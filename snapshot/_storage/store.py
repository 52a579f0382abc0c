"""A snapshot's folder or prefix, with passing faults retried and unknown outcomes settled."""

import contextlib
import errno
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage import urls
from snapshot._storage.backend import Backend, Draft
from snapshot._storage.clock import Clock
from snapshot._storage.local import LocalBackend
from snapshot._storage.remote import MemoryBackend, RemoteBackend
from snapshot.errors import FailedPreconditionError, InvalidArgumentError, SnapshotError, StorageError

A = TypeVar("A")
T = TypeVar("T")

_ATTEMPTS, _ATTEMPTS_IF_THROTTLED, _PROBES = 10, 40, 3
_THROTTLED = re.compile("slow ?down|request rate|rate ?limit|too many requests|server ?busy", re.IGNORECASE)
_FIRST_DELAY, _LONGEST_DELAY = 0.05, 5.0
_PATIENCE = 45.0  # clients retry too, so one attempt can be slow


class Store:
    """Picklable, and safe to use from many threads. `url` is safe to show."""

    def __init__(self, backend: Backend, url: str, clock: Clock | None = None) -> None:
        self.backend, self.url, self.clock = backend, url, clock or Clock()

    @property
    def remote(self) -> bool:
        return self.backend.remote

    def show(self, name: str) -> str:
        return f"{self.url}/{name}"

    def create(self, name: str, data: bytes) -> bytes | None:
        """Create the name and return None, or return what someone else put there first.

        `data` must be unique to the caller. Stores report a lost race in many ways, and after a lost reply they
        report the caller's own write as one, so only reading the name back can tell.
        """

        def attempt() -> bytes | None:
            try:
                self.backend.create(name, data)
            except SnapshotError:
                raise
            except Exception as error:
                lasting = not isinstance(error, FileExistsError) and not self.backend.may_pass(error)
                held = None if lasting else self.read(name)
                if held is None:
                    raise
                return None if held == data else held
            return None

        return self._retry("write", name, attempt)

    def check_can_create(self) -> None:
        if not self.backend.can_create:
            raise FailedPreconditionError(
                f"{self.url} is on a store that cannot create a file atomically, so it can be read but not written. "
                "Save to a folder, S3, GCS or Azure, and copy the snapshot there."
            )

    def check_is_atomic(self, name: str, data: bytes) -> None:
        """Some servers ignore the condition, so try to create a name that exists, with the bytes that it has."""
        for _ in range(_PROBES if self.remote else 0):
            try:
                self.backend.create(name, data)
            except FileExistsError:
                return
            except Exception:  # a refusal in other words, or a passing fault
                continue
            raise FailedPreconditionError(
                f"The store behind {self.url} ignores conditional writes, so commits there would overwrite each "
                "other. Upgrade the server (MinIO has them since 2025), or save elsewhere and copy the snapshot there."
            )

    def put(self, name: str, parts: Sequence[Any], durable: bool = True) -> None:
        self._retry("write", name, lambda: self.backend.put(name, parts, durable))

    def read(self, name: str) -> bytes | None:
        return self._unless_absent("read", name, lambda: self.backend.get(name))

    def read_range(self, name: str, start: int, stop: int) -> Any | None:
        """A buffer, which is short if the file is."""
        return self._unless_absent("read", name, lambda: self.backend.get_range(name, start, stop))

    def size(self, name: str) -> int | None:
        return self._unless_absent("read", name, lambda: self.backend.size(name))

    def children(self, folder: str) -> list[str]:
        return self._unless_absent("list", folder, lambda: self.backend.children(folder)) or []

    def walk(self, folder: str = "") -> list[str]:
        return self._unless_absent("list", folder, lambda: list(self.backend.walk(folder))) or []

    def delete(self, name: str) -> None:
        self._unless_absent("delete", name, lambda: self.backend.delete(name))

    def each(self, call: Callable[[A], T], items: Sequence[A]) -> list[T]:
        """`call` on every item, at once where that hides latency."""
        return self.clock.parallel(call, items) if self.remote and len(items) > 1 else [call(item) for item in items]

    def back_off(self, losses: int) -> None:
        """Let a crowd thin out after losing a race several times running."""
        if losses > 1:
            self.clock.sleep(min(2**losses, 64) * (0.02 if self.remote else 0.0005) * self.clock.random())

    def poll_delays(self) -> Iterator[float]:
        """How long to sleep between looks for something new."""
        delay, longest = (0.02, 1.0) if self.remote else (0.002, 0.05)
        while True:
            yield delay
            delay = min(delay * 1.5, longest)

    def _unless_absent(self, verb: str, name: str, call: Callable[[], T]) -> T | None:
        def attempt() -> T | None:
            try:
                return call()
            except FileNotFoundError:
                return None

        return self._retry(verb, name, attempt)

    def _retry(self, verb: str, name: str, attempt: Callable[[], T]) -> T:
        attempts, waited = 0, 0.0
        while True:
            began = self.clock.now()
            try:
                return attempt()
            except SnapshotError:
                raise
            except Exception as error:
                attempts += 1
                waited += min(self.clock.now() - began, _PATIENCE / 3)  # a frozen process must not use it all up
                may_pass = isinstance(error, FileExistsError) or self.backend.may_pass(error)
                allowed = _ATTEMPTS_IF_THROTTLED if _THROTTLED.search(str(error)) else _ATTEMPTS
                if not may_pass or attempts >= allowed or waited >= _PATIENCE:
                    # A client's error may hold credentials, so it is not chained.
                    raise self._failure(verb, name, error) from (None if self.remote else error)
            self.clock.sleep(min(_FIRST_DELAY * 2**attempts, _LONGEST_DELAY) * self.clock.random())

    def _failure(self, verb: str, name: str, error: Exception) -> StorageError:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "Make room, then go on with mode='resume' (--resume); what was committed is kept."
        else:
            advice = "Check the path, the permissions and the connection, then try again."
        reason = self.backend.redact(f"{type(error).__name__}: {error}")
        return StorageError(f"Cannot {verb} {self.show(name)} ({reason}). {advice}")


class Upload:
    """A chunk on its way. A disk takes each part as it comes; an object store takes them together, with retries."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name = store, name
        self._draft: Draft | None = None
        self._parts: list[Any] = []

    def add(self, parts: Sequence[Any]) -> None:
        self._draft = self._draft or self._store._retry(
            "write", self.name, lambda: self._store.backend.draft(self.name)
        )
        if self._draft is None:
            self._parts += parts
            return
        with self._once():
            self._draft.add(parts)

    def publish(self) -> None:
        if self._draft is None:
            self._store.put(self.name, self._parts)
            return
        with self._once():
            self._draft.publish()

    def close(self) -> None:
        self._parts = []
        if self._draft:
            with contextlib.suppress(OSError):  # `clean` removes what stays
                self._draft.close()

    @contextlib.contextmanager
    def _once(self) -> Iterator[None]:
        """After a failed write or sync, nobody knows what the file holds."""
        try:
            yield
        except OSError as error:
            raise self._store._failure("write", self.name, error) from error


def open_store(path: PathLike, options: StorageOptions = None) -> Store:
    url = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(url, str) or not url or "\0" in url:
        raise InvalidArgumentError(f"A path must be a folder's name or a URL, not {path!r}.")
    if options is not None and not isinstance(options, Mapping):
        raise InvalidArgumentError(f"storage_options must be a dict, not a {type(options).__name__}.")
    scheme = urls.scheme_of(url)
    if scheme in (None, "file", "local"):
        backend = LocalBackend(os.path.expanduser(url.partition("://")[2] if scheme else url))
        return Store(backend, backend.root)
    remote = MemoryBackend(url, options) if scheme == "memory" else RemoteBackend(url, options)
    return Store(remote, urls.without_credentials(url).rstrip("/"))
