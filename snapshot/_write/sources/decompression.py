"""Files that are compressed as a whole. Their first bytes say how, whatever their names say."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

import zstandard

from snapshot.errors import InputError, SnapshotError

SUFFIXES = frozenset({"gz", "gzip", "zst", "zstd", "bz2", "xz"})
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08[\0-\x1f])|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
)
_ZSTD_STEP = 2 << 10  # which expands to 64 MiB at the most


class DamagedStream(InputError):
    """A reader that knows how far it came says so with `after`."""

    def after(self, place: str) -> InputError:
        return InputError(str(self).replace(" is cut off or damaged", f" is cut off or damaged after {place}", 1))


def codec_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def decompressed(stored: io.BufferedReader, codec: str, shown: str) -> io.BufferedReader:
    return io.BufferedReader(_Decompressed(stored, codec, shown), 1 << 16)


class _Streams:
    """Streams laid end to end. `bz2.open` and `lzma.open` take a damaged later one for the end of the file."""

    def __init__(self, stored: io.BufferedReader, new_stream: Callable[[], Any], padding: bytes = b"\0") -> None:
        self._padding = padding
        self._stored, self._new_stream, self._stream = stored, new_stream, new_stream()

    def read(self, count: int) -> bytes:
        while True:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data.lstrip(self._padding)
                while not data:
                    if not (more := self._stored.read1(1 << 16)):
                        return b""
                    data = more.lstrip(self._padding)
                self._stream = self._new_stream()
            elif self._stream.needs_input and not (data := self._stored.read1(1 << 16)):
                raise EOFError("it ends in the middle of a stream")
            if expanded := self._stream.decompress(data, count):
                return bytes(expanded)


class _ZstdFrame:
    """As `bz2.BZ2Decompressor`. zstandard's own readers take a cut-off frame for the end of the file.

    Its `decompressobj` knows where a frame ends, but has no limit on what it gives, so it is fed a little at a time.
    """

    def __init__(self, context: zstandard.ZstdDecompressor) -> None:
        self._frame = context.decompressobj()
        self._input = self._output = memoryview(b"")

    @property
    def eof(self) -> bool:
        return self._frame.eof and not self._output

    @property
    def needs_input(self) -> bool:
        return not self._input and not self._output

    @property
    def unused_data(self) -> bytes:
        return self._frame.unused_data + self._input

    def decompress(self, data: bytes, count: int) -> memoryview:
        if data:
            self._input = memoryview(data)
        while self._input and not self._output and not self._frame.eof:
            self._output = memoryview(self._frame.decompress(self._input[:_ZSTD_STEP]))
            self._input = self._input[_ZSTD_STEP:]
        expanded, self._output = self._output[:count], self._output[count:]
        return expanded


class _Decompressed(io.RawIOBase):
    def __init__(self, stored: io.BufferedReader, codec: str, shown: str) -> None:
        self._codec, self._shown = codec, shown
        self._read: Callable[[int], bytes]
        if codec == "zstd":
            context = zstandard.ZstdDecompressor(max_window_size=1 << zstandard.WINDOWLOG_MAX)
            self._read = _Streams(stored, lambda: _ZstdFrame(context), padding=b"").read
        elif codec == "gzip":
            self._read = gzip.open(stored).read1  # noqa: SIM115
        else:
            self._read = _Streams(stored, bz2.BZ2Decompressor if codec == "bz2" else lzma.LZMADecompressor).read

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(len(buffer))
        except SnapshotError:
            raise
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
            if getattr(error, "errno", None):  # the disk's, not the decompressor's
                raise
            raise DamagedStream(
                f"{self._shown} is cut off or damaged ({self._codec}: {error}). Copy or download it again."
            ) from None
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True
