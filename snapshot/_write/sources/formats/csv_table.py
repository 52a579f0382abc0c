"""CSV and TSV. Planning reads the files once, to settle each column's type and to note where records start."""

import bisect
import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._write.sources.formats import csv_doubts, decoding
from snapshot._write.sources.formats.csv_first_row import check_is_header
from snapshot._write.sources.formats.csv_header import Header, blocks_from_the_top, read_header
from snapshot._write.sources.formats.csv_records import Array, Records, record_blocks
from snapshot._write.sources.formats.csv_spellings import colliding
from snapshot._write.sources.formats.csv_types import TEXT, Evidence, convert, number_texts
from snapshot._write.sources.formats.reader import Places, Reader
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.source import BadItem, Piece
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
        judged: set[tuple[str, ...]] = set()
        surveyed = []
        for file in files:
            layout = self._survey(file, evidence, judged)
            file.forget()
            surveyed.append(file)
            self._layouts[file.identity] = alike.setdefault(layout, layout)
        if unknown := set(options.text_columns) - evidence.keys() - {"*"}:
            raise InvalidArgumentError(
                f"text_columns (--input-option text_columns) names {min(unknown)!r}, but the columns are "
                f"{', '.join(map(repr, evidence))}."
            )
        inferred = {name: found for name, found in evidence.items() if not self._is_text(name)}
        csv_doubts.refuse_odd_numbers(inferred)
        decimals = {mark for found in inferred.values() for mark in found.decimals_shown()}
        self._types = {
            name: inferred[name].type(name, options, decimals) if name in inferred else TEXT for name in evidence
        }
        floats = {name: found.spellings for name, found in inferred.items() if self._types[name].arrow == pa.float64()}
        ids = {name for name, spellings in floats.items() if spellings.are_arxiv_ids}
        if names := {name for name, spellings in floats.items() if spellings.may_collide} - ids:
            ids |= colliding(names, self._number_texts(surveyed, names))
        self._types |= dict.fromkeys(ids, TEXT)

    def _is_text(self, name: str) -> bool:
        return name in self.options.text_columns or "*" in self.options.text_columns

    def _survey(self, file: InputFile, evidence: dict[str, Evidence], judged: set[tuple[str, ...]]) -> _Layout:
        """`judged` has the first lines that were taken for a header in the files before."""
        header = read_header(file, self.options, self.implied_delimiter)
        columns = {name: evidence[name] for name in _column_names(header)}
        in_doubt = self.options.header is None and header.text is not None and header.names not in judged
        judged.add(header.names)
        marks, last, joined = [], None, csv_doubts.JoinedLines()
        for records in blocks_from_the_top(file, self.options, header.dialect, header.skipped):
            if records.line > header.rows_from:
                marks.append((records.offset, records.line))
            csv_doubts.check_escapes(records, file.shown)
            if self.options.quote is None:
                joined.add(records)
            if len(good := _good_rows_in(records, header)):
                texts, last = records.parse(good, len(columns)), (records, good)
                if in_doubt:
                    check_is_header(header.names, texts, f"The first record of {file.shown}")
                    in_doubt = False
                for (name, found), column in zip(columns.items(), texts, strict=True):
                    if not self._is_text(name):
                        found.add(column, header.dialect.delimiter, file.shown, self.options)
        joined.check(file.shown)
        if in_doubt:
            check_is_header(header.names, [], f"The first record of {file.shown}")
        if last and self.options.skip_footer is None:
            csv_doubts.refuse_total(*last, file.shown)
        return _Layout(header, tuple(marks))

    def _number_texts(self, files: Iterable[InputFile], names: set[str]) -> Iterator[dict[str, pa.Array]]:
        """Those columns of each block, as they are written."""
        for file in files:
            header = self._layouts[file.identity].header
            for records in blocks_from_the_top(file, self.options, header.dialect, header.skipped):
                if len(good := _good_rows_in(records, header)):
                    columns = zip(_column_names(header), records.parse(good, len(header.names)), strict=True)
                    yield {n: number_texts(column, self._types[n]).drop_null() for n, column in columns if n in names}

    def interpretation(self) -> dict[str, Any]:
        return {"types": {name: str(type_.arrow) for name, type_ in self._types.items()}}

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
                texts[f.name].fill_null("") if self._is_text(f.name) else convert(texts[f.name], self._types[f.name])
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
        return pa.schema(
            [(n, self._types[n].arrow) for n, written in names if written or self._types[n].arrow != pa.null()]
        )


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
    stop = header.rows_before and bisect.bisect_left(rows, header.rows_before, key=records.line_of)
    return rows[bisect.bisect_left(rows, header.rows_from, key=records.line_of) : stop]


def _good_rows_in(records: Records, header: Header) -> Array:
    rows = _rows_in(records, header)
    good: Array = rows[~_is_bad(records, header)[rows]]
    return good


def _is_bad(records: Records, header: Header) -> Array:
    bad: Array = (records.widths != len(header.names)) | records.misquoted
    if header.text and len(header.names) > 1:
        alike = (records.ends - records.starts == len(header.text)) & (records.first_bytes == header.text[0])
        for index in np.flatnonzero(alike).tolist():
            bad[index] |= records.text(index) == header.text
    return bad


def _problem(records: Records, row: int, header: Header, file: InputFile) -> InputError:
    skip = "skip such lines with max_errors (--max-errors)"
    text = records.text(row)
    if records.misquoted[row]:
        problem = f"goes on after a closing quote. {header.dialect.advice(text)}; or {skip}"
    elif text == header.text:
        problem = f"repeats the header. Give files that were joined one by one, or {skip}"
    else:
        problem = (
            f"has {records.widths[row]} values, but there are {len(header.names)} columns. Mend it; {skip}; or check "
            f"{spelled('delimiter', header.dialect.delimiter.replace(chr(9), 'tab'))} and, for a title above the "
            "header or notes below the rows, skip_rows (--skip-rows) or skip_footer (--input-option skip_footer)"
        )
        if header.dialect.quote and header.dialect.quote.encode() in text:
            problem += f". {header.dialect.advice(text)}"
    return InputError(f"Line {records.line_of(row)} of {file.shown} {problem}.")
