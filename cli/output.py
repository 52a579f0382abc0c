"""Where `load` writes: standard output, a pipe or device, or a file that appears whole or not at all."""

import contextlib
import os
import re
import select
import signal
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from snapshot import InvalidArgumentError, StorageError

FORMATS = ("jsonl", "csv", "arrow", "parquet")
_FORMAT_OF_SUFFIX = {f".{name}": name for name in FORMATS} | {
    "": "jsonl",
    ".ndjson": "jsonl",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".pq": "parquet",
}
_COMPRESSED = (".gz", ".zst", ".bz2", ".xz")
# In UTF-8, what a terminal would obey: all control characters but tabs and line ends.
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\r(?!\n)")
_RANGE = re.compile(r"\{\d+\.\.\d+\}")


class Destination:
    def __init__(self, name: str | None, format_: str | None, storage_options: dict[str, Any] | None = None) -> None:
        self._name, self._storage_options = None if name in ("-", "/dev/stdout") else name, storage_options
        if name is not None and (not name or name.endswith(os.sep) or os.path.isdir(name) or _RANGE.search(name)):
            raise InvalidArgumentError("-o names one file. For a folder of shards, use `snapshot export`.")
        path = Path((self._name or "").lower())
        self._compression = path.suffix if path.suffix in _COMPRESSED else None
        self.suffix = Path(path.stem).suffix if self._compression else path.suffix
        self._is_a_url = "://" in (self._name or "")
        self.is_atomic = self._name is not None and not _is_a_stream(self._name)
        if not format_ and self.suffix not in _FORMAT_OF_SUFFIX and self.is_atomic:
            raise InvalidArgumentError(
                f"{name} does not say which format to write. End it in .{', .'.join(FORMATS)}, or give --format."
            )
        self.format = format_ or _FORMAT_OF_SUFFIX.get(self.suffix, "jsonl")
        self.is_binary = self.format in ("arrow", "parquet")
        self._watcher = select.poll()

    def check_is_read(self) -> None:
        """Raises if it is a pipe whose reader has gone."""
        if any(events & select.POLLERR for _, events in self._watcher.poll(0)):
            raise BrokenPipeError

    @contextlib.contextmanager
    def opened(self) -> Iterator[Callable[[bytes], None]]:
        """A function that writes. Nothing is buffered, so what it has returned from is out."""
        with self._upload() if self._is_a_url else self._writer() as write:
            if not self._compression:
                yield write
                return
            compressor, flush_mode = _compressor(self._compression)

            def compress(data: bytes) -> None:
                write(compressor.compress(data))
                if flush_mode and not self.is_atomic:
                    write(compressor.flush(flush_mode))

            yield compress
            write(compressor.flush())

    @contextlib.contextmanager
    def _upload(self) -> Iterator[Callable[[bytes], Any]]:
        from snapshot._storage.whole_file import whole_file

        with _unwinding_when_terminated(), whole_file(str(self._name), self._storage_options) as file:
            yield file.write

    @contextlib.contextmanager
    def _writer(self) -> Iterator[Callable[[bytes], Any]]:
        with self._descriptor() as descriptor:
            is_terminal = os.isatty(descriptor)
            if is_terminal and (self.is_binary or self._compression):
                raise InvalidArgumentError("This output is binary, and a terminal cannot show it. Use -o or a pipe.")
            self._watcher.register(descriptor, select.POLLERR)

            def write(data: bytes) -> None:
                rest = memoryview(_escaped(data) if is_terminal else data)
                with self._naming_the_output():
                    while rest:
                        rest = rest[os.write(descriptor, rest) :]

            yield write

    @contextlib.contextmanager
    def _descriptor(self) -> Iterator[int]:
        if self._name is None:
            yield sys.stdout.fileno()
            return
        final = Path(self._name).resolve()  # a link stays a link
        draft = final.with_name(f".{final.name[:50]}.{os.urandom(4).hex()}.tmp")
        with contextlib.ExitStack() as stack:
            if self.is_atomic:
                stack.enter_context(_unwinding_when_terminated())
            with self._naming_the_output():
                name, mode = (str(draft), "xb") if self.is_atomic else (self._name, "ab")
                file = stack.enter_context(open(name, mode, buffering=0))
                if self.is_atomic:
                    stack.callback(draft.unlink, missing_ok=True)
                    if final.exists():
                        draft.chmod(stat.S_IMODE(final.stat().st_mode))
            yield file.fileno()
            if self.is_atomic:
                with self._naming_the_output():
                    os.fsync(file.fileno())
                    draft.replace(final)

    @contextlib.contextmanager
    def _naming_the_output(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise StorageError(f"Cannot write to {self._name or 'standard output'}: {error.strerror}.") from error


def _escaped(text: bytes) -> bytes:
    """In JSON's way, so that JSON keeps its value."""
    return _CONTROL.sub(lambda match: b"\\u%04x" % match[0][-1], text)


def _is_a_stream(name: str) -> bool:
    """Whether it is to be written into, rather than replaced."""
    is_a_descriptor = os.path.abspath(name).startswith(("/dev/fd/", "/dev/stderr", "/proc/self/fd/"))
    return is_a_descriptor or (os.path.exists(name) and not os.path.isfile(name))


def _compressor(suffix: str) -> tuple[Any, int | None]:
    """A compressor, and the argument that makes it flush without ending, if it has one."""
    import bz2
    import lzma
    import zlib

    import zstandard

    if suffix == ".gz":
        return zlib.compressobj(wbits=16 + zlib.MAX_WBITS), zlib.Z_SYNC_FLUSH
    if suffix == ".zst":
        return zstandard.ZstdCompressor(write_checksum=True).compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK
    return bz2.BZ2Compressor() if suffix == ".bz2" else lzma.LZMACompressor(), None


@contextlib.contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """By default these signals end the process at once, which would leave the draft behind."""
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
