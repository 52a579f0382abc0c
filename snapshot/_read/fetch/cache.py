"""A local folder of frames from remote snapshots, shared by any number of processes.

A frame is a file named by its snapshot and checksum. Readers check what they find, so they need no lock, and a
half-written file does no harm. Writers lock the folder only to count their bytes, before they write them, so a crash
can only overcount.
"""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

from snapshot._arguments import PathLike, byte_count
from snapshot._notices import notice
from snapshot._storage import urls
from snapshot._storage.local import LocalBackend
from snapshot._storage.store import Store
from snapshot.errors import InvalidArgumentError

_FOLDER, _LOCK_FILE, _COUNT_FILE, _COUNT_BYTES = "snapshot-blocks", "lock", "bytes-used", 8
_FRAME_FILE = re.compile(r"[0-9a-z-]{1,32}-[0-9a-f]{16}\.block\Z")
_FULL_AFTER_EVICTING = 0.9  # each eviction lists the folder, so it makes room for many frames
_WRITE = os.O_WRONLY | os.O_NOFOLLOW
_LOCK_PATIENCE = 2.0
# The folder's lock is polled, which can starve a thread for as long as the others are busy. So threads queue here.
_turns = threading.Lock()


def _forget_turns() -> None:
    global _turns
    _turns = threading.Lock()


os.register_at_fork(after_in_child=_forget_turns)


class BlockCache:
    """Thread-safe and picklable. Trouble with the folder never fails a read."""

    def __init__(self, folder: str, limit: int | None) -> None:
        self._folder, self._limit = folder, limit
        self._complained = False
        self._patience = _LOCK_PATIENCE

    def get(self, snapshot: str, checksum: int) -> bytes | None:
        try:
            with open(self._path(snapshot, checksum), "rb", buffering=0) as file:
                return file.readall()
        except OSError:
            return None

    def put(self, snapshot: str, frames: list[tuple[int, Any]]) -> None:
        """Keep frames, given with their checksums."""
        try:
            files = [(self._path(snapshot, checksum), data) for checksum, data in frames]
            with self._locked() as count_file:
                files = [(path, data) for path, data in files if self._make_room(count_file, path, len(data))]
            for path, data in files:
                # It may have been evicted already, and is then no longer counted.
                with contextlib.suppress(FileNotFoundError), open(os.open(path, _WRITE), "wb") as file:
                    file.write(data)
        except OSError as error:
            if not self._complained:
                self._complained = True
                notice(f"cannot add to the cache at {self._folder} ({error}); reading goes on without it")

    def trim(self) -> None:
        """Come under the limit, which may be lower than the last user's."""
        with contextlib.suppress(OSError), self._locked() as count_file:
            self._reserve(count_file, 0)

    def _path(self, snapshot: str, checksum: int) -> str:
        return f"{self._folder}/{snapshot}-{checksum:016x}.block"

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        """The count's file. The lock is the kernel's, so it goes with its process."""
        import filelock  # slow to import

        os.makedirs(self._folder, exist_ok=True)
        lock = filelock.FileLock(f"{self._folder}/{_LOCK_FILE}", mode=0o666)
        with _turns:
            try:
                held = lock.acquire(timeout=self._patience, poll_interval=0.001)
            except filelock.Timeout:
                self._patience = 0  # its holder may be frozen, and must not slow every read
                raise TimeoutError("another process keeps it locked") from None
            self._patience = _LOCK_PATIENCE
            with held, _opened(f"{self._folder}/{_COUNT_FILE}") as count_file:
                yield count_file

    def _make_room(self, count_file: int, path: str, size: int) -> bool:
        """The file gets its size at once, so that whoever counts afresh counts it."""
        if fits := self._reserve(count_file, size):
            with _opened(path) as file:
                os.ftruncate(file, size)
        return fits

    def _reserve(self, count_file: int, size: int) -> bool:
        room = float("inf") if self._limit is None else self._limit - _COUNT_BYTES - size
        if room < 0:
            return False
        stored = os.pread(count_file, _COUNT_BYTES, 0)
        used = int.from_bytes(stored, "little", signed=True) if len(stored) == _COUNT_BYTES else -1
        if not 0 <= used <= min(room, 2**62):
            used = self._evict(room)
        os.pwrite(count_file, (used + size).to_bytes(_COUNT_BYTES, "little"), 0)
        return True

    def _evict(self, room: float) -> int:
        """Count the frames afresh, delete the oldest if they take more than `room`, and return the bytes left."""
        frames = []
        for entry in os.scandir(self._folder):
            if _FRAME_FILE.match(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(FileNotFoundError):
                    frames.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used = sum(size for _, size, _ in frames)
        for _, size, path in sorted(frames) if used > room else ():
            if used <= room * _FULL_AFTER_EVICTING:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_cache(store: Store, folder: PathLike | None, cache_bytes: int | str | None) -> BlockCache | None:
    """The cache that `load`'s arguments ask for. A snapshot on a disk needs none."""
    limit = None if cache_bytes is None else byte_count("cache_bytes", cache_bytes)
    if folder is None:
        if limit is not None:
            raise InvalidArgumentError("cache_bytes limits a cache, but there is none. Name its folder with cache=.")
        return None
    path = os.fspath(folder) if isinstance(folder, str | os.PathLike) else None
    if not isinstance(path, str) or not path or "\0" in path or urls.scheme_of(path):
        raise InvalidArgumentError("cache must be the path of a local folder, such as '/tmp/snapshot-cache'.")
    if isinstance(store.backend, LocalBackend):
        return None
    own = os.path.join(os.path.abspath(os.path.expanduser(path)), _FOLDER)
    try:
        os.makedirs(own, exist_ok=True)
    except OSError as error:
        raise InvalidArgumentError(f"Cannot keep a cache in {path} ({error}). Name a folder you can write.") from error
    cache = BlockCache(own, limit)
    cache.trim()
    return cache
