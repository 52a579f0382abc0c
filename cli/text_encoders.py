"""JSON Lines and CSV."""

import re
from collections.abc import Sequence
from typing import Any

from snapshot import Dataset
from snapshot._format.json_values import as_builtins, json_lines

from .encoder import KIND, OutputEncoder, changed_midway, no_columns
from .messages import counted, say

# A spreadsheet runs a cell that starts like this, unless all of it is a number.
_FORMULA = re.compile(r"(?![+-](\d++\.?\d*+|\.\d+)([eE][+-]?\d+)?\Z)([\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NUMBERS = frozenset({int, float})


class JsonLinesEncoder(OutputEncoder):
    def __init__(self, nan_as_null: bool = False) -> None:
        self._nan_as_null = nan_as_null

    def encode(self, items: list[Any]) -> bytes:
        return json_lines(items, self._nan_as_null)


class CsvEncoder(OutputEncoder):
    """It quotes for itself: the `csv` module looks at each character in turn, which takes several times as long."""

    def __init__(self, dataset: Dataset, guard_formulas: bool, nan_as_null: bool) -> None:
        self._dataset, self._guard_formulas = dataset, guard_formulas
        self._names: list[str] | None = None
        self._holds_bare_values = False
        self._json = JsonLinesEncoder(nan_as_null)
        self._guarded = 0  # cells

    def encode(self, items: list[Any]) -> bytes:
        lines = []
        if self._names is None:
            schema = self._dataset.schema  # as late as can be, since it may be widening
            self._names, self._holds_bare_values = schema.names, (schema.metadata or {}).get(KIND) == b"value"
            if self._names:
                lines.append(",".join(self._cells(self._names)))
        if items:
            lines += map(",".join, zip(*map(self._cells, self._columns(items, self._names)), strict=True))
        # Readers skip a blank line, so a lone empty cell is quoted.
        return b"".join([(line.encode(errors="backslashreplace") or b'""') + b"\r\n" for line in lines])

    def finish(self) -> bytes:
        header = self.encode([])
        if self._guarded:
            cells = counted(self._guarded, "cell")
            say(f"put a ' before {cells} that a spreadsheet would run as a formula; --raw-csv leaves them as they are")
        return header

    def _columns(self, rows: list[Any], names: list[str]) -> list[Sequence[Any]]:
        if not names:
            raise no_columns(self._dataset, "CSV")
        if self._holds_bare_values:
            return [rows]
        if all(isinstance(row, tuple | list) for row in rows):
            return list(zip(*rows, strict=True))
        if not all(type(row) is dict for row in rows):
            raise changed_midway("The shape of the rows changed", "CSV")
        if late := set().union(*rows).difference(names):
            raise changed_midway(f"The column {min(late)!r} appeared", "CSV")
        return [[row.get(name) for row in rows] for name in names]

    def _cells(self, values: Sequence[Any]) -> list[str]:
        return list(map(repr if _NUMBERS.issuperset(map(type, values)) else self._cell, values))

    def _cell(self, value: Any) -> str:
        kind = type(value)
        if kind is str:
            if self._guard_formulas and _FORMULA.match(value):
                self._guarded += 1
                value = f"'{value}"
            return _quoted(value)
        if value is None:
            return ""
        if kind in _NUMBERS:
            return repr(value)
        if kind is bool:
            return "true" if value else "false"
        if kind is dict or isinstance(value, list | tuple) or getattr(value, "shape", ()) != ():
            return _quoted(self._json.encode([value])[:-1].decode())
        return self._cell(as_builtins(value))


def _quoted(text: str) -> str:
    """Empty text is quoted too, which tells it from None; so is what some spreadsheets would split a cell at."""
    if not text or "," in text or '"' in text or "\n" in text or "\r" in text or ";" in text or "\t" in text:
        return '"' + text.replace('"', '""') + '"'
    return text
