"""Blocks of whole lines from any range of a text file, and the true number of each line."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot._format.kinds import pooled
from snapshot._write.sources.decompression import DamagedStream
from snapshot._write.sources.formats import decoding
from snapshot._write.sources.formats.reader import PIECE_BYTES, Places, Reader
from snapshot._write.sources.input_file import InputFile


@dataclass(frozen=True)
class LineBlock:
    """`data` ends with a newline. Before it come `lines_before` lines, counted from the byte `origin`."""

    file: InputFile
    data: bytes
    origin: int
    lines_before: int

    def lines(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def first_line(self) -> int:
        return _lines_up_to(self.file, self.origin) + self.lines_before + 1

    def where(self, index: int) -> str:
        return f"Line {self.first_line() + index} of {self.file.shown}"


class LineReader(Reader):
    """A format with at most one item on each line."""

    @abstractmethod
    def holds_item(self, line: bytes) -> bool: ...

    def can_split(self, file: InputFile) -> bool:
        return decoding.is_plain_utf8(file, self.options) and not self._ends_lines_with_cr(file)

    def _ends_lines_with_cr(self, file: InputFile) -> bool:
        return file.remember("ends lines with CR", lambda: decoding.ends_lines_with_cr(file, self.options))

    def places(self, file: InputFile, start: int, stop: int) -> Iterator[Places]:
        for block in self.blocks(file, start, stop):
            numbered = enumerate(block.lines(), block.first_line())
            yield Places("line", [number for number, line in numbered if self.holds_item(line)], file.shown)

    def blocks(self, file: InputFile, start: int, stop: int) -> Iterator[LineBlock]:
        """The lines that start in [start, stop)."""
        position = max(0, start - 1)  # the byte before tells whether a line starts at `start`
        to_the_end = stop >= file.units
        chunks = decoding.utf8_chunks(file, self.options, position, None if to_the_end else stop - position)
        if self._ends_lines_with_cr(file):
            chunks = decoding.with_lf_line_ends(chunks)
        if not position and (start or not to_the_end):
            position = decoding.text_start(file)
        end = 1 << 62 if to_the_end else stop
        if start:
            for chunk in chunks:
                cut = chunk.find(b"\n") + 1
                position += cut or len(chunk)
                if position >= end:
                    return
                if cut:
                    chunks = itertools.chain([chunk[cut:]], chunks)
                    break
        yield from self._whole_lines(file, chunks, position if start else 0, max(1, end - position))

    def _whole_lines(self, file: InputFile, chunks: Iterator[bytes], origin: int, left: int) -> Iterator[LineBlock]:
        """`chunks` start with a line, and the lines that start in their first `left` bytes are wanted."""
        lines, held = 0, 0
        unfinished: list[bytes | memoryview] = []
        try:
            for chunk in chunks:
                last = chunk.find(b"\n", max(0, left - 1)) + 1 if left <= len(chunk) else 0
                cut = last or chunk.rfind(b"\n") + 1
                if held + (chunk.find(b"\n") if cut else len(chunk)) > self.options.max_line_bytes:
                    place = LineBlock(file, b"", origin, lines).where(0)
                    raise decoding.too_long(place, self.options, "Check the file's format")
                if cut:
                    data = b"".join([*unfinished, memoryview(chunk)[:cut]])
                    unfinished, held = [], 0
                    yield LineBlock(file, data, origin, lines)
                    if last:
                        return
                    lines += _count_lines(data)
                unfinished.append(chunk[cut:])
                held += len(chunk) - cut
                left -= len(chunk)
        except DamagedStream as damage:
            raise damage.after(f"line {lines}") from None
        if held:
            data = b"".join([*unfinished, b"\n"])
            if not origin and not lines:  # there was no LF at all, which the top of a pipe cannot tell
                data = b"".join(decoding.with_lf_line_ends(iter([data])))
            yield LineBlock(file, data, origin, lines)


def _count_lines(data: bytes) -> int:
    """NumPy is several times as fast as `bytes.count`, once it has started."""
    if len(data) < 4096:
        return data.count(b"\n")
    return int(np.count_nonzero(matches(np.frombuffer(data, np.uint8), "\n")))


def matches(text: np.ndarray[Any, Any], character: str) -> np.ndarray[Any, Any]:
    """Which bytes are that character."""
    found = pooled(len(text), np.dtype(bool))
    np.equal(text, ord(character), out=found)
    return found


def _lines_up_to(file: InputFile, offset: int) -> int:
    """Counted only for a message, and from the nearest place that an earlier message needed."""
    known = file.remember("lines before", lambda: {0: 0})
    if offset not in known:
        position = max(place for place in known if place < offset)
        lines = known[position]
        with file.open(position) as content:
            while data := content.read(min(PIECE_BYTES, offset - position)):
                position, lines = position + len(data), lines + _count_lines(data)
        known[offset] = lines
    return known[offset]
