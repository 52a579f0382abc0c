"""A snapshot's folder or prefix, with passing faults retried and unknown outcomes settled."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from snapshot._arguments import PathLike, StorageOptions
from snapshot._storage import urls
from snapshot._storage.backend import Backend, Draft
from snapshot._storage.buckets import BucketBackend, GcsBackend, S3Backend
from snapshot._storage.clock import Clock
from snapshot._storage.local import LocalBackend
from snapshot._storage.remote import MemoryBackend, RemoteBackend
from snapshot._storage.request import Requests, failure, once
from snapshot._storage.web import HttpBackend
from snapshot.errors import FailedPreconditionError, InvalidArgumentError, SnapshotError

A = TypeVar("A")
T = TypeVar("T")

_PROBES = 3
_BACKENDS = {"s3": S3Backend, "gcs": GcsBackend, "azure": BucketBackend, "http": HttpBackend}


class Store:
    """Picklable, and safe to use from many threads. `url` is safe to show.

    A request that takes longer than `timeout` raises an error that is both `WaitTimeoutError` and `StorageError`.
    """

    def __init__(self, backend: Backend, url: str, clock: Clock | None = None, timeout: float = math.inf) -> None:
        self.backend, self.url, self.clock = backend, url, clock or Clock()
        self._requests = Requests(backend, self.clock, timeout)

    def with_timeout(self, timeout: float) -> "Store":
        return self if timeout == self._requests.timeout else Store(self.backend, self.url, self.clock, timeout)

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

        unsettled: list[Exception] = []  # kept between attempts, so that a failed read repeats only the read

        def attempt() -> bytes | None:
            if not unsettled:
                error = self._try_create(name, data)
                if error is None:
                    return None
                if not isinstance(error, FileExistsError) and not self.backend.may_pass(error):
                    raise error
                unsettled.append(error)
            held = _or_none(lambda: self.backend.get(name))
            if held is None:
                raise unsettled.pop()
            return None if held == data else held

        return self.request("write", name, attempt)

    def check_can_create(self) -> None:
        if not self.backend.can_create:
            raise FailedPreconditionError(
                f"{self.url} is on a store that cannot create a file atomically, so it can be read but not written. "
                "Save to a folder, S3, GCS or Azure, and copy the snapshot there."
            )

    def check_is_atomic(self, name: str, data: bytes) -> None:
        """Some servers ignore the condition, so try to create a name that exists, with the bytes that it has."""
        for _ in range(_PROBES if self.remote else 0):
            refusal = self.request("write", name, functools.partial(self._try_create, name, data))
            if isinstance(refusal, FileExistsError):
                return
            if refusal:  # in other words, or a passing fault
                continue
            raise FailedPreconditionError(
                f"The store behind {self.url} ignores conditional writes, so commits there would overwrite each "
                "other. Upgrade the server (MinIO has them since 2025), or save elsewhere and copy the snapshot there."
            )

    def _try_create(self, name: str, data: bytes) -> Exception | None:
        try:
            self.backend.create(name, data)
        except SnapshotError:
            raise
        except Exception as error:
            return error
        return None

    def put(self, name: str, parts: Sequence[Any], durable: bool = True) -> None:
        self.request("write", name, lambda: self.backend.put(name, parts, durable), sum(map(len, parts)))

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
        return self.request(verb, name, lambda: _or_none(call))

    def request(self, verb: str, name: str, attempt: Callable[[], T], size: int = 0) -> T:
        """Call the backend until it succeeds, or fails for good."""
        return self._requests.run(f"{verb} {self.show(name)}", attempt, size)


def _or_none(call: Callable[[], T]) -> T | None:
    try:
        return call()
    except FileNotFoundError:
        return None


class Upload:
    """A chunk on its way. A disk takes each part as it comes; an object store takes them together, with retries."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name = store, name
        self._draft: Draft | None = None
        self._parts: list[Any] = []

    def add(self, parts: Sequence[Any]) -> None:
        self._draft = self._draft or self._store.request(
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
            raise failure(self._store.backend, f"write {self._store.show(self.name)}", error) from error


def open_store(path: PathLike, options: StorageOptions = None, timeout: float = math.inf) -> Store:
    url = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(url, str) or not url or "\0" in url:
        raise InvalidArgumentError(f"A path must be a folder's name or a URL, not {path!r}.")
    if options is not None and not isinstance(options, Mapping):
        raise InvalidArgumentError(f"storage_options must be a dict, not a {type(options).__name__}.")
    scheme = urls.scheme_of(url)
    if scheme is None or scheme in ("file", "local"):
        backend = LocalBackend(os.path.expanduser(url.partition("://")[2] if scheme else url))
        return Store(backend, backend.root, timeout=timeout)
    shown = urls.without_credentials(url).rstrip("/")
    kind = MemoryBackend if scheme == "memory" else _BACKENDS.get(urls.EXTRAS.get(scheme, ""), RemoteBackend)
    urls.import_client(url)
    # Some clients go to the network as they are made: to log in, or to read an archive's index.
    remote = once(f"open {shown}", lambda: kind(url, options), timeout)
    return Store(remote, shown, timeout=timeout)
