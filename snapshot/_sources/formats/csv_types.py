"""The type of a CSV column: numbers or booleans only if every one of its values is one, and otherwise text."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from snapshot._sources.input_options import InputOptions, spelled
from snapshot.errors import InputError

_WHOLE = r"(0|[1-9]\d*)"  # "007" and "+44" are codes
_POWER = r"([eE][-+]?\d+)?"
_MISSING = r"|NA|N/A|n/a|#N/A|NULL|null|None|\\N"
# A value is of the first kind that matches.
_KINDS = {
    "integer": r"0|-?[1-9]\d*",
    "missing": _MISSING,
    "point or thousands": r"-?[1-9]\d{0,2}\.\d{3}",
    "point": rf"-?({_WHOLE}?\.\d+|{_WHOLE}\.){_POWER}",
    "comma or thousands": r"-?[1-9]\d{0,2},\d{3}",
    "comma": rf"-?{_WHOLE},\d+{_POWER}",
    "float": rf"-0|-?{_WHOLE}[eE][-+]\d+|-?(?i:nan|inf|infinity)",  # without its sign, 12E45 is more often an id
    "boolean": r"(?i:true|false)",
}
_POINT, _COMMA = {"point", "point or thousands"}, {"comma", "comma or thousands"}
_EXACT_IN_FLOAT = 2**53


@dataclass
class Evidence:
    """What one column has held, over all the files. `seen` has an example of each kind of value, with its place."""

    seen: dict[str, str] = field(default_factory=dict)
    delimiters: set[str] = field(default_factory=set)
    lowest: int = 0
    highest: int = 0
    has_digits: bool = False
    count: int = 0
    surprising: bool = False  # it is text, though most of its values are numbers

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
            self.seen["text"] = f"{values[0].as_py()!r:.60} in {shown}"
            mostly_numbers = self.has_digits and self.count + len(written) >= 2 * len(values)
            self.surprising = mostly_numbers and not values[0].as_py().isdecimal()
        self.count += len(written)

    def _fits(self, kind: str, values: pa.Array) -> bool:
        """Whether a number type can hold the values."""
        if kind in ("missing", "boolean"):
            return True
        if kind != "integer":
            written = values.filter(_matches(values, r".*\d"))
            self.has_digits |= len(written) > 0 or kind != "float"
            return not pc.is_inf(pc.replace_substring(written, ",", ".").cast(pa.float64())).true_count
        self.has_digits = True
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
        if kinds & _COMMA and ("comma" not in kinds or "," in self.delimiters):
            raise self._ambiguous(name, self.seen.get("comma") or self.seen["comma or thousands"], ",")
        if kinds & _POINT == {"point or thousands"} and ";" in self.delimiters:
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
    values = _bare(column, options)
    values = pc.if_else(_matches(values, _MISSING), None, values)
    return (pc.replace_substring(values, ",", ".") if type_ == pa.float64() else values).cast(type_)


def _matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def _bare(values: pa.Array, options: InputOptions) -> pa.Array:
    """With a plain minus, and without spaces around them or marks between thousands."""
    values = pc.ascii_trim(values, " ")
    if pc.string_is_ascii(values).false_count:
        values = pc.replace_substring(values, "\u2212", "-")
    if not options.thousands:
        return values
    mark = "[ \u00a0\u202f]" if options.thousands == " " else f"[{options.thousands}]"
    fraction = {",": r"\.", ".": ","}.get(options.thousands, "[.,]")
    grouped = _matches(values, rf"-?[1-9]\d{{0,2}}({mark}\d{{3}})+({fraction}\d+)?")
    return pc.if_else(grouped, pc.replace_substring_regex(values, mark, ""), values)
