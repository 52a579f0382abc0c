"""TensorFlow's record framing, and the codecs that it wraps a whole file in."""

import contextlib
import io
import itertools
import struct
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from snapshot._arguments import import_extra
from snapshot._write.sources import decompression
from snapshot._write.sources.formats import tf_protos
from snapshot._write.sources.formats.indexed import IndexedReader
from snapshot._write.sources.formats.reader import PIECE_BYTES, in_pieces
from snapshot._write.sources.formats.signatures import unreadable
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.source import BadItem, Piece
from snapshot.errors import InputError

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_LARGEST_RECORD = 2 << 30  # protobuf's own limit
_crc32c: Callable[[bytes], int] = import_extra("google_crc32c", "tfrecord", tf_protos.PURPOSE).value
_DecodeError: type[Exception] = tf_protos.protobuf("message").DecodeError


class RecordReader(IndexedReader):
    """A format whose rows are each `records_per_row` records."""

    records_per_row = 1

    @abstractmethod
    def row(self, records: list[bytes]) -> Any:
        """Raises ValueError or protobuf's DecodeError, with words that follow "The record ..."."""

    def can_split(self, file: InputFile) -> bool:
        return file.is_local and _length_in(file.stored_head) is not None

    def walk(self, file: InputFile) -> Iterator[int]:
        with file.open_stored() as stored:
            for number in itertools.count():
                offset = stored.tell()
                if (length := _length_in(stored.read(_HEADER.size))) is None:
                    return
                if number % self.records_per_row == 0:
                    yield offset
                stored.seek(length + _FOOTER.size, io.SEEK_CUR)

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        if span := self.item_bytes(file, start, stop):
            yield from in_pieces(self._rows(file, *span))

    def _rows(self, file: InputFile, offset: int, stop: float) -> Iterator[tuple[Any, int]]:
        with _opened(file, offset) as content:
            while offset < stop and content.peek(1):
                place, records, intact = f"at byte {offset} of {file.shown}", [], True
                for _ in range(self.records_per_row):
                    body, checksum = _record(content, offset, file)
                    records.append(body)
                    intact &= checksum == _masked_crc(body)
                    offset += _HEADER.size + len(body) + _FOOTER.size
                try:
                    if not intact:
                        raise ValueError("is damaged: its checksum does not match")
                    row = self.row(records)
                except _DecodeError:
                    row = BadItem(InputError(f"The record {place} is not the protocol buffer that it should be."))
                except ValueError as error:
                    row = BadItem(InputError(f"The record {place} {error}."))
                yield row, sum(map(len, records))


def count_records(file: InputFile) -> int:
    """Without parsing them. Raises `InputError` where their framing is damaged."""
    count = 0
    with _opened(file, 0) as content:
        while content.peek(1):
            _record(content, 0, file)
            count += 1
    return count


def _record(content: io.BufferedReader, offset: int, file: InputFile) -> tuple[bytes, int]:
    length = _length_in(content.read(_HEADER.size))
    if length is not None and length <= _LARGEST_RECORD:
        body, footer = content.read(length), content.read(_FOOTER.size)
        if len(footer) == _FOOTER.size:
            return body, _FOOTER.unpack(footer)[0]
    raise _damaged(file, f"there is no whole record at byte {offset}")


def _damaged(file: InputFile, reason: object) -> InputError:
    return unreadable(file, "tfrecord", reason)


def _masked_crc(data: bytes) -> int:
    crc = _crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _length_in(header: bytes) -> int | None:
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return length if checksum == _masked_crc(header[:8]) else None


@contextlib.contextmanager
def _opened(file: InputFile, offset: int) -> Iterator[io.BufferedReader]:
    """`Dataset.save` records its codec nowhere, so the first bytes have to tell."""
    file.refuse_if_empty_but_compressed()
    head = file.stored_head
    with file.open_stored() as stored:
        if not head or _length_in(head) is not None:
            if offset:
                stored.seek(offset)
            yield stored
        elif codec := decompression.codec_of(head):
            yield decompression.decompressed(stored, codec, file.shown)
        else:
            is_zlib = head[0] == 0x78 and int.from_bytes(head[:2]) % 31 == 0
            yield io.BufferedReader(_Joined((_zlib_blocks if is_zlib else _snappy_blocks)(stored, file)))


def _zlib_blocks(stored: io.BufferedReader, file: InputFile) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    while True:
        data = (inflater.unused_data if inflater.eof else inflater.unconsumed_tail) or stored.read(1 << 16)
        if inflater.eof:
            if not data:
                return
            inflater = zlib.decompressobj()  # files of records may be joined end to end
        try:
            block = inflater.decompress(data, PIECE_BYTES)
        except zlib.error as error:
            raise _damaged(file, error) from None
        if not data and not block:
            raise _damaged(file, "its zlib stream has no end")
        yield block


def _snappy_blocks(stored: io.BufferedReader, file: InputFile) -> Iterator[bytes]:
    """Each block is a big-endian length and raw snappy. This is not snappy's own stream format."""
    import snappy

    while prefix := stored.read(4):
        length = int.from_bytes(prefix)
        if len(prefix) < 4 or length > (file.size or _LARGEST_RECORD) or len(block := stored.read(length)) < length:
            raise _damaged(file, "it holds neither plain records nor whole gzip, zlib or snappy blocks")
        try:
            data = snappy.uncompress(block)
        except snappy.UncompressError:
            raise _damaged(file, "a snappy block does not expand") from None
        yield data


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._left = filter(None, blocks), memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._left))
        buffer[:count], self._left = self._left[:count], self._left[count:]
        return count

    def readable(self) -> bool:
        return True
