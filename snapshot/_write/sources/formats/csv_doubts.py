"""CSV that can be read, but perhaps not as its owner means it."""

import re
from collections.abc import Mapping

from snapshot._notices import warn
from snapshot._write.sources.formats.csv_records import QUOTE_ADVICE, Array, Records
from snapshot._write.sources.formats.csv_types import Evidence
from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

_TOTAL = re.compile(rb'(?i)\W*(grand )?totals?:?"?\s*[,;\t|]')
_DIGITS = re.compile(rb"\d+")
_RARE_IN_TEXT = "\t|"
_MOST_BY_CHANCE = 3  # commas in quoted lines
_RECORDS_TRIED = 20
_COLUMNS_NAMED = 3


class JoinedLines:
    """Whether a file's quotes are ordinary text, and swallow whole rows. One true value of several lines says no."""

    def __init__(self) -> None:
        self._line: int | None = None
        self._are_values = False
        self._is_beyond_chance = False

    def add(self, records: Records) -> None:
        delimiter = records.dialect.delimiter
        for index in () if self._are_values else records.on_several_lines().tolist():
            lines, wanted = list(filter(None, records.text(index).splitlines())), int(records.widths[index]) - 1
            if not wanted or len(lines) < 2 or any(line.count(delimiter.encode()) != wanted for line in lines):
                self._are_values = True
                return
            self._line = self._line or records.line_of(index)
            starts = {_DIGITS.sub(b"0", line.partition(delimiter.encode())[0]) for line in lines}
            start_alike = len(starts) == 1 and b"0" in starts.pop()
            is_rare = delimiter in _RARE_IN_TEXT or wanted * (len(lines) - 1) > _MOST_BY_CHANCE
            self._is_beyond_chance |= is_rare or start_alike

    def check(self, shown: str) -> None:
        if self._is_beyond_chance and not self._are_values:
            raise InputError(
                f"Line {self._line} of {shown} opens a quote that a later line closes, though each of those lines has "
                f"the values of a whole row. {QUOTE_ADVICE}. If the lines are one row, set {spelled('quote', chr(34))}."
            )


def check_escapes(records: Records, shown: str) -> None:
    if (position := records.doubled_escape_outside_quotes()) is not None:
        warn(
            "csv escape",
            f"Line {records.line_at(position)} of {shown} has the escape character twice outside quotes. Both are "
            "kept, as Spark means them. If they stand for one, write the file again with every value quoted.",
        )


def refuse_total(records: Records, rows: Array, shown: str) -> None:
    """`rows` are the file's last."""
    if len(rows) < 2 or not _TOTAL.match(records.text(rows[-1])):
        return
    if not any(_TOTAL.match(records.text(row)) for row in rows[-_RECORDS_TRIED:-1]):
        raise InputError(
            f"Line {records.line_of(rows[-1])} of {shown} looks like a total. To leave it out, set "
            f"{spelled('skip_footer', 1)}. If it is a row, set {spelled('skip_footer', 0)}."
        )


def refuse_odd_numbers(evidence: Mapping[str, Evidence]) -> None:
    """Or a few odd values would turn all their column's numbers into text."""
    if odd := {name: example for name, found in evidence.items() if (example := found.odd_numbers())}:
        examples = ", and ".join(f"{name!r} has {odd[name]}" for name in list(odd)[:_COLUMNS_NAMED])
        raise InputError(
            f"Some columns hold numbers, but {examples}. Mend such values, or set "
            f"{spelled('text_columns', ','.join(odd))} to keep the text, which map can convert. If they are in a "
            "second line of names or units, pass over the lines above the rows with skip_rows (--skip-rows), and give "
            "names (--input-option names)."
        )
