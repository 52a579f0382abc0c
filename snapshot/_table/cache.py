"""A local folder of frames from remote snapshots, shared by any number of processes.

A frame is a file named by its snapshot and checksum. Readers check what they find, so they need no lock, and a
half-written file does no harm. Writers lock the folder and count their bytes first, so a crash can only overcount.
"""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from snapshot._arguments import PathLike, byte_count
from snapshot._notices import notice
from snapshot._storage import urls
from snapshot._storage.local import LocalBackend
from snapshot._storage.store import Store
from snapshot.errors import InvalidArgumentError

_FOLDER, _COUNT_FILE, _COUNT_BYTES = "snapshot-blocks", "bytes-used", 8
_FRAME_FILE = re.compile(r"[0-9a-z-]{1,32}-[0-9a-f]{16}\.block\Z")
_FULL_AFTER_EVICTING = 0.9  # each eviction lists the folder, so it makes room for many frames
_LOCK_PATIENCE = 2.0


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
            with self._locked() as count_file:
                for checksum, data in frames:
                    if self._reserve(count_file, len(data)):
                        with open(os.open(self._path(snapshot, checksum), _REWRITE, 0o666), "wb") as file:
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
        os.makedirs(self._folder, exist_ok=True)
        count_file = os.open(f"{self._folder}/{_COUNT_FILE}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            deadline = time.monotonic() + self._patience
            while not _try_to_lock(count_file):
                if time.monotonic() > deadline:
                    self._patience = 0  # its holder may be frozen, and must not slow every read
                    raise TimeoutError("another process keeps it locked")
                time.sleep(0.001)
            self._patience = _LOCK_PATIENCE
            try:
                yield count_file
            finally:
                fcntl.flock(count_file, fcntl.LOCK_UN)  # closing would not do it if a fork has copied the descriptor
        finally:
            os.close(count_file)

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


_REWRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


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
