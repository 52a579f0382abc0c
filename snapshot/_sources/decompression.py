"""Files that are compressed as a whole. Their first bytes say how, whatever their names say."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from snapshot.errors import InputError, SnapshotError

SUFFIXES = frozenset({"gz", "gzip", "zst", "zstd", "bz2", "xz"})
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08[\0-\x1f])|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
)


class DamagedStream(InputError):
    """A reader that knows how far it came says so with `after`."""

    def after(self, place: str) -> InputError:
        return InputError(str(self).replace(" is cut off or damaged", f" is cut off or damaged after {place}", 1))


def codec_of(head: bytes) -> str | None:
    match = _MAGIC.match(head)
    return match.lastgroup if match else None


def decompressed(stored: io.BufferedReader, codec: str, shown: str) -> io.BufferedReader:
    return io.BufferedReader(_Decompressed(stored, codec, shown), 1 << 16)


class _Decompressed(io.RawIOBase):
    def __init__(self, stored: io.BufferedReader, codec: str, shown: str) -> None:
        self._codec, self._shown = codec, shown
        self._read: Callable[[int], bytes]
        if codec == "zstd":  # unlike the zstandard package, Arrow notices a cut-off frame
            arrow = pa.CompressedInputStream(stored, "zstd")
            self._read = lambda count: arrow.read(min(count, 1 << 16))
        else:
            module: Any = {"gzip": gzip, "bz2": bz2, "xz": lzma}[codec]
            self._read = module.open(stored).read1

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._read(len(buffer))
        except SnapshotError:
            raise
        except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
            raise DamagedStream(
                f"{self._shown} is cut off or damaged ({self._codec}: {error}). Copy or download it again."
            ) from None
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True
