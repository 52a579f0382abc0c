"""What the top of a CSV file says: its delimiter, its columns' names, and where its rows begin."""

import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from snapshot._format.kinds import MAX_KEYS
from snapshot._write.sources.formats import decoding
from snapshot._write.sources.formats.csv_first_row import refuse_only_numbers
from snapshot._write.sources.formats.csv_records import Dialect, Records, record_blocks
from snapshot._write.sources.input_file import HEAD_BYTES, InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')
_SAMPLE_ROWS = 100


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    names: tuple[str, ...]  # empty for a file without any record; a column without a name has ""
    text: bytes | None  # the line of names, if there is one
    rows_from: int  # the first line that may hold a row
    skipped: int  # lines above the header, in which a quote means nothing


def read_header(file: InputFile, options: InputOptions, delimiter: str | None) -> Header:
    """`delimiter` is the one that the format implies."""
    head, skipped = decoding.text_head(file, options), options.skip_rows or 0
    if hint := _EXCEL_HINT.match(head):
        delimiter, skipped = hint[1], max(1, skipped)
    lines = _LINE.findall(head + "\n")[skipped:]
    last_is_cut = len(file.head) >= HEAD_BYTES and len(lines) > 1
    sample = "".join(lines[:-1] if last_is_cut else lines).encode()
    dialect = Dialect(
        options.delimiter or _find_delimiter(sample, file, options, delimiter), options.quote, options.escape
    )
    for records in blocks_from_the_top(file, options, dialect, skipped):
        if len(filled := np.flatnonzero(~records.blank)):
            return _header_at(records, int(filled[0]), file, options, skipped)
    return Header(dialect, (), None, 1, skipped)


def blocks_from_the_top(file: InputFile, options: InputOptions, dialect: Dialect, skipped: int) -> Iterator[Records]:
    chunks = decoding.utf8_chunks(file, options)
    offset, left = decoding.text_start(file), skipped
    if left:
        for lines in record_blocks(chunks, Dialect(",", ""), offset, 1, file.shown, options):
            if left <= len(lines.starts):
                cut = int(lines.starts[left]) if left < len(lines.starts) else lines.size
                chunks, offset = itertools.chain([lines.data[cut:]], chunks), lines.offset + cut
                break
            left -= len(lines.starts)
    return record_blocks(chunks, dialect, offset, skipped + 1, file.shown, options)


def _find_delimiter(sample: bytes, file: InputFile, options: InputOptions, implied: str | None) -> str:
    """The one that gives the header several values, and the most rows as many."""
    widths = {d: _widths(sample, Dialect(d, options.quote, options.escape)) for d in _DELIMITERS + (implied or "")}
    fit = {d: found.count(found[0]) / len(found) for d, found in widths.items() if found and found[0] > 1}
    best = [d for d in fit if fit[d] == max(fit.values())]
    if implied and (implied in fit or not fit):
        best = [implied]
    if len(best) > 1:
        if "\t" in best:  # names and values hold commas far more often than tabs
            return "\t"
        raise InputError(
            f"Both {best[0]!r} and {best[1]!r} could be the delimiter of {file.shown}. "
            f"Say which, as in {spelled('delimiter', best[1])}."
        )
    if options.skip_rows is None and (not best or fit.get(best[0], 0) <= 0.5):
        _refuse_title(widths, sample, file, options)
    return best[0] if best else ","


def _widths(sample: bytes, dialect: Dialect) -> list[int]:
    if dialect.delimiter.encode() not in sample:
        return []
    records = Records(sample, dialect)
    widths: list[int] = np.where(records.misquoted, 0, records.widths)[~records.blank][:_SAMPLE_ROWS].tolist()
    return widths


def _refuse_title(widths: dict[str, list[int]], sample: bytes, file: InputFile, options: InputOptions) -> None:
    """Raises if the first lines are narrower than the table below them."""
    for delimiter, found in widths.items():
        usual, count = collections.Counter(found[1:]).most_common(1)[0] if len(found) > 1 else (0, 0)
        if count > 1 and usual > max(1, found[0]) and count >= 0.75 * (len(found) - found.index(usual)):
            records = Records(sample, Dialect(delimiter, options.quote, options.escape))
            line = records.line_of(int(np.argmax((records.widths == usual) & ~records.blank)))
            raise InputError(
                f"{file.shown} has {usual} columns from line {line} on, but fewer above. If that is a title above the "
                f"header, set {spelled('skip_rows', line - 1)}. If it is the header, set {spelled('skip_rows', 0)}."
            )


def _header_at(records: Records, index: int, file: InputFile, options: InputOptions, skipped: int) -> Header:
    width, line = int(records.widths[index]), records.line_of(index)
    where = f"Line {line} of {file.shown}"
    if width > MAX_KEYS:
        raise InputError(f"{where} has {width:,} columns, and the limit is {MAX_KEYS:,}. Store the numbers as arrays.")
    if records.misquoted[index]:
        raise InputError(f"{where} goes on after a closing quote. {records.dialect.advice(records.text(index))}.")
    if options.names and (len(options.names) != width or len(set(options.names)) != width):
        raise InputError(f"{where} has {width} values, so names (--input-option names) needs {width} different names.")
    if options.header is False or (options.names and options.header is None):
        names = options.names or tuple(f"column_{number + 1}" for number in range(width))
        return Header(records.dialect, names, None, line, skipped)
    names = options.names or tuple((c[0].as_py() or "").strip() for c in records.parse(np.array([index]), width))
    if not options.names:
        _check_names(names, where, _title_lines(records, index), options)
    return Header(records.dialect, names, records.text(index), records.line_at(records.ends[index]) + 1, skipped)


def _title_lines(records: Records, index: int) -> int:
    """How many lines come before the first of the next records that has no empty value at its end."""
    delimiter = records.dialect.delimiter.encode()
    following = range(index, min(index + _SAMPLE_ROWS, len(records.starts)))
    full = (i for i in following if not records.blank[i] and not records.text(i).endswith(delimiter))
    return records.line_of(next(full, index)) - 1


def _check_names(names: tuple[str, ...], where: str, title_lines: int, options: InputOptions) -> None:
    named = [name for name in names if name]
    if options.skip_rows is None and title_lines and not names[-1] and 2 * len(named) <= len(names):
        raise InputError(
            f"{where} names only {len(named)} of {len(names)} columns. If it is a title above the header, set "
            f"{spelled('skip_rows', title_lines)}. If it is the header, set {spelled('skip_rows', 0)}."
        )
    if options.header is None:
        refuse_only_numbers(names, where)
    if repeated := [name for name, count in collections.Counter(named).items() if count > 1]:
        raise InputError(
            f"{where} names two columns {repeated[0]!r}. If it is a row and not a header, set "
            f"{spelled('header', False)}. To rename them, add {spelled('names', 'a,b,...')} and header=True."
        )
