"""The content of a text file as UTF-8, without a byte-order mark."""

import codecs
import contextlib
import io
import itertools
from collections.abc import Generator, Iterator

from snapshot._write.sources.decompression import DamagedStream
from snapshot._write.sources.formats.reader import PIECE_BYTES
from snapshot._write.sources.formats.signatures import check_may_be_text
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

NOT_UTF8 = f"is not UTF-8 text. Name the file's encoding, for example {spelled('encoding', 'cp1252')}"
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ANY_MARK = tuple(_MARKS)
_STARTS_OF_MARKS = {mark[:length] for mark in _MARKS for length in range(1, len(mark) + 1)}
_SMALLEST_READ = 1 << 13


def encoding_of(head: bytes, options: InputOptions) -> str:
    if head.startswith(_ANY_MARK):
        return next(encoding for mark, encoding in _MARKS.items() if head.startswith(mark))
    return (options.encoding or "utf-8").removesuffix("-sig")


def is_plain_utf8(file: InputFile, options: InputOptions) -> bool:
    """Whether the offsets of the text are those of the file."""
    return file.is_seekable and encoding_of(file.head, options) == "utf-8"


def text_head(file: InputFile, options: InputOptions) -> str:
    return file.head.decode(encoding_of(file.head, options), "replace").removeprefix("\ufeff")


def ends_lines_with_cr(file: InputFile, options: InputOptions) -> bool:
    """Whether CR is the only line end at the top of the file. Among other line ends, a lone CR is text."""
    if file.is_pipe or b"\r" not in file.head:
        return False
    if (encoding := encoding_of(file.head, options)) == "utf-8":  # no other character has these bytes
        return b"\n" not in file.head
    text = io.TextIOWrapper(io.BytesIO(file.head), encoding, "replace", newline="")
    with contextlib.suppress(UnicodeError):  # reading the file says so, with the line
        while text.newlines in (None, "\r") and text.readline():
            pass
    return text.newlines == "\r"


def with_lf_line_ends(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Latin-1 carries any bytes through, so the caller can still say which line is not UTF-8."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for chunk in chunks:
        yield newlines.decode(chunk.decode("latin-1")).encode("latin-1")
    yield newlines.decode("", final=True).encode("latin-1")


def text_start(file: InputFile) -> int:
    """The offset in a plain UTF-8 file of its first character."""
    return len(codecs.BOM_UTF8) if file.head.startswith(codecs.BOM_UTF8) else 0


def too_long(what: str, options: InputOptions, advice: str) -> InputError:
    return InputError(
        f"{what} is longer than the limit of {options.max_line_bytes:,} bytes. {advice}, or raise the limit, "
        f"as in {spelled('max_line_bytes', '1GiB')}."
    )


def utf8_chunks(file: InputFile, options: InputOptions, start: int = 0, wanted: int | None = None) -> Iterator[bytes]:
    """The text from byte `start` on, in chunks that end anywhere. Reads are small once `wanted` bytes have come.

    Only a plain UTF-8 file has a `start`. Whether text that is taken for UTF-8 is valid is left to the caller.
    """
    wanted = 1 << 62 if wanted is None else wanted
    with contextlib.closing(_chunks_of(file, start, wanted)) as chunks:
        if start:
            yield from chunks
            return
        first = next(chunks, b"")
        while len(first) <= 4 and first in _STARTS_OF_MARKS and (more := next(chunks, b"")):
            first += more
        check_may_be_text(first, file.shown)
        encoding = encoding_of(first, options)
        if encoding == "utf-8" and not options.encoding and first[:16].count(0) > len(first[:16]) // 3:
            raise InputError(
                f"{file.shown} is not UTF-8 text: it starts with zero bytes. If it is UTF-16 without a byte-order "
                f"mark, set {spelled('encoding', 'utf-16-be' if first[0] == 0 else 'utf-16-le')}."
            )
        if encoding == "utf-8":
            yield from itertools.chain(filter(None, [first.removeprefix(codecs.BOM_UTF8)]), chunks)
        else:
            yield from _transcode(itertools.chain([first], chunks), encoding, file.shown)


def _chunks_of(file: InputFile, start: int, wanted: int) -> Generator[bytes, None, None]:
    if file.is_all_in_head:
        yield from filter(None, [file.head[start:]])
    else:
        with file.open(start, wanted + _SMALLEST_READ) as content:
            yield from _chunks(content, wanted, file.is_pipe)


def _chunks(content: io.BufferedReader, wanted: int, as_they_arrive: bool) -> Iterator[bytes]:
    while True:
        size = min(PIECE_BYTES, max(abs(wanted), _SMALLEST_READ))  # past `wanted`, the reads double
        parts, held = [], 0
        try:
            while held < size and (part := content.read1(size - held)):
                parts.append(part)
                held += len(part)
                if as_they_arrive:
                    break
        except DamagedStream:
            if parts:
                yield b"".join(parts)
            raise
        if not parts:
            return
        yield b"".join(parts)
        wanted -= held


def _transcode(chunks: Iterator[bytes], encoding: str, shown: str) -> Iterator[bytes]:
    lines = 0
    try:
        for text in codecs.iterdecode(chunks, encoding):
            lines += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise InputError(
            f"Line {lines + 1} of {shown} is not {encoding} text ({getattr(error, 'reason', error)}). "
            f"Name the file's true encoding, as in {spelled('encoding', 'latin-1')}."
        ) from None
