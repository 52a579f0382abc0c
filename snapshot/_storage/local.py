"""A folder on a disk or on NFS."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import io
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psutil
import pyarrow as pa

from snapshot._storage.backend import TEMP_SUFFIX, Backend
from snapshot.errors import CorruptError, FailedPreconditionError, StorageError

_PASSING = frozenset({errno.EINTR, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT, errno.EIO, errno.ENOENT})
_NO_LINKS = frozenset({errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV})
_WORTH_POOLING = 128 << 10
_NETWORK_MOUNTS = ("nfs", "fuse", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "weka", "9p", "autofs")
_PARTS_IN_A_WRITE = 512
_WORTH_WRITING_EARLY = 128 << 10
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)  # Linux has it, and `os` does not
_WHOLE, _START_WRITING = ctypes.c_int64(0), 2  # this neither waits nor takes an error from the sync


class LocalBackend(Backend):
    """It follows no link below its root: one in somebody else's snapshot could lead anywhere."""

    def __init__(self, root: str) -> None:
        self.root = os.path.abspath(root)
        self._has_existed = False

    def _path(self, name: str) -> str:
        """Its last part may still be a link, which is then replaced, removed or refused, as suits the call."""
        path = self.root
        for folder in name.split("/")[:-1]:
            if os.path.islink(path := f"{path}/{folder}"):
                raise _is_a_link(path)
        return f"{self.root}/{name}"

    def _folder(self, name: str) -> str:
        return self._path(f"{name.rstrip('/')}/" if name else "")

    def create(self, name: str, data: bytes) -> None:
        with contextlib.closing(self.draft(name)) as file:
            file.add([data])
            file.publish(rename=self._link)

    def _link(self, temp: str, path: str) -> None:
        try:
            os.link(temp, path)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            raise FailedPreconditionError(
                f"{self.root} is on a file system without hard links, so commits there cannot be atomic. "
                "Save to a disk, to NFS, or to the bucket's own URL rather than a mount of it."
            ) from error

    def put(self, name: str, parts: Sequence[Any], durable: bool) -> None:
        with contextlib.closing(self.draft(name)) as file:
            file.add(parts)
            file.publish(durable)

    def draft(self, name: str) -> "_TempFile":
        path = self._path(name)
        try:
            file = _TempFile(path)
        except FileNotFoundError:
            self._make_folder(os.path.dirname(path))
            file = _TempFile(path)
        self._has_existed = True
        return file

    def _make_folder(self, folder: str) -> None:
        """A straggler must not bring back a snapshot that was removed."""
        if folder == self.root and self._has_existed:
            if os.path.isdir(folder):
                return
            raise StorageError(f"{self.root} was removed while in use. Start again.")
        parent = os.path.dirname(folder)
        if not os.path.isdir(parent):
            self._make_folder(parent)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)
        _sync_folder(parent)

    def get(self, name: str) -> bytes:
        path = self._path(name)
        try:
            data = _read(path)
        except NotADirectoryError as error:
            raise FileNotFoundError(path) from error
        except FileNotFoundError:
            # NFS remembers "no such file" until the folder is opened again.
            os.close(os.open(os.path.dirname(path), os.O_RDONLY))
            data = _read(path)
        self._has_existed = True
        return data

    def get_range(self, name: str, start: int, stop: int) -> Any:
        """A copy. A read error in a mapped file is a signal, which would end the process."""
        with _open(self._path(name)) as file:
            if stop - start < _WORTH_POOLING:
                data = os.pread(file.fileno(), stop - start, start)
                if len(data) == stop - start:
                    return data
            # Arrow's pool reuses its memory, where new bytes would cost a fault for every page.
            buffer = memoryview(pa.allocate_buffer(max(min(stop, os.fstat(file.fileno()).st_size) - start, 0)))
            return pa.py_buffer(buffer[: read_into(file.fileno(), buffer, start)].toreadonly())

    def size(self, name: str) -> int:
        return os.lstat(self._path(name)).st_size

    def children(self, folder: str) -> list[str]:
        return os.listdir(self._folder(folder))

    def walk(self, folder: str) -> Iterator[str]:
        for parent, _, names in os.walk(self._folder(folder), onerror=_raise_unless_absent):
            yield from (os.path.relpath(os.path.join(parent, name), self.root) for name in names)

    def delete(self, name: str) -> None:
        os.unlink(self._path(name))

    def remove_empty_folders(self, folder: str) -> None:
        for parent, folders, _ in os.walk(self._folder(folder), topdown=False):
            for name in folders:
                with contextlib.suppress(OSError):  # it is not empty
                    os.rmdir(os.path.join(parent, name))

    def may_pass(self, error: Exception) -> bool:
        return isinstance(error, OSError) and error.errno in _PASSING

    def may_hang(self, has_deadline: bool) -> bool:
        return has_deadline or _is_on_a_network(self.root)


@functools.lru_cache(1 << 14)  # a mixture asks about each of its sources in turn
def _is_on_a_network(folder: str) -> bool:
    path = os.path.realpath(folder) + "/"
    mounts = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    nearest = max((point for point in mounts if path.startswith(point.rstrip("/") + "/")), key=len, default="")
    return mounts.get(nearest, "").startswith(_NETWORK_MOUNTS)


def read_into(descriptor: int, buffer: memoryview, offset: int) -> int:
    """Fill a buffer of bytes from a file, and return the count, which is short only if the file is."""
    filled = 0
    while filled < len(buffer) and (count := os.preadv(descriptor, [buffer[filled:]], offset + filled)):
        filled += count
    return filled


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def _is_a_link(path: str) -> CorruptError:
    return CorruptError(
        f"{path} is a symbolic link, and none is followed inside a snapshot. Remove it or, if you trust where it "
        "leads, copy the snapshot with `cp -RL`."
    )


def _open(path: str) -> io.FileIO:
    try:  # without O_NONBLOCK, opening a named pipe would wait for ever
        return io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK))
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _is_a_link(path) from None
        raise


def _read(path: str) -> bytes:
    with _open(path) as file:
        return file.readall() or b""


class _TempFile:
    def __init__(self, path: str) -> None:
        self._path, self._temp = path, f"{path}.{secrets.token_hex(6)}{TEMP_SUFFIX}"
        self._file = io.FileIO(self._temp, "x")

    def fileno(self) -> int:
        return self._file.fileno()

    def add(self, parts: Sequence[Any]) -> None:
        for start in range(0, len(parts), _PARTS_IN_A_WRITE):
            group = parts[start : start + _PARTS_IN_A_WRITE]
            written = os.writev(self._file.fileno(), group)
            for part in group:  # whatever a short write left
                while written < len(part):
                    written += os.write(self._file.fileno(), memoryview(part)[written:])
                written -= len(part)
        if _sync_file_range and sum(map(len, parts)) >= _WORTH_WRITING_EARLY:
            _sync_file_range(self._file.fileno(), _WHOLE, _WHOLE, _START_WRITING)  # `publish` has less to wait for

    def publish(self, durable: bool = True, rename: Callable[[str, str], None] | None = None) -> None:
        if durable:
            _sync(self._file.fileno())
        self._file.close()
        (rename or os.replace)(self._temp, self._path)
        if durable:
            _sync_folder(os.path.dirname(self._path))

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError), contextlib.closing(self._file):
            os.unlink(self._temp)


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache. Its network mounts refuse the call that does not."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _sync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems sync folders by themselves, and refuse the call
            raise
    finally:
        os.close(descriptor)
