"""The type of a CSV column: numbers or booleans only if every one of its values is one, and otherwise text."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from snapshot._write.sources.formats.csv_spellings import Spellings
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

_WHOLE = r"(0|[1-9]\d*)"  # "007" and "+44" are codes
_POWER = r"([eE][-+]?\d+)?"
MISSING = r"|NA|N/A|n/a|#N/A|NULL|null|None|\\N|\?|#(DIV/0|VALUE|NUM|REF)!"
_SPACES, _APOSTROPHES = "[ \u00a0\u2009\u202f]", "['\u2019]"


def _marks(thousands: str) -> str:
    return {" ": _SPACES, "'": _APOSTROPHES}.get(thousands, f"[{thousands}]")


def _grouped(thousands: str) -> str:
    """The pattern of a number with that mark between its thousands. In India, the higher groups have two digits."""
    mark, fraction = _marks(thousands), {",": r"\.", ".": ","}.get(thousands, "[.,]")
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" * (thousands == ",")
    return rf"-?([1-9]\d{{0,2}}({mark}\d{{3}})+{indian})({fraction}\d+)?"


# A value is of the first kind that matches.
_KINDS = {
    "integer": r"0|-?[1-9]\d*",
    "missing": MISSING,
    "point or thousands": r"-?[1-9]\d{0,2}\.\d{3}",
    "point": rf"-?({_WHOLE}?\.\d+|{_WHOLE}\.){_POWER}",
    "comma or thousands": r"-?[1-9]\d{0,2},\d{3}",
    "comma": rf"-?{_WHOLE},\d+{_POWER}",
    "float": rf"-0|-?{_WHOLE}[eE][-+]\d+|-?(?i:nan|inf|infinity)",  # without its sign, 12E45 is more often an id
    "boolean": r"(?i:true|false)",
    **{f"grouped by {mark}": _grouped(mark) for mark in ",. '"},
}
_GROUPED = "grouped by "
# Such as a list of ids, a telephone number or an IP address. Alone, they show no marks between thousands.
_MAY_BE_A_CODE = r"\d{3}(\D\d{3}){2,}|\d+(\.\d{3}){3}|\d{3}[^\d.,']\d{3}"
_SHOWS_DECIMAL = {"point": ".", "grouped by ,": ".", "comma": ",", "grouped by .": ","}
_IN_DOUBT = {"point or thousands": ".", "comma or thousands": ","}
_EXACT_IN_FLOAT = 2**53
_WITH_UNIT = re.compile(r"-?[$€£¥₹] ?-?\d[\d.,]*|-?\d[\d.,]*(\s?[%$€£¥₹]|\s?°[CF]?|\s([a-z]{1,3}|[KMGT]i?B|USD|EUR))")
_CODE = re.compile(r"[+0][0-9]+|0[0-9]+\.[0-9]+")
_FOR_A_NUMBER = re.compile(r"-+|\.|\(\d[\d.,]*\)|\d[\d.,]*-|[\uff10-\uff19]+")
_SAMPLE_VALUES = 100


class ColumnType(NamedTuple):
    arrow: pa.DataType
    thousands: str | None = None  # the mark to take out of its numbers


TEXT = ColumnType(pa.string())


@dataclass
class Evidence:
    """What one column has held, over all the files. `seen` has an example of each kind of value, with its place."""

    seen: dict[str, str] = field(default_factory=dict)
    delimiters: set[str] = field(default_factory=set)
    lowest: int = 0
    highest: int = 0
    has_digits: bool = False
    has_grouped_fractions: bool = False
    may_be_codes: bool = True  # its grouped numbers
    count: int = 0
    spellings: Spellings = field(default_factory=Spellings)
    _odd: str | None = None

    def add(self, column: pa.Array, delimiter: str, shown: str, options: InputOptions) -> None:
        self.delimiters.add(delimiter)
        if "text" in self.seen:
            return
        values = written = _bare(column.drop_null(), options.thousands)
        for kind, pattern in _KINDS.items():
            if not len(values):
                break
            matches = _matches(values, pattern)
            if matches.true_count:
                alike, values = values.filter(matches), values.filter(pc.invert(matches))
                self.seen.setdefault(kind, f"{alike[0].as_py()!r} in {shown}")
                if not self._fits(kind, alike):
                    self.seen["text"] = self.seen[kind]
        if len(values):
            self.seen["text"] = _example(values[0].as_py(), shown)
            odd = self._odd_number(values[:_SAMPLE_VALUES].to_pylist(), len(values), written)
            self._odd = odd and _example(odd, shown)
        self.count += len(written)

    def _odd_number(self, texts: list[str], count: int, written: pa.Array) -> str | None:
        """One of `texts`, the first of `count` values that are no numbers, if the column seems meant as numbers."""
        with_units = list(filter(_WITH_UNIT.fullmatch, texts))
        if 3 * len(with_units) > 2 * len(texts):
            return with_units[0]
        if not self.has_digits or self.count + len(written) < 2 * count or any(map(_CODE.fullmatch, texts)):
            return None
        if self.may_be_codes and any(kind.startswith(_GROUPED) for kind in self.seen):
            return None
        heads_them = count == 1 and not self.count and len(written) > 2 and written[0].as_py() == texts[0]
        has_fractions = bool(self.seen.keys() - {"integer", "missing", "boolean", "text"})
        # Among integers, other words are usually ids too.
        return texts[0] if heads_them or has_fractions or all(map(_FOR_A_NUMBER.fullmatch, texts)) else None

    def odd_numbers(self) -> str | None:
        """What keeps a column that seems meant as numbers from being read so."""
        if len(self.decimals_shown()) > 1:
            return " and ".join({_SHOWS_DECIMAL[k]: v for k, v in self.seen.items() if k in _SHOWS_DECIMAL}.values())
        return self._odd

    def _fits(self, kind: str, values: pa.Array) -> bool:
        """Whether a number type can hold the values."""
        if kind in ("missing", "boolean"):
            return True
        if kind.startswith(_GROUPED):
            return self._fits_grouped(values, kind[-1])
        if kind != "integer":
            if kind == "float":
                values = values.filter(_matches(values, r".*\d"))
            else:
                values = pc.replace_substring(values, ",", ".") if kind.startswith("comma") else values
                self.spellings.add_fractions(values)
            self.has_digits |= len(values) > 0
            return not pc.is_inf(values.cast(pa.float64())).true_count
        self.has_digits = True
        self.spellings.add_integers()
        for type_ in (pa.int64(), pa.uint64()):
            try:
                extremes = pc.min_max(values.cast(type_)).as_py()
            except pa.ArrowInvalid:
                continue
            self.lowest, self.highest = min(self.lowest, extremes["min"]), max(self.highest, extremes["max"])
            return True
        return False

    def _fits_grouped(self, values: pa.Array, mark: str) -> bool:
        self.may_be_codes &= not _matches(values, _MAY_BE_A_CODE).false_count
        values = _bare(values, mark)
        is_whole = _matches(values, _KINDS["integer"])
        parts = {"integer": values.filter(is_whole), "comma": values.filter(pc.invert(is_whole))}
        self.has_grouped_fractions |= len(parts["comma"]) > 0
        return all(self._fits(kind, part) for kind, part in parts.items() if len(part))

    def decimals_shown(self) -> set[str]:
        """The marks that its values leave no doubt about, if they are numbers."""
        kinds = self.seen.keys()
        if kinds & {"text", "boolean"} or self._has_only_codes():
            return set()
        return {mark for kind, mark in _SHOWS_DECIMAL.items() if kind in kinds}

    def _has_only_codes(self) -> bool:
        return self.may_be_codes and all(kind == "missing" or kind.startswith(_GROUPED) for kind in self.seen)

    def type(self, name: str, options: InputOptions, elsewhere: Collection[str]) -> ColumnType:
        """`elsewhere` has the decimal marks that the table's columns show."""
        kinds, shown = self.seen.keys() - {"missing"}, self.decimals_shown()
        if not self.seen:
            return ColumnType(pa.null())
        if kinds == {"boolean"}:
            return ColumnType(pa.bool_())
        if kinds & {"text", "boolean"} or not self.has_digits or self._has_only_codes():
            return TEXT
        if len(shown | {options.decimal} - {None}) > 1:
            return TEXT
        decimal = self._decimal(name, options, shown, elsewhere)
        marks = {kind[-1] for kind in kinds if kind.startswith(_GROUPED)}
        marks |= {mark for kind, mark in _IN_DOUBT.items() if kind in kinds and mark != decimal}
        if len(marks := marks | {options.thousands or ""} - {""}) > 1:
            return TEXT
        fractions = {"point", "comma", "float", *(kind for kind, mark in _IN_DOUBT.items() if mark == decimal)}
        if kinds & fractions or self.has_grouped_fractions:
            type_ = pa.float64() if max(self.highest, -self.lowest) <= _EXACT_IN_FLOAT else None
        else:
            type_ = pa.int64() if self.highest < 2**63 else pa.uint64() if self.lowest >= 0 else None
        return ColumnType(type_, min(marks, default=None)) if type_ else TEXT

    def _decimal(self, name: str, options: InputOptions, shown: set[str], elsewhere: Collection[str]) -> str:
        """The column's own values decide, then the other columns', and then a point is usual unless ";" delimits."""
        if options.decimal or options.thousands == ".":
            return options.decimal or min(shown, default=",")
        in_doubt = {mark: self.seen[kind] for kind, mark in _IN_DOUBT.items() if kind in self.seen}
        if not shown and not in_doubt:
            return "."
        marks = shown or set(elsewhere) or ({"."} if ";" not in self.delimiters and "," not in in_doubt else set())
        if options.thousands == "," and not shown:
            marks = {"."}
        # Between commas, "1,5" is as often a list.
        if len(marks) == 1 and (marks == {"."} or "," not in self.delimiters or "grouped by ." in self.seen):
            return marks.pop()
        mark = "," if "comma" in self.seen else min(in_doubt)
        raise self._ambiguous(name, self.seen.get("comma") or in_doubt[mark], mark)

    def _ambiguous(self, name: str, example: str, mark: str) -> InputError:
        return InputError(
            f"The column {name!r} has values like {example}, where {mark!r} may or may not mark decimals. If it does, "
            f"set {spelled('decimal', mark)}. If it groups thousands, set {spelled('thousands', mark)}. "
            f"To keep the column as text, set {spelled('text_columns', name)}."
        )


def convert(column: pa.Array, type_: ColumnType) -> pa.Array:
    if type_ == TEXT:
        return column
    if type_.arrow == pa.null():
        if column.null_count < len(column):
            raise pa.ArrowInvalid("a column that was empty has values")
        return pa.nulls(len(column))
    values = number_texts(column, type_)
    return (pc.replace_substring(values, ",", ".") if type_.arrow == pa.float64() else values).cast(type_.arrow)


def number_texts(column: pa.Array, type_: ColumnType) -> pa.Array:
    values = _bare(column, type_.thousands)
    return pc.if_else(_matches(values, MISSING), None, values)


def _example(text: str, shown: str) -> str:
    return f"{text!r:.60} in {shown}"


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _bare(values: pa.Array, thousands: str | None) -> pa.Array:
    """With a plain minus, and without spaces around them or marks between thousands."""
    values = pc.ascii_trim(values, " ")
    if pc.string_is_ascii(values).false_count:
        values = pc.replace_substring(values, "\u2212", "-")
    if not thousands:
        return values
    grouped = _matches(values, _grouped(thousands))
    return pc.if_else(grouped, pc.replace_substring_regex(values, _marks(thousands), ""), values)
