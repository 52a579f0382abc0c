"""JSON files: a row for each element of a top-level array, or else for each top-level value or row of a table."""

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from snapshot._write.sources.decompression import DamagedStream
from snapshot._write.sources.formats import decoding, json_tables
from snapshot._write.sources.formats.jsonl import PYTHON_JSON, TOO_DEEP, JsonLinesReader
from snapshot._write.sources.formats.reader import Places, Reader, in_pieces
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.source import Piece
from snapshot.errors import InputError

_SPACE = re.compile(r"[ \t\r\n]*")
_ELEMENT_START = re.compile(r',\s*(?:\{\s*"\w*|\[|")?')
_LONGEST_TOKEN = 16  # a value or an error this near the end of the text may be the work of the cut


class JsonReader(JsonLinesReader):
    """Many files named ".json" are JSON Lines. Those are read as such, and so can be split."""

    def __init__(self, options: InputOptions, files: Iterable[InputFile] = ()) -> None:
        super().__init__(options)
        self._has_several_files = len(list(itertools.islice(files, 2))) > 1

    def _is_lines(self, file: InputFile) -> bool:
        if self.options.field or self.options.orient:
            return False
        return file.remember("is lines", lambda: _starts_like_lines(decoding.text_head(file, self.options)))

    def can_split(self, file: InputFile) -> bool:
        return self._is_lines(file) and super().can_split(file)

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        if self._is_lines(file):
            return super().read(file, start, stop)
        return in_pieces(_Document(file, self.options, self._has_several_files).rows())

    def places(self, file: InputFile, start: int, stop: int) -> Iterator[Places]:
        return super().places(file, start, stop) if self._is_lines(file) else Reader.places(self, file, start, stop)


def _starts_like_lines(head: str) -> bool:
    first, _, rest = head.strip().partition("\n")
    try:
        PYTHON_JSON.decode(first)
    except (ValueError, RecursionError):
        return False
    return bool(rest)


class _Document:
    """A window that moves over the text, and grows until it holds the next value."""

    def __init__(self, file: InputFile, options: InputOptions, is_among_others: bool) -> None:
        self._shown, self._options, self._is_among_others = file.shown, options, is_among_others
        self._chunks = codecs.iterdecode(decoding.utf8_chunks(file, options), "utf-8")
        self._text, self._at = "", 0
        self._lines_passed = 0
        self._tried_run = False

    def rows(self) -> Iterator[tuple[Any, int]]:
        field = self._options.field
        if self._next_character() == "[" and not field:
            yield from self._elements()
            if self._next_character():
                advice = f"If each line is a row, set {spelled('format', 'jsonl')}"
                raise self._error(f"has more after the end of the array. {advice}", self._at)
        is_first = True
        while self._next_character():
            if field:
                yield from self._within(field)
            else:
                value, size = self._value()
                yield from self._rows_of(value, size, is_alone=is_first and not self._next_character())
            is_first = False

    def _rows_of(self, value: Any, size: int, is_alone: bool) -> list[tuple[Any, int]]:
        if not isinstance(value, dict) or not (self._options.orient or is_alone):
            return [(value, size)]
        orient = self._options.orient or json_tables.orient_of(value, self._shown, self._is_among_others)
        rows = json_tables.rows_of(value, orient, self._shown)
        return [(row, size // len(rows)) for row in rows]

    def _within(self, field: str) -> Iterator[tuple[Any, int]]:
        """The rows under an object's key, or under keys joined by dots. Their array is never held whole."""
        keys: list[str] = []
        is_found = False
        if self._next_character() == "{":
            self._at += 1
            while self._next_character() != "}":
                if keys:
                    self._pass(",")
                if self._next_character() != '"':
                    raise self._error("is not valid JSON (Expecting a key). The file may be cut off", self._at)
                keys.append(key := self._value()[0])
                self._pass(":")
                if key == field:
                    is_found = True
                    is_array = self._next_character() == "["
                    yield from self._elements() if is_array else self._rows_of(*self._value(), is_alone=True)
                elif field.startswith(f"{key}.") and self._next_character() == "{":
                    is_found = True
                    yield from self._within(field.removeprefix(f"{key}."))
                else:
                    self._value()
            self._at += 1
        if not is_found:
            held = f"has the keys {', '.join(map(repr, keys[:10]))}" if keys else "has no keys"
            raise self._error(f"has a value that {held}, and not {field!r}. Check {spelled('field', field)}", self._at)

    def _pass(self, character: str) -> None:
        if self._next_character() != character:
            raise self._error(f"is not valid JSON (Expecting {character!r}). The file may be cut off", self._at)
        self._at += 1

    def _elements(self) -> Iterator[tuple[Any, int]]:
        self._at += 1
        if self._next_character() != "]":
            yield self._value()
            while self._next_character() == ",":
                if run := self._run():
                    yield from run
                else:
                    self._at += 1
                    if self._next_character() == "]":
                        raise self._error("is not valid JSON (a comma follows the last element). Remove it", self._at)
                    yield self._value()
        if (closer := self._next_character()) != "]":
            problem = "Expecting ',' or ']'" if closer else "the file ends inside its array, so it may be cut off"
            raise self._error(f"is not valid JSON ({problem})", self._at)
        self._at += 1

    def _run(self) -> list[tuple[Any, int]]:
        """At a comma, most of the window's elements at once, which is several times as fast. It is tried once a window.

        It cuts where the text last looks as it does here. Only a cut between elements leaves a valid array.
        """
        if self._tried_run:
            return []
        self._tried_run = True
        start = _ELEMENT_START.match(self._text, self._at)
        cut = self._text.rfind(start[0]) if start else -1
        try:
            values = msgspec.json.decode(f"[{self._text[self._at + 1 : cut]}]") if cut > self._at else []
        except (ValueError, msgspec.MsgspecError, RecursionError):
            return []
        if not values:
            return []
        size, self._at = (cut - self._at) // len(values), cut
        return [(value, size) for value in values]

    def _next_character(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._at = space.end()
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def _value(self) -> tuple[Any, int]:
        self._next_character()
        while True:
            near_the_end = len(self._text) - _LONGEST_TOKEN
            try:
                value, end = PYTHON_JSON.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                cut = error.pos >= near_the_end or error.msg.startswith("Unterminated string")
                if cut and self._grow():
                    continue
                near = self._text[max(0, error.pos - 30) : error.pos + 30].strip()
                problem = f"is not valid JSON ({error.msg.removesuffix(' at')}, near {near!r})"
                if "\0" in near:
                    raise self._error(f"{problem}. {decoding.MAY_BE_WIDE}", error.pos) from None
                raise self._error(f"{problem}. The file may be cut off" if cut else problem, error.pos) from None
            except RecursionError:
                raise self._error(TOO_DEEP, self._at) from None
            except ValueError as error:
                raise self._error(f"starts a value that cannot be read: {error}", self._at) from None
            if end < near_the_end or not self._grow():
                size, self._at = end - self._at, end
                return value, size

    def _grow(self) -> bool:
        """Double what is left of the window. At the end of the file, leave it as it is and return False."""
        left = len(self._text) - self._at
        if left > self._options.max_line_bytes:
            what = f"The value at line {self._line(self._at)} of {self._shown}"
            raise decoding.too_long(
                what, self._options, f"If its rows are under a key, name it, as in {spelled('field', 'data')}"
            )
        parts, added = [], 0
        try:
            for part in self._chunks:
                parts.append(part)
                added += len(part)
                if added >= min(left, self._options.max_line_bytes - left):
                    break
        except DamagedStream as damage:
            raise damage.after(f"line {self._line(self._at) - 1}") from None
        except UnicodeDecodeError as error:
            self._lines_passed += sum(part.count("\n") for part in parts) + error.object.count(b"\n", 0, error.start)
            raise self._error(decoding.NOT_UTF8, len(self._text)) from None
        if added:
            self._lines_passed = self._line(self._at) - 1
            self._text, self._at = "".join([self._text[self._at :], *parts]), 0
            self._tried_run = False
        return bool(added)

    def _line(self, position: int) -> int:
        return self._lines_passed + self._text.count("\n", 0, position) + 1

    def _error(self, problem: str, position: int) -> InputError:
        return InputError(f"Line {self._line(position)} of {self._shown} {problem}.")
