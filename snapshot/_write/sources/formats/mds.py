"""MosaicML Streaming's shards.

A shard holds its number of samples, the offset of each and of the end, its columns as JSON, and then the samples. A
sample holds the sizes of its values that have no fixed size, and then the values.
"""

import contextlib
import copy
import hashlib
import io
import itertools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from snapshot._write.sources.formats.mds_shards import ShardFile, refuse_encoding
from snapshot._write.sources.formats.mds_values import UNREADABLE, Decoder, decoder_of
from snapshot._write.sources.formats.reader import Reader, in_pieces, spread_evenly
from snapshot._write.sources.formats.signatures import why_not_read
from snapshot._write.sources.input_file import InputFile, read_up_to
from snapshot._write.sources.source import BadItem, Piece
from snapshot.errors import InputError, SnapshotError


class _Columns(msgspec.Struct):
    version: int
    column_names: list[str]
    column_encodings: list[str]
    column_sizes: list[int | None]


@dataclass(frozen=True)
class _ShardHeader:
    offsets: np.ndarray[Any, Any]
    columns: _Columns


class MdsReader(Reader):
    lenient = True
    usual_item_bytes = 8 << 10
    is_for_map = False
    _listed: Mapping[str, ShardFile] = {}

    def with_indexes(self, indexes: Mapping[str, Any]) -> Self:
        self._listed = indexes
        return self

    def for_map(self) -> Self:
        reader = copy.copy(self)
        reader.is_for_map = True
        return reader

    def can_split(self, file: InputFile) -> bool:
        return file.root.seekable and _is_plain(file)

    def counts(self, file: InputFile, start: int, stop: int) -> list[int]:
        return [len(spread_evenly(len(_header(file).offsets) - 1, file, start, stop))]

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        if not start and file.identity in self._listed:
            _check_hash(file, self._listed[file.identity].hashes)
        return in_pieces(self._samples(file, start, stop))

    def _samples(self, file: InputFile, start: int, stop: int) -> Iterator[tuple[Any, int]]:
        is_whole = not start and stop >= file.units
        with _opened(file, stop - start) as content:
            header = _read_header(file, content) if is_whole else _header(file)
            decode = _SampleDecoder(file, header.columns, self.is_for_map)
            samples = spread_evenly(len(header.offsets) - 1, file, start, stop)
            offsets = header.offsets[samples.start : samples.stop + 1]
            if not is_whole:
                content.seek(int(offsets[0]))
            for number, size in enumerate(np.diff(offsets).tolist(), samples.start + 1):
                if len(data := read_up_to(content, size)) < size:
                    raise _damaged(file, f"it ends in sample {number:,}")
                yield decode(data, number), size
            if is_whole and content.read(1):  # this also brings a compressed file to its checksum
                raise _damaged(file, "there is data after its last sample")


class _SampleDecoder:
    def __init__(self, file: InputFile, columns: _Columns, for_map: bool) -> None:
        self._file, self._names, self._sizes = file, columns.column_names, columns.column_sizes
        self._head = struct.Struct(f"<{sum(not size for size in self._sizes)}I")
        self._decoders: list[Decoder] = []
        for name, encoding in zip(self._names, columns.column_encodings, strict=True):
            if (decoder := decoder_of(encoding, for_map)) is None:
                raise refuse_encoding(file.shown, name, encoding)
            self._decoders.append(decoder)

    def __call__(self, data: bytes, number: int) -> dict[str, Any] | BadItem:
        if len(data) < self._head.size:
            raise _damaged(self._file, f"sample {number:,} is too short")
        given = iter(self._head.unpack_from(data))
        ends = list(itertools.accumulate((size or next(given) for size in self._sizes), initial=self._head.size))
        if ends[-1] != len(data):
            raise _damaged(self._file, f"the values of sample {number:,} do not add up to its size")
        row = {}
        for name, decode, start, stop in zip(self._names, self._decoders, ends, ends[1:], strict=False):
            try:
                row[name] = decode(data[start:stop])
            except SnapshotError:
                raise
            except UNREADABLE as error:
                return BadItem(InputError(f"{name!r} in row {number} of {self._file.shown} cannot be read: {error}."))
        return row


def _is_plain(file: InputFile) -> bool:
    """The name comes first: a count of samples may look like the start of a compressed file."""
    return file.name.endswith(".mds") or not (file.name.endswith((".br", ".snappy")) or file.is_compressed)


@contextlib.contextmanager
def _opened(file: InputFile, ahead: int) -> Iterator[io.BufferedReader]:
    """Brotli and Snappy have no first bytes to be known by."""
    suffix = file.name.rpartition(".")[2]
    with file.open_stored(ahead) if _is_plain(file) or suffix in ("br", "snappy") else file.open() as content:
        if suffix not in ("br", "snappy"):
            yield content
            return
        import snappy

        try:
            data = (
                pa.CompressedInputStream(content, "brotli").read()
                if suffix == "br"
                else snappy.uncompress(content.read())
            )
        except SnapshotError:
            raise
        except (OSError, pa.ArrowException, snappy.UncompressError) as error:
            raise _damaged(file, f"it cannot be expanded ({error or suffix})") from None
        yield io.BufferedReader(io.BytesIO(data))


def _header(file: InputFile) -> _ShardHeader:
    def read() -> _ShardHeader:
        with _opened(file, 1 << 16) as content:
            return _read_header(file, content)

    return file.remember("header", read)


def _read_header(file: InputFile, content: io.BufferedReader) -> _ShardHeader:
    count = int.from_bytes(content.read(4), "little")
    table_end = 4 * (count + 2)
    table = b"" if _is_plain(file) and table_end > file.size else read_up_to(content, table_end - 4)
    if len(table) < table_end - 4:
        raise _damaged(file, "it ends in its table of samples")
    offsets = np.frombuffer(table, "<u4").astype(np.int64)
    if offsets[0] < table_end or (np.diff(offsets) < 0).any():
        raise _damaged(file, "its samples are out of order")
    if _is_plain(file) and offsets[-1] != file.size:
        raise _damaged(file, f"it has {file.size:,} bytes, not the {offsets[-1]:,} of its samples")
    try:
        columns = msgspec.json.decode(read_up_to(content, int(offsets[0]) - table_end), type=_Columns)
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise _damaged(file, f"its columns are not described ({error})") from None
    lengths = {len(columns.column_names), len(set(columns.column_names)), len(columns.column_encodings)}
    if columns.version != 2:
        raise _damaged(file, f"it has version {columns.version}, not 2")
    if lengths != {len(columns.column_sizes)} or any(size and size < 0 for size in columns.column_sizes):
        raise _damaged(file, "its columns' names, encodings and sizes do not agree")
    return _ShardHeader(offsets, columns)


def _check_hash(file: InputFile, hashes: Mapping[str, str]) -> None:
    """One is enough, and xxHash is the quickest."""
    quick = [name for name in hashes if name in xxhash.algorithms_available]
    others = [name for name in hashes if name in hashlib.algorithms_guaranteed and not name.startswith("shake")]
    if name := next(iter(quick + others), None):
        digest = getattr(xxhash if quick else hashlib, name)()
        with file.open_stored() as stored:
            while data := stored.read(1 << 20):
                digest.update(data)
        if digest.hexdigest() != hashes[name]:
            raise _damaged(file, f"it does not match the {name} hash in index.json")


def _damaged(file: InputFile, reason: str) -> InputError:
    advice = why_not_read(file.stored_head) or "It may be cut off or damaged. Copy or write it again."
    return InputError(f"Cannot read {file.shown} as mds: {reason}. {advice}")
