"""The lines of a title above a table's header."""

import collections
from typing import NamedTuple

import numpy as np

from snapshot._write.sources.formats.csv_first_row import has_word_above_numbers
from snapshot._write.sources.formats.csv_records import SAMPLE_ROWS, Records
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

_MOST_TITLE_RECORDS = 30
_LEAST_SHARE = 0.75  # of a table's records that have its width


class _Table(NamedTuple):
    share: float
    width: int
    start: int  # among the records that are not blank
    records: Records


def title_lines(samples: list[Records], shown: str, options: InputOptions) -> int:
    """`samples` has the top of the file under each possible delimiter. Raises if a title may as well be the header."""
    tables = [table for table in map(_table_in, samples) if table]
    if not tables or (table := max(tables, key=lambda found: (found.share, not found.start, found.width))).start == 0:
        return 0
    records = table.records
    filled = np.flatnonzero(~records.blank)[:SAMPLE_ROWS]
    above, header, below = filled[: table.start], filled[table.start], filled[table.start + 1 :]
    line, reach = records.line_of(header), max(_reach(records, index) for index in above)
    names = [(column[0].as_py() or "").strip() for column in records.parse(np.array([header]), table.width)]
    rows = below[(records.widths[below] == table.width) & ~records.misquoted[below]]
    is_proven = has_word_above_numbers(names, records.parse(rows, table.width) if len(rows) else [])
    has_header = options.header or (options.header is None and not options.names)
    first_width = records.widths[above[0]]
    # Or it names one column of sentences with commas, or the first of two columns.
    stands_alone = reach == 1 and not records.dialect.padded and first_width != 2
    if has_header and (is_proven or stands_alone):
        return line - 1
    is_padded = records.text(above[0]).endswith(records.dialect.delimiter.encode()) and 2 * reach <= table.width
    if first_width > table.width or (first_width == table.width and not (is_padded and has_header)):
        return 0
    raise InputError(
        f"{shown} has {table.width} columns from line {line} on, but fewer above. If that is a title above the "
        f"header, set {spelled('skip_rows', line - 1)}. If it is the header, set {spelled('skip_rows', 0)}."
    )


def _table_in(records: Records) -> _Table | None:
    """It starts with the first record that has the usual width and, as a spreadsheet pads its titles, fills it."""
    widths = records.sample_widths
    width, count = collections.Counter(reversed(widths)).most_common(1)[0] if widths else (0, 0)
    if width < 2:
        return None
    filled, start = np.flatnonzero(~records.blank), widths.index(width)
    if _reach(records, filled[start]) < width:
        reaches = [_reach(records, int(index)) if w == width else 0 for index, w in zip(filled, widths, strict=False)]
        usual = collections.Counter(reversed(reaches)).most_common(1)[0][0]
        start = next(place for place, reach in enumerate(reaches) if reach >= max(usual, 1))
    share = widths[start:].count(width) / len(widths[start:])
    is_table = count > 1 and share >= _LEAST_SHARE and start < min(_MOST_TITLE_RECORDS, len(widths) - 1)
    return _Table(share, width, start, records) if is_table else None


def _reach(records: Records, index: int) -> int:
    """How many values a record has, not counting the empty ones at its end."""
    text, delimiter = records.text(index), records.dialect.delimiter.encode()
    empty = text.replace(delimiter + b'""', delimiter)
    return max(1, int(records.widths[index]) - empty[len(empty.rstrip(delimiter + b" ")) :].count(delimiter))
