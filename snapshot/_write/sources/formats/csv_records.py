"""Where the records of CSV text start and end, given that a quoted value may hold newlines."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from snapshot._write.sources.decompression import DamagedStream
from snapshot._write.sources.formats import decoding
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

Array = np.ndarray[Any, Any]
_LF, _CR = ord("\n"), ord("\r")
QUOTE_ADVICE = f"If quotes are ordinary characters in this file, set {spelled('quote', 'none')}"
_ESCAPE_ADVICE = "If a backslash escapes its quotes, as in Spark's files, set " + spelled("escape", "\\")
SAMPLE_ROWS = 100
_NOWHERE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str | None = None
    padded: bool = False  # spaces beside a delimiter are no part of the value

    def advice(self, text: bytes) -> str:
        """The way out for a record whose quotes make no sense."""
        if self.quote and not self.escape and f"\\{self.quote}".encode() in text:
            return _ESCAPE_ADVICE
        return QUOTE_ADVICE


class Records:
    """The whole records at the start of `data`, which begins at the byte `offset` and the line `line` of its file.

    Record i is `data[starts[i]:ends[i]]`, and `ends[i]` is where its line end begins.
    """

    def __init__(self, data: bytes, dialect: Dialect, offset: int = 0, line: int = 1) -> None:
        self.data, self.dialect, self.offset, self.line = data, dialect, offset, line
        self._raw = raw = np.frombuffer(data, np.uint8)
        self._escapes, self._escaped = self._find_escapes()
        self._quotes = self._find_quotes()
        breaks = np.flatnonzero((raw == _LF) | (raw == _CR) if b"\r" in data else raw == _LF)
        # A line ends at its last byte. A CR that ends the data may yet be followed by LF.
        after = raw[np.minimum(breaks + 1, len(raw) - 1)]
        self._line_ends = breaks[(raw[breaks] == _LF) | ((after != _LF) & (breaks + 1 < len(raw)))]
        last_bytes = self._unquoted(self._line_ends)
        cuts = np.concatenate(([0], last_bytes + 1))
        self.starts, self.size = cuts[:-1], int(cuts[-1])
        self.first_bytes = raw[self.starts]
        crlf = (raw[last_bytes] == _LF) & (raw[last_bytes - 1] == _CR) & (last_bytes > self.starts)
        self.ends = last_bytes - (crlf & ~np.isin(last_bytes - 1, self._escaped) if len(self._escaped) else crlf)

    def _find_escapes(self) -> tuple[Array, Array]:
        """Where the escape character stands, and the bytes that it makes ordinary. Before any other, it is itself."""
        escape, quote = self.dialect.escape, self.dialect.quote
        if not escape:
            return _NOWHERE, _NOWHERE
        escapes = np.flatnonzero(self._raw[:-1] == ord(escape))
        run_starts = np.maximum.accumulate(np.where(np.diff(escapes, prepend=-2) > 1, escapes, 0))
        following = escapes[(escapes - run_starts) % 2 == 0] + 1
        special = escape + (quote or f"{self.dialect.delimiter}\r\n")
        return escapes, following[np.isin(self._raw[following], list(special.encode()))]

    def _unescaped(self, positions: Array) -> Array:
        return np.setdiff1d(positions, self._escaped, assume_unique=True) if len(self._escaped) else positions

    @cached_property
    def _plain_pairs(self) -> Array:
        """The second of each two escape characters outside quotes, where Spark escapes nothing."""
        if not self.dialect.quote or not len(self._escaped):
            return _NOWHERE
        pairs = self._escaped[self._raw[self._escaped] == self._raw[self._escaped - 1]]
        outside: Array = pairs[(self._quotes.searchsorted(pairs) % 2 == 0) & (pairs < self.size)]
        return outside

    @cached_property
    def _plain_escapes(self) -> Array:
        """The escape characters that stand for themselves."""
        escaped = np.setdiff1d(self._escaped, self._plain_pairs)
        return np.setdiff1d(self._escapes, np.concatenate((escaped - 1, escaped)))

    def doubled_escape_outside_quotes(self) -> int | None:
        return int(self._plain_pairs[0]) if len(self._plain_pairs) else None

    def _is_separator(self, positions: Array) -> Array:
        """For the delimiter, line ends, and the edges of the data."""
        inside = (positions >= 0) & (positions < len(self._raw))
        byte = self._raw[positions * inside]
        found: Array = ~inside | (byte == ord(self.dialect.delimiter)) | (byte == _LF) | (byte == _CR)
        return found

    @cached_property
    def _not_spaces(self) -> Array:
        return np.concatenate(([-1], np.flatnonzero(self._raw != ord(" ")), [len(self._raw)]))

    def _starts_value(self, positions: Array) -> Array:
        before = (
            self._not_spaces[self._not_spaces.searchsorted(positions) - 1] if self.dialect.padded else positions - 1
        )
        return self._is_separator(before)

    def _ends_value(self, positions: Array) -> Array:
        padded = self.dialect.padded
        return self._is_separator(
            self._not_spaces[self._not_spaces.searchsorted(positions + 1)] if padded else positions + 1
        )

    def _find_quotes(self) -> Array:
        """The quotes that open and close values, in turn. A doubled quote closes and opens again."""
        if not self.dialect.quote or self.dialect.quote.encode() not in self.data:
            return _NOWHERE
        quotes = self._unescaped(np.flatnonzero(self._raw == ord(self.dialect.quote)))
        starts_value, doubles = self._starts_value(quotes), np.diff(quotes, prepend=-2) == 1
        if (starts_value | doubles)[::2].all():
            return quotes
        kept: list[int] = []  # some stand inside a plain value, as in 5" disk
        for position, opens in zip(quotes.tolist(), starts_value.tolist(), strict=True):
            if len(kept) % 2 or opens or (kept and kept[-1] == position - 1):
                kept.append(position)
        return np.array(kept, np.int64)

    def _unquoted(self, positions: Array) -> Array:
        if not self.dialect.quote:
            return self._unescaped(positions)
        outside: Array = positions[self._quotes.searchsorted(positions) % 2 == 0] if len(self._quotes) else positions
        return outside

    def _delimiters(self) -> Array:
        return self._unquoted(np.flatnonzero(self._raw[: self.size] == ord(self.dialect.delimiter)))

    def after_delimiters(self, start: int) -> Array:
        """From `start` on, the first byte of each value that follows a delimiter and is neither empty nor quoted."""
        positions = self._delimiters() + 1
        following: Array = self._raw[positions[(positions > start) & ~self._is_separator(positions)]]
        return following[following != ord(self.dialect.quote)] if self.dialect.quote else following

    @cached_property
    def widths(self) -> Array:
        """The number of values in each record."""
        widths: Array = np.diff(self._delimiters().searchsorted(self.ends), prepend=0) + 1
        return widths

    @cached_property
    def blank(self) -> Array:
        """Which records are empty lines, or the empty rows of a spreadsheet."""
        blank: Array = self.ends - self.starts == self.widths - 1
        spaced = (self.first_bytes <= ord(" ")) & (self.widths == 1)
        delimiter = self.dialect.delimiter.encode()
        if self.dialect.padded:
            spaced |= np.isin(self.first_bytes, list(b" " + delimiter))
        for index in np.flatnonzero(spaced).tolist():
            blank[index] = not self.text(index).replace(delimiter, b"").strip()
        return blank

    @cached_property
    def misquoted(self) -> Array:
        """Which records go on after a closing quote. Parsers drop such quotes in silence."""
        misquoted = np.zeros(len(self.starts), bool)
        closers = self._quotes[1::2]
        if len(closers := closers[closers < self.size]):
            doubled = self._raw[closers + 1] == self._raw[closers]
            misquoted[self.ends.searchsorted(closers[~self._ends_value(closers) & ~doubled])] = True
        return misquoted

    @cached_property
    def sample_widths(self) -> list[int]:
        """Of the first records that are not blank, with 0 for one whose quotes make no sense."""
        widths: list[int] = np.where(self.misquoted, 0, self.widths)[~self.blank][:SAMPLE_ROWS].tolist()
        return widths

    def on_several_lines(self) -> Array:
        """The indices of the records in which a quoted value holds a line end."""
        if not len(self._quotes) or self._line_ends.searchsorted(self.size) == len(self.starts):
            return _NOWHERE
        return np.flatnonzero(np.diff(self._line_ends.searchsorted(np.append(self.starts, self.size))) > 1)

    def text(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]]

    def line_at(self, position: int) -> int:
        return self.line + int(self._line_ends.searchsorted(position))

    def line_of(self, index: int) -> int:
        return self.line_at(self.starts[index])

    def lines_of(self, indices: Array) -> list[int]:
        return list(map(int, self.line + self._line_ends.searchsorted(self.starts[indices])))

    def parse(self, indices: Array, width: int) -> list[pa.Array]:
        """The columns of records that all have `width` values, as text. Only an unquoted empty value is null."""
        runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
        # The first newline keeps Arrow from taking a value's first character for a byte-order mark.
        data = b"\n".join([b"", *(self._for_arrow(self.starts[run[0]], self.ends[run[-1]]) for run in runs), b""])
        names = list(map(str, range(width)))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.delimiter,
                quote_char=self.dialect.quote or False,
                escape_char=self.dialect.escape or False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _for_arrow(self, start: int, stop: int) -> memoryview:
        if not self.dialect.escape and not self.dialect.padded:
            return memoryview(self.data)[start:stop]
        return np.repeat(self._raw[start:stop], self._copies[start:stop]).data

    @cached_property
    def _copies(self) -> Array:
        """Of each byte. Arrow keeps every space, and drops every escape character, even one that stands for itself."""
        copies = np.ones(len(self._raw), np.uint8)
        copies[self._plain_escapes] = 2
        if self.dialect.padded:
            spaces = self._unquoted(np.flatnonzero(self._raw == ord(" ")))
            copies[spaces[self._starts_value(spaces) | self._ends_value(spaces)]] = 0
        return copies


def record_blocks(
    chunks: Iterator[bytes], dialect: Dialect, offset: int, line: int, shown: str, options: InputOptions
) -> Iterator[Records]:
    """`chunks` begin with a record, at the given byte and line. Raises for text that is not UTF-8."""
    parts: list[bytes] = []
    held = tried = 0
    try:
        for chunk in itertools.chain(chunks, [None]):
            if chunk is None and not held:
                return
            parts.append(b"\n" if chunk is None else chunk)
            held += len(parts[-1])
            if chunk is not None and held < 2 * tried and held <= options.max_line_bytes:
                continue  # a long record is searched again only when it has doubled
            if held > options.max_line_bytes and not any(b"\n" in part or b"\r" in part for part in parts):
                raise _too_long(line, shown, options)
            records = Records(b"".join(parts), dialect, offset, line)
            if (records.ends[0] if records.size else held) > options.max_line_bytes:
                raise _too_long(line, shown, options)
            if records.size:
                _check_utf8(records, shown)
                yield records
            parts = [records.data[records.size :]]
            held = tried = len(parts[0])
            offset, line = offset + records.size, records.line_at(records.size)
    except DamagedStream as damage:
        raise damage.after(f"line {line - 1}") from None
    if held:
        raise InputError(f"Line {line} of {shown} opens a quote that is never closed. {dialect.advice(parts[0])}.")


def _too_long(line: int, shown: str, options: InputOptions) -> InputError:
    return decoding.too_long(f"The record at line {line} of {shown}", options, "Look there for a quote left open")


def _check_utf8(records: Records, shown: str) -> None:
    try:
        if not records.data.isascii():
            str(memoryview(records.data)[: records.size], "utf-8")
    except UnicodeDecodeError as error:
        raise InputError(f"Line {records.line_at(error.start)} of {shown} {decoding.NOT_UTF8}.") from None
