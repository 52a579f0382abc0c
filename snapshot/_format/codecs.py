"""The codecs. Each frame stands alone, and frames end to end are one valid stream of the codec."""

import dataclasses
import functools
import threading
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import pyarrow as pa
import zstandard

from snapshot.errors import InvalidArgumentError

Buffer: TypeAlias = Any  # anything with the buffer protocol and a length in bytes

_ZSTD_LEVEL = _GZIP_LEVEL = 1
_ZSTD_SEARCH = {"hash_log": 15}  # a larger table than the level's own: up to 3% smaller, and nearly as quick
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_LEAST_SAMPLE, _MOST_SAMPLE = 16 << 10, 256 << 10
_WORTH_COMPRESSING = 0.95

_per_thread = threading.local()  # zstd's contexts are not thread-safe, and costly to make


@dataclasses.dataclass(frozen=True)
class Codec:
    name: str
    suffix: str
    compress: Callable[[list[Buffer]], list[Buffer]]
    decompress: Callable[[Buffer, int], Buffer]  # the second argument is the size that must come out
    decompresses_runs: bool = False  # whether one call for many frames is quicker than a call for each


def _zstd_compress(frames: list[Buffer], **search: int) -> list[Buffer]:
    compressors = vars(_per_thread).setdefault("compressors", {})
    if (key := tuple(search.items())) not in compressors:
        settings = zstandard.ZstdCompressionParameters.from_level(
            _ZSTD_LEVEL, source_size=_MOST_SAMPLE, write_content_size=1, **(search or _ZSTD_SEARCH)
        )
        compressors[key] = zstandard.ZstdCompressor(compression_params=settings)
    compressor = compressors[key]
    if len(frames) > 1 and all(map(len, frames)) and "multi_compress_to_buffer" in zstandard.backend_features:
        # One call gives up the GIL once; winning it back from a busy producer takes 5 ms each time.
        packed = compressor.multi_compress_to_buffer(frames)
        return [packed[i].tobytes() for i in range(len(frames))]
    return [compressor.compress(frame) for frame in frames]


def _zstd_decompress(frames: Buffer, size: int) -> pa.Buffer:
    """Arrow's pool has huge pages. In `bytes`, the page faults of a shuffle's window cost more than decompressing."""
    return pa.decompress(frames, size, "zstd")


def _gzip_compress(frames: list[Buffer]) -> list[Buffer]:
    return [zlib.compress(frame, _GZIP_LEVEL, _GZIP_WINDOW) for frame in frames]


def _gzip_decompress(frames: Buffer, size: int) -> Buffer:
    return pa.CompressedInputStream(pa.BufferReader(frames), "gzip").read_buffer(size + 1)


def _snappy_compress(frames: list[Buffer]) -> list[Buffer]:
    import snappy

    return [snappy.StreamCompressor().add_chunk(bytes(frame)) for frame in frames]


def _snappy_decompress(frame: Buffer, size: int) -> Buffer:
    import snappy

    return snappy.StreamDecompressor().decompress(bytes(frame))


ZSTD = Codec("zstd", ".arrows.zst", _zstd_compress, _zstd_decompress, decompresses_runs=True)
NONE = Codec("none", ".arrows", lambda frames: frames, lambda frame, size: frame)
CODECS = {
    codec.name: codec
    for codec in (
        ZSTD,
        Codec("snappy", ".arrows.sz", _snappy_compress, _snappy_decompress),
        Codec("gzip", ".arrows.gz", _gzip_compress, _gzip_decompress),
        NONE,
    )
}
_BY_SUFFIX = {codec.suffix: codec for codec in CODECS.values()}
AUTO = "auto"

# Numbers seldom repeat in long runs. There, hardly searching for matches is quicker, both ways, and smaller too.
_ZSTD_HASTY = dataclasses.replace(ZSTD, compress=functools.partial(_zstd_compress, hash_log=6, min_match=7))
# Text skips the shortest matches, as the level itself does in larger frames: 2% larger, and a tenth quicker.
_ZSTD_TEXT = dataclasses.replace(ZSTD, compress=functools.partial(_zstd_compress, hash_log=15, min_match=7))


def compression_named(name: object) -> str:
    """The canonical spelling of a `compression` argument."""
    spelled = "none" if name is None else name.lower() if isinstance(name, str) else None
    if spelled != AUTO and spelled not in CODECS:
        raise InvalidArgumentError(f"Unknown compression {name!r}. Use one of: {', '.join([AUTO, *CODECS])}.")
    return spelled


def choose_codec(compression: str, pieces: list[Buffer], is_text: bool = False) -> Codec:
    """By a sample of a block, to which each of its pieces gives its share."""
    most, codecs = (2 * _LEAST_SAMPLE, [_ZSTD_TEXT]) if is_text else (_MOST_SAMPLE, [_ZSTD_HASTY, ZSTD])
    share = most / max(sum(map(len, pieces)), most)
    sample = b"".join(memoryview(piece)[: int(len(piece) * share)] for piece in pieces)
    if compression not in (AUTO, ZSTD.name) or len(sample) < _LEAST_SAMPLE:
        return CODECS.get(compression, ZSTD)
    sizes = {codec: len(codec.compress([sample])[0]) for codec in codecs}
    best = min(sizes, key=sizes.__getitem__)
    return NONE if compression == AUTO and sizes[best] >= _WORTH_COMPRESSING * len(sample) else best


def codec_of(file: str) -> Codec:
    return _BY_SUFFIX[file[file.rindex(NONE.suffix) :]]
