"""The type of a CSV column: numbers or booleans only if every one of its values is one, and otherwise text."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from snapshot._write.sources.formats.csv_spellings import Spellings
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

_WHOLE = r"(0|[1-9]\d*)"  # "007" and "+44" are codes
_POWER = r"([eE][-+]?\d+)?"
MISSING = r"|NA|N/A|n/a|#N/A|NULL|null|None|\\N"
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
}
_POINT, _COMMA = {"point", "point or thousands"}, {"comma", "comma or thousands"}
_EXACT_IN_FLOAT = 2**53
_WITH_UNIT = re.compile(r"-?[$€£¥₹] ?-?\d[\d.,]*|-?\d[\d.,]*(\s?[%$€£¥₹]|\s?°[CF]?|\s([a-z]{1,3}|[KMGT]i?B|USD|EUR))")
_AFTER_ONE_SPACE = re.compile(r" \S")
_SAMPLE_VALUES = 100


class Doubt(NamedTuple):
    """Why a column may not be meant as the text that it is."""

    cause: Literal["thousands", "unit", "stray", "space"]
    example: str
    mark: str = ""  # between thousands


@dataclass
class Evidence:
    """What one column has held, over all the files. `seen` has an example of each kind of value, with its place."""

    seen: dict[str, str] = field(default_factory=dict)
    delimiters: set[str] = field(default_factory=set)
    lowest: int = 0
    highest: int = 0
    has_digits: bool = False
    count: int = 0
    spellings: Spellings = field(default_factory=Spellings)
    _doubt: Doubt | None = None

    def add(self, column: pa.Array, delimiter: str, shown: str, options: InputOptions) -> None:
        self.delimiters.add(delimiter)
        if "text" in self.seen:
            return
        values = written = _bare(column.drop_null(), options)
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
            mostly_numbers = self.has_digits and self.count + len(written) >= 2 * len(values)
            texts = values[:_SAMPLE_VALUES].to_pylist()
            self._doubt = _doubt_of_numbers(texts, mostly_numbers, shown) or _doubt_of_spaces(column, shown)
        self.count += len(written)

    def doubt(self) -> Doubt | None:
        """For a column whose type is text."""
        if self.seen.keys() & {"text", "boolean"} or self.highest > _EXACT_IN_FLOAT:
            return self._doubt
        for mark, grouped, fraction in ((",", "comma or thousands", "comma"), (".", "point or thousands", "point")):
            if grouped in self.seen and fraction not in self.seen:
                return Doubt("thousands", self.seen[grouped], mark)
        if "comma" in self.seen and "point" in self.seen:
            return Doubt("stray", f"{self.seen['point']} and {self.seen['comma']}")
        return None

    def _fits(self, kind: str, values: pa.Array) -> bool:
        """Whether a number type can hold the values."""
        if kind in ("missing", "boolean"):
            return True
        if kind != "integer":
            if kind == "float":
                values = values.filter(_matches(values, r".*\d"))
            else:
                values = pc.replace_substring(values, ",", ".") if kind in _COMMA else values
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

    def type(self, name: str, options: InputOptions) -> pa.DataType:
        kinds = self.seen.keys() - {"missing"}
        if not self.seen:
            return pa.null()
        if kinds == {"boolean"}:
            return pa.bool_()
        if kinds & {"text", "boolean"} or not self.has_digits:
            return pa.string()
        if kinds == {"integer"}:
            return pa.int64() if self.highest < 2**63 else pa.uint64() if self.lowest >= 0 else pa.string()
        if max(self.highest, -self.lowest) > _EXACT_IN_FLOAT or (kinds & _POINT and kinds & _COMMA):
            return pa.string()
        if options.decimal:
            return pa.string() if kinds & (_COMMA if options.decimal == "." else _POINT) else pa.float64()
        # Commas are decimal for sure only in a file that has kept them free for that.
        if kinds & _COMMA and ("comma" not in kinds or "," in self.delimiters) and options.thousands != ".":
            raise self._ambiguous(name, self.seen.get("comma") or self.seen["comma or thousands"], ",")
        if kinds & _POINT == {"point or thousands"} and ";" in self.delimiters and options.thousands != ",":
            raise self._ambiguous(name, self.seen["point or thousands"], ".")
        return pa.float64()

    def _ambiguous(self, name: str, example: str, mark: str) -> InputError:
        return InputError(
            f"The column {name!r} has values like {example}, where {mark!r} may or may not mark decimals. If it does, "
            f"set {spelled('decimal', mark)}. If it groups thousands, set {spelled('thousands', mark)}. "
            f"To keep the column as text, set {spelled('text_columns', name)}."
        )


def convert(column: pa.Array, type_: pa.DataType, options: InputOptions) -> pa.Array:
    if type_ == pa.string():
        return column
    if type_ == pa.null():
        if column.null_count < len(column):
            raise pa.ArrowInvalid("a column that was empty has values")
        return pa.nulls(len(column))
    values = number_texts(column, options)
    return (pc.replace_substring(values, ",", ".") if type_ == pa.float64() else values).cast(type_)


def number_texts(column: pa.Array, options: InputOptions) -> pa.Array:
    values = _bare(column, options)
    return pc.if_else(_matches(values, MISSING), None, values)


def _doubt_of_numbers(texts: list[str], mostly_numbers: bool, shown: str) -> Doubt | None:
    """`texts` are the first of a column's values that are not numbers."""
    for mark in ",. '":
        if grouped := _most(texts, re.compile(_grouped(mark)).fullmatch):
            return Doubt("thousands", _example(grouped, shown), mark)
    if with_unit := _most(texts, _WITH_UNIT.fullmatch):
        return Doubt("unit", _example(with_unit, shown))
    is_code = texts[0].isascii() and texts[0].isdecimal()
    return Doubt("stray", _example(texts[0], shown)) if mostly_numbers and not is_code else None


def _doubt_of_spaces(column: pa.Array, shown: str) -> Doubt | None:
    texts = column[:_SAMPLE_VALUES].drop_null().to_pylist()
    padded = _most(texts, _AFTER_ONE_SPACE.match) if len(texts) > 1 else None
    return Doubt("space", _example(padded, shown)) if padded else None


def _most(texts: list[str], test: Callable[[str], object]) -> str | None:
    """The first that passes, if at least half do."""
    passed = list(filter(test, texts))
    return passed[0] if 2 * len(passed) >= len(texts) > 0 else None


def _example(text: str, shown: str) -> str:
    return f"{text!r:.60} in {shown}"


def _marks(thousands: str) -> str:
    return {" ": "[ \u00a0\u2009\u202f]", "'": "['\u2019]"}.get(thousands, f"[{thousands}]")


def _grouped(thousands: str) -> str:
    """The pattern of a number with that mark between its thousands. In India, the higher groups have two digits."""
    mark, fraction = _marks(thousands), {",": r"\.", ".": ","}.get(thousands, "[.,]")
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" * (thousands == ",")
    return rf"-?([1-9]\d{{0,2}}({mark}\d{{3}})+{indian})({fraction}\d+)?"


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _bare(values: pa.Array, options: InputOptions) -> pa.Array:
    """With a plain minus, and without spaces around them or marks between thousands."""
    values = pc.ascii_trim(values, " ")
    if pc.string_is_ascii(values).false_count:
        values = pc.replace_substring(values, "\u2212", "-")
    if not options.thousands:
        return values
    grouped = _matches(values, _grouped(options.thousands))
    return pc.if_else(grouped, pc.replace_substring_regex(values, _marks(options.thousands), ""), values)
