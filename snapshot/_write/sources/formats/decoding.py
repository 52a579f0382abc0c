"""The content of a text file as UTF-8, without a byte-order mark."""

import codecs
import contextlib
import io
import itertools
from collections.abc import Generator, Iterator

import webencodings

from snapshot._write.sources.decompression import DamagedStream
from snapshot._write.sources.formats.reader import PIECE_BYTES
from snapshot._write.sources.formats.signatures import check_may_be_text
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

NOT_UTF8 = f"is not UTF-8 text. Name the file's encoding, for example {spelled('encoding', 'cp1252')}"
MAY_BE_WIDE = f"If the file is UTF-16, set {spelled('encoding', 'utf-16-le')}. If it is UTF-32, convert it to UTF-8"
HAS_NUL = f"holds a NUL character. {MAY_BE_WIDE}. If the NUL is meant, set {spelled('encoding', 'utf-8')}"
_SMALLEST_READ = 1 << 13


def _decoder(options: InputOptions, errors: str) -> webencodings.IncrementalDecoder:
    """A byte-order mark decides, and otherwise the option, which names one of Python's codecs."""
    codec = codecs.lookup((options.encoding or "utf-8").removesuffix("-sig"))
    return webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), errors)


def _is_utf8(head: bytes, options: InputOptions) -> bool:
    decoder = _decoder(options, "replace")
    with contextlib.suppress(UnicodeError):  # reading the file says so
        decoder.decode(head[:3], final=True)
    return decoder.encoding is not None and decoder.encoding.name == "utf-8"


def has_stray_nul(text: bytes, options: InputOptions) -> bool:
    return b"\0" in text and (not options.encoding or codecs.lookup(options.encoding).name != "utf-8")


def is_plain_utf8(file: InputFile, options: InputOptions) -> bool:
    """Whether the offsets of the text are those of the file."""
    return file.is_seekable and _is_utf8(file.head, options)


def text_head(file: InputFile, options: InputOptions) -> str:
    try:
        return str(_decoder(options, "replace").decode(file.head, final=True))
    except UnicodeError:  # reading the file says so
        return ""


def ends_lines_with_cr(file: InputFile, options: InputOptions) -> bool:
    """Whether CR is the only line end at the top of the file. Among other line ends, a lone CR is text."""
    if file.is_pipe or b"\r" not in file.head:
        return False
    text = text_head(file, options)
    return "\r" in text and "\n" not in text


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
        while len(first) < 3 and not first.endswith(b"\n") and (more := next(chunks, b"")):  # a pipe may cut a mark
            first += more
        check_may_be_text(first, file.shown)
        if _is_utf8(first, options):
            yield from itertools.chain(filter(None, [first.removeprefix(codecs.BOM_UTF8)]), chunks)
        else:
            yield from _transcode(itertools.chain([first], chunks), options, file.shown)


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


def _transcode(chunks: Iterator[bytes], options: InputOptions, shown: str) -> Iterator[bytes]:
    decoder, lines = _decoder(options, "strict"), 0
    try:
        for chunk in itertools.chain(chunks, [b""]):
            if text := decoder.decode(chunk, final=not chunk):
                lines += text.count("\n")
                yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise InputError(
            f"Line {lines + 1} of {shown} is not {decoder.encoding.name} text ({getattr(error, 'reason', error)}). "
            f"Name the file's true encoding, as in {spelled('encoding', 'latin-1')}."
        ) from None
