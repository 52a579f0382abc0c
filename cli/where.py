"""`--where`: comparisons joined by and, or and not, read into an Arrow expression. Nothing is run as Python."""

import decimal
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from snapshot import InvalidArgumentError

_TOKEN = re.compile(
    r"""(?P<number>[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?![\w.])
      | (?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")
      | (?P<quoted>`(?:[^`]|``)*+`)
      | (?P<name>[^\W\d]\w*(?:\.\w+)*)
      | (?P<sign><=|>=|==|!=|<>|[<>=(),])
      | (?P<other>\w+|\S)""",
    re.VERBOSE,
)
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WORDS = ("and", "or", "not", "in", "is", "null", "true", "false")
_DEEPEST = 50


class _Token(NamedTuple):
    kind: str  # a group of the pattern, or the word or sign itself
    text: str
    start: int

    def unquoted(self) -> str:
        return self.text[1:-1].replace(self.text[0] * 2, self.text[0])


class _Column(NamedTuple):
    expression: Any
    type: pa.DataType  # null while it is not known


class Where:
    """It raises at once for what does not parse."""

    def __init__(self, text: str) -> None:
        self._text = text
        parser = _Parser(text, pa.schema([]))
        parser.whole()
        self.names = parser.names  # of the columns that it may mean

    def expression(self, schema: pa.Schema) -> Any:
        return _Parser(self._text, schema).whole()


def _tokens(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text):
        kind, word = match.lastgroup or "", match[0].lower()
        tokens.append(_Token(word if kind == "sign" or word in _WORDS else kind, match[0], match.start()))
    return [*tokens, _Token("end", "", len(text))]


class _Parser:
    def __init__(self, text: str, schema: pa.Schema) -> None:
        self._text, self._left, self._depth = text, _tokens(text)[::-1], 0
        root = schema.field(0).type if (schema.metadata or {}).get(b"snapshot:kind") == b"value" else None
        self._row = root if isinstance(root, pa.StructType) else pa.struct(list(schema))
        self.names: list[str] = []

    def whole(self) -> Any:
        condition = self._any()
        self._expect("'and', 'or' or the end", "end")
        return condition

    def _accept(self, *kinds: str) -> _Token | None:
        return self._left.pop() if self._left[-1].kind in kinds else None

    def _expect(self, what: str, *kinds: str) -> _Token:
        if token := self._accept(*kinds):
            return token
        found = self._left[-1]
        where = f"at character {found.start + 1}, not {found.text!r}" if found.text else "at its end"
        raise InvalidArgumentError(
            f"--where {self._text!r} needs {what} {where}. Write comparisons joined by and, or and not, as in: "
            "score > 0.5 and lang = 'en'"
        )

    def _any(self) -> Any:
        return _joined(operator.or_, self._separated(self._all, "or"))

    def _all(self) -> Any:
        return _joined(operator.and_, self._separated(self._one, "and"))

    def _separated(self, parse: Callable[[], Any], separator: str) -> list[Any]:
        parts = [parse()]
        while self._accept(separator):
            parts.append(parse())
        return parts

    def _one(self) -> Any:
        opening = self._accept("not", "(")
        if not opening:
            return self._comparison()
        self._depth += 1
        if self._depth > _DEEPEST:
            raise InvalidArgumentError(f"--where is nested more than {_DEEPEST} deep. Simplify it.")
        if opening.kind == "not":
            condition = ~self._one()
        else:
            condition = self._any()
            self._expect("')'", ")")
        self._depth -= 1
        return condition

    def _comparison(self) -> Any:
        left = self._operand()
        if sign := self._accept(*_COMPARISONS):
            return _compared(sign.kind, left, self._operand())
        if not isinstance(left, _Column):
            self._expect("a comparison such as = or >")
        if self._accept("is"):
            is_not = self._accept("not")
            self._expect("null", "null")
            return left.expression.is_valid() if is_not else left.expression.is_null()
        if word := self._accept("not", "in"):
            if word.kind == "not":
                self._expect("'in'", "in")
            self._expect("'('", "(")
            is_in = _joined(operator.or_, [_compared("=", left, one) for one in self._separated(self._operand, ",")])
            self._expect("')'", ")")
            return ~is_in if word.kind == "not" else is_in
        return left.expression

    def _operand(self) -> Any:
        what = "a column, a number or quoted text (for None, write: is null)"
        token = self._expect(what, "name", "quoted", "number", "text", "true", "false")
        if token.kind == "name":
            is_nested = self._row.get_field_index(token.text) < 0
            self.names.append(token.text)
            return self._column(token.text.split(".") if is_nested else [token.text])
        return self._column([token.unquoted()]) if token.kind == "quoted" else token

    def _column(self, path: list[str]) -> _Column:
        self.names.append(path[0])
        type_ = self._row
        for name in path:
            is_there = pa.types.is_struct(type_) and type_.get_field_index(name) >= 0
            type_ = type_.field(name).type if is_there else pa.null()
        if pa.types.is_float16(type_):  # Arrow cannot compare them
            return _Column(pc.field(*path).cast(pa.float32()), type_)
        return _Column(pc.field(*path), type_)


def _joined(join: Callable[[Any, Any], Any], parts: list[Any]) -> Any:
    """As a balanced tree, since Arrow walks it by recursion."""
    half = len(parts) // 2
    return join(_joined(join, parts[:half]), _joined(join, parts[half:])) if half else parts[0]


def _compared(sign: str, left: _Column | _Token, right: _Column | _Token) -> Any:
    if not isinstance(left, _Column) and not isinstance(right, _Column):
        raise InvalidArgumentError(
            f"--where compares {left.text} with {right.text}, and neither is a column. Write a column's name bare, or "
            "in `backticks`."
        )
    return _COMPARISONS[sign](_beside(left, right), _beside(right, left))


def _beside(operand: _Column | _Token, other: _Column | _Token) -> Any:
    if isinstance(operand, _Column):
        return operand.expression
    assert isinstance(other, _Column)
    try:
        return pc.scalar(_value(operand, other.type))
    except (ValueError, OverflowError, pa.ArrowException) as error:
        problem = f"--where cannot compare {operand.text} with a column of {other.type}: {str(error).splitlines()[0]}"
        raise InvalidArgumentError(problem) from None


def _value(token: _Token, type_: pa.DataType) -> Any:
    """Read as the column's own values were, so that `x = 0.1` finds what was saved as 0.1."""
    if token.kind == "text":
        text = pa.scalar(token.unquoted())
        return text.cast(type_) if pa.types.is_timestamp(type_) or pa.types.is_date(type_) else text
    if token.kind != "number":
        return token.kind == "true"
    if pa.types.is_decimal(type_):
        return pa.scalar(decimal.Decimal(token.text))
    if pa.types.is_floating(type_):
        return pa.scalar(float(token.text)).cast(type_).cast(pa.float64())
    if not token.text.lstrip("+-").isdecimal():
        return float(token.text)
    number = int(token.text)
    if pa.types.is_uint64(type_) and number >= 0:
        return pa.scalar(number, type_)
    return pa.scalar(number) if abs(number) < 2**63 else float(number)
