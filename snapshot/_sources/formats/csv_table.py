"""CSV and TSV. Planning reads the files once, to settle each column's type and to note where records start."""

import bisect
import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from snapshot._notices import notice
from snapshot._sources.formats import decoding
from snapshot._sources.formats.csv_header import Header, blocks_from_the_top, read_header
from snapshot._sources.formats.csv_records import QUOTE_ADVICE, Array, Records, record_blocks
from snapshot._sources.formats.csv_types import Evidence, convert
from snapshot._sources.formats.reader import Places, Reader
from snapshot._sources.input_file import InputFile
from snapshot._sources.input_options import InputOptions, spelled
from snapshot._sources.source import BadItem, Piece
from snapshot.errors import InputError, InvalidArgumentError, SourceChangedError


@dataclass(frozen=True, slots=True)
class _Layout:
    header: Header
    marks: tuple[tuple[int, int], ...]  # the byte and line of a record every few megabytes


class CsvReader(Reader):
    implied_delimiter: str | None = None

    def __init__(self, options: InputOptions, files: Iterable[InputFile] = ()) -> None:
        super().__init__(options)
        evidence: dict[str, Evidence] = collections.defaultdict(Evidence)
        alike: dict[_Layout, _Layout] = {}  # many small files share one
        self._layouts: dict[str, _Layout] = {}
        for file in files:
            layout = self._survey(file, evidence)
            self._layouts[file.identity] = alike.setdefault(layout, layout)
        if unknown := set(options.text_columns) - evidence.keys() - {"*"}:
            raise InvalidArgumentError(
                f"text_columns (--input-option text_columns) names {min(unknown)!r}, but the columns are "
                f"{', '.join(map(repr, evidence))}."
            )
        self._types = {
            name: pa.string() if self._is_text(name) else found.type(name, options) for name, found in evidence.items()
        }
        if odd := [f"{name!r} has {found.seen['text']}" for name, found in evidence.items() if found.surprising]:
            notice(
                f"Some columns of numbers are kept as text, because {', and '.join(odd[:3])}. "
                f"If those are numbers with marks between thousands, say so, as in {spelled('thousands', ',')}."
            )

    def _is_text(self, name: str) -> bool:
        return name in self.options.text_columns or "*" in self.options.text_columns

    def _survey(self, file: InputFile, evidence: dict[str, Evidence]) -> _Layout:
        header = read_header(file, self.options, self.implied_delimiter)
        columns = {name: evidence[name] for name in _column_names(header)}
        marks = []
        for records in blocks_from_the_top(file, self.options, header.dialect, header.skipped):
            if records.line > header.rows_from:
                marks.append((records.offset, records.line))
            rows = _rows_in(records, header)
            if len(good := rows[~_is_bad(records, header)[rows]]):
                for (name, found), column in zip(columns.items(), records.parse(good, len(columns)), strict=True):
                    if not self._is_text(name):
                        found.add(column, header.dialect.delimiter, file.shown, self.options)
        return _Layout(header, tuple(marks))

    def can_split(self, file: InputFile) -> bool:
        return decoding.is_plain_utf8(file, self.options)

    def _rows(self, file: InputFile, start: int, stop: int) -> Iterator[tuple[Records, Array]]:
        """Blocks, each with the indices of its rows, good or bad, that start in the range."""
        layout = self._layouts[file.identity]
        header = layout.header
        if mark := bisect.bisect_right(layout.marks, start, key=lambda mark: mark[0]):
            offset, line = layout.marks[mark - 1]
            chunks = decoding.utf8_chunks(file, self.options, offset, stop - offset)
            blocks = record_blocks(chunks, header.dialect, offset, line, file.shown, self.options)
        else:
            blocks = blocks_from_the_top(file, self.options, header.dialect, header.skipped)
        end = stop if stop < file.units else np.inf  # the text of a compressed file is longer than the file
        for records in blocks:
            rows = _rows_in(records, header)
            offsets = records.offset + records.starts[rows]
            if len(rows := rows[(offsets >= start) & (offsets < end)]):
                yield records, rows
            if records.offset + records.size >= end:
                return

    def read(self, file: InputFile, start: int, stop: int) -> Iterator[Piece]:
        header = self._layouts[file.identity].header
        for records, rows in self._rows(file, start, stop):
            is_bad = _is_bad(records, header)[rows]
            batch = None if is_bad.all() else self._batch(records, rows[~is_bad], file)
            done = 0
            for bad_before, place in enumerate([*np.flatnonzero(is_bad).tolist(), len(rows)]):
                if batch is not None and done < place - bad_before:
                    yield batch.slice(done, place - bad_before - done)
                done = place - bad_before
                if place < len(rows):
                    yield BadItem(_problem(records, rows[place], header, file))

    def _batch(self, records: Records, rows: Array, file: InputFile) -> pa.RecordBatch:
        names, schema = _column_names(self._layouts[file.identity].header), self.empty_schema(file)
        texts = dict(zip(names, records.parse(rows, len(names)), strict=True))
        try:
            columns = [
                texts[f.name].fill_null("") if self._is_text(f.name) else convert(texts[f.name], f.type, self.options)
                for f in schema
            ]
        except pa.ArrowInvalid as error:
            raise SourceChangedError(f"{file.shown} has changed since the save began: {error}.") from None
        return pa.RecordBatch.from_arrays(columns, schema=schema)

    def places(self, file: InputFile, start: int, stop: int) -> Iterator[Places]:
        for records, rows in self._rows(file, start, stop):
            yield Places("line", records.lines_of(rows), file.shown)

    def empty_schema(self, file: InputFile) -> pa.Schema:
        """A column with neither a name nor values comes from a stray delimiter, and is left out."""
        header = self._layouts[file.identity].header
        names = zip(_column_names(header), header.names, strict=True)
        return pa.schema([(n, self._types[n]) for n, written in names if written or self._types[n] != pa.null()])


class TsvReader(CsvReader):
    implied_delimiter = "\t"


def _column_names(header: Header) -> list[str]:
    names = []
    for number, name in enumerate(header.names, 1):
        if not name:
            name = f"column_{number}"
            while name in header.names:
                name += "_"
        names.append(name)
    return names


def _rows_in(records: Records, header: Header) -> Array:
    rows = np.flatnonzero(~records.blank)
    return rows[bisect.bisect_left(rows, header.rows_from, key=records.line_of) :]


def _is_bad(records: Records, header: Header) -> Array:
    bad: Array = (records.widths != len(header.names)) | records.misquoted
    if header.text and len(header.names) > 1:
        alike = (records.ends - records.starts == len(header.text)) & (records.first_bytes == header.text[0])
        for index in np.flatnonzero(alike).tolist():
            bad[index] |= records.text(index) == header.text
    return bad


def _problem(records: Records, row: int, header: Header, file: InputFile) -> InputError:
    skip = "skip such lines with max_errors (--max-errors)"
    if records.misquoted[row]:
        problem = f"goes on after a closing quote. {QUOTE_ADVICE}; or {skip}"
    elif records.text(row) == header.text:
        problem = f"repeats the header. Give files that were joined one by one, or {skip}"
    else:
        problem = (
            f"has {records.widths[row]} values, but there are {len(header.names)} columns. Mend it; {skip}; or check "
            f"{spelled('delimiter', header.dialect.delimiter.replace(chr(9), 'tab'))} and, for a title above the "
            "header, skip_rows (--skip-rows)"
        )
    return InputError(f"Line {records.line_of(row)} of {file.shown} {problem}.")
