"""What the top of a CSV file says: its delimiter, its columns' names, and where its rows begin."""

import collections
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from snapshot._format.kinds import MAX_KEYS
from snapshot._write.sources.formats import decoding
from snapshot._write.sources.formats.csv_first_row import refuse_only_numbers
from snapshot._write.sources.formats.csv_records import Dialect, Records, record_blocks
from snapshot._write.sources.formats.csv_title import title_lines
from snapshot._write.sources.input_file import HEAD_BYTES, InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[\r\n]')


@dataclass(frozen=True)
class Header:
    dialect: Dialect
    names: tuple[str, ...]  # empty for a file without any record; a column without a name has ""
    text: bytes | None  # the line of names, if there is one
    rows_from: int  # the first line that may hold a row
    skipped: int  # lines above the header, in which a quote means nothing
    rows_before: int | None = None  # the first line of a footer


def read_header(file: InputFile, options: InputOptions, delimiter: str | None) -> Header:
    """`delimiter` is the one that the format implies."""
    head, skipped = decoding.text_head(file, options), options.skip_rows or 0
    if hint := _EXCEL_HINT.match(head):
        delimiter, skipped = hint[1], max(1, skipped)
    lines = _LINE.findall(head + "\n")
    lines = lines[:-1] if len(file.head) >= HEAD_BYTES and len(lines) > skipped + 1 else lines  # the last is cut
    samples = _samples(lines[skipped:], options, delimiter)
    if options.skip_rows is None and (title := title_lines(list(samples.values()), file.shown, options)):
        skipped += title
        samples = _samples(lines[skipped:], options, delimiter)
    delimiter = options.delimiter or _find_delimiter(samples, file, delimiter)
    dialect = samples[delimiter].dialect if delimiter in samples else _dialect(delimiter, options)
    for records in blocks_from_the_top(file, options, dialect, skipped):
        if len(filled := np.flatnonzero(~records.blank)):
            return _without_footer(_header_at(records, int(filled[0]), file, options, skipped), file, options)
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


def _dialect(delimiter: str, options: InputOptions) -> Dialect:
    return Dialect(delimiter, options.quote_mark, options.escape)


def _samples(lines: list[str], options: InputOptions, implied: str | None) -> dict[str, Records]:
    """The top of the file, as each delimiter that it holds would divide it."""
    data, samples = "".join(lines).encode(), {}
    for delimiter in options.delimiter or dict.fromkeys(_DELIMITERS + (implied or "")):
        if delimiter.encode() in data:
            samples[delimiter] = records = Records(data, _dialect(delimiter, options))
            if delimiter != " " and "*" not in options.text_columns and _may_be_padded(records):
                padded = Records(data, replace(records.dialect, padded=True))
                samples[delimiter] = padded if _is_padded(padded) else records
    return samples


def _may_be_padded(records: Records) -> bool:
    """Whether a space follows any delimiter outside quotes."""
    return f"{records.dialect.delimiter} ".encode() in records.data and bool(
        (records.after_delimiters(0) == ord(" ")).any()
    )


def _is_padded(records: Records) -> bool:
    """The header may lack the spaces. But then, in a table of two columns, they may be how its second one starts."""
    filled = np.flatnonzero(~records.blank)
    start = 0 if len(filled) < 2 or records.widths[filled[0]] < 3 else int(records.starts[filled[1]])
    following = records.after_delimiters(start)
    return len(following) > 0 and bool((following == ord(" ")).all())


def _find_delimiter(samples: dict[str, Records], file: InputFile, implied: str | None) -> str:
    """The one that gives the header several values, and the most rows as many."""
    widths = {d: records.sample_widths for d, records in samples.items()}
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
    return best[0] if best else ","


def _without_footer(header: Header, file: InputFile, options: InputOptions) -> Header:
    if not options.skip_footer:
        return header
    last: collections.deque[int] = collections.deque(maxlen=options.skip_footer)
    for records in blocks_from_the_top(file, options, header.dialect, header.skipped):
        last.extend(records.lines_of(np.flatnonzero(~records.blank)[-options.skip_footer :]))
    return replace(header, rows_before=last[0])


def _header_at(records: Records, index: int, file: InputFile, options: InputOptions, skipped: int) -> Header:
    width, line = int(records.widths[index]), records.line_of(index)
    where = f"Line {line} of {file.shown}"
    if decoding.has_stray_nul(records.text(index), options):
        raise InputError(f"{where} {decoding.HAS_NUL}.")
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
        _check_names(names, where, options)
    return Header(records.dialect, names, records.text(index), records.line_at(records.ends[index]) + 1, skipped)


def _check_names(names: tuple[str, ...], where: str, options: InputOptions) -> None:
    named = [name for name in names if name]
    if options.header is None:
        refuse_only_numbers(names, where)
    if repeated := [name for name, count in collections.Counter(named).items() if count > 1]:
        raise InputError(
            f"{where} names two columns {repeated[0]!r}. If it is a row and not a header, set "
            f"{spelled('header', False)}. To rename them, add {spelled('names', 'a,b,...')} and header=True."
        )
