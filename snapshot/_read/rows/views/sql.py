"""A condition in SQL, as terms. Nothing of it is run as Python."""

import decimal
from collections.abc import Iterator
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import Dialect, exp, parser, tokens
from sqlglot.errors import ParseError, SqlglotError

from snapshot._read.rows.views.terms import CallTerm, FieldTerm, MembershipTerm, Term, ValueTerm
from snapshot.errors import InvalidArgumentError

_WORDS = {"AND", "OR", "NOT", "IN", "IS", "NULL", "TRUE", "FALSE", "BETWEEN", "LIKE", "ILIKE"}
_SIGNS = {"<=", ">=", "==", "!=", "<>"}
_JOINS: dict[type, str] = {exp.And: "and_kleene", exp.Or: "or_kleene"}
_COMPARISONS: dict[type, str] = {
    exp.EQ: "equal",
    exp.NEQ: "not_equal",
    exp.LT: "less",
    exp.LTE: "less_equal",
    exp.GT: "greater",
    exp.GTE: "greater_equal",
}
_ARITHMETIC: dict[type, str] = {
    exp.Add: "add_checked",
    exp.Sub: "subtract_checked",
    exp.Mul: "multiply_checked",
    exp.Div: "true_divide",
}
_SHOWN = 200  # characters


class SnapshotConditions(Dialect):
    """Either quote makes text, and any word that a condition has no use for is a column: `when`, `order`, `end`."""

    class Tokenizer(tokens.Tokenizer):
        QUOTES: ClassVar = ["'", '"']
        STRING_ESCAPES: ClassVar = ["'", '"']
        IDENTIFIERS: ClassVar = ["`"]
        KEYWORDS: ClassVar = {word: tokens.Tokenizer.KEYWORDS[word] for word in _WORDS | _SIGNS}

    class Parser(parser.Parser):
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {}


class _Unusable(Exception):
    pass


def terms_of_sql(text: str) -> list[Term]:
    try:
        trees = SnapshotConditions().parse_into(exp.Condition, text) if text.strip() else []
        if len(trees) != 1 or trees[0] is None:
            raise _Unusable("is not one condition")
        _need_a_column(trees[0])
        return list(_terms(trees[0]))
    except ParseError as error:
        found = error.errors[0] if error.errors else {}
        problem = f"cannot be read at {found.get('highlight')!r}, character {found.get('col')}"
    except SqlglotError:
        problem = "has a quote or a comment that is never closed"
    except RecursionError:
        problem = "is nested too deeply"
    except _Unusable as error:
        problem = str(error)
    raise InvalidArgumentError(
        f"The condition {text[:_SHOWN]!r} {problem}. Write comparisons joined by and, or and not, as in: score > 0.5 "
        "and lang = 'en'"
    )


def _terms(node: Any) -> Iterator[Term]:
    kind = type(node)
    if node.args.get("negate"):
        node.set("negate", None)
        yield from (*_terms(node), CallTerm("invert", 1))
    elif (value := _value(node)) is not None:
        yield ValueTerm(value)
    elif kind in (exp.Column, exp.Dot):
        yield _field(node)
    elif kind is exp.Paren:
        yield from _terms(node.this)
    elif kind in (exp.Not, exp.Neg):
        yield from (*_terms(node.this), CallTerm("invert" if kind is exp.Not else "negate_checked", 1))
    elif kind in _JOINS:
        yield from _joined(_JOINS[kind], map(_terms, node.flatten()))
    elif kind in _ARITHMETIC:
        yield from (*_terms(node.this), *_terms(node.expression), CallTerm(_ARITHMETIC[kind], 2))
    else:
        yield from _predicate(node)


def _predicate(node: Any) -> Iterator[Term]:
    kind, left, right = type(node), node.this, node.expression
    if isinstance(node, exp.Predicate):
        _need_a_column(node)
    if kind in _COMPARISONS:
        yield from _compared(_COMPARISONS[kind], left, right)
    elif kind is exp.Between and not node.args.get("symmetric"):
        bounds = ("greater_equal", node.args["low"]), ("less_equal", node.args["high"])
        yield from _joined("and_kleene", (_compared(function, left, bound) for function, bound in bounds))
    elif kind is exp.In and node.expressions:
        values = list(map(_value, node.expressions))
        if any(value is None for value in values):
            yield from _joined("or_kleene", (_compared("equal", left, each) for each in node.expressions))
        else:
            yield from (*_terms(left), MembershipTerm(values, for_null=None))
    elif kind is exp.Is and isinstance(right, exp.Null):
        yield from (*_terms(left), CallTerm("is_null", 1))
    elif kind is exp.Is and isinstance(right, exp.Boolean):
        yield from (*_compared("equal", left, right), ValueTerm(pa.scalar(False)), CallTerm("coalesce", 2))
    elif kind in (exp.Like, exp.ILike) and right.is_string:
        options = pc.MatchSubstringOptions(right.name, ignore_case=kind is exp.ILike)
        yield from (*_terms(left), CallTerm("match_like", 1, options.serialize().to_pybytes()))
    elif kind is exp.Null:
        raise _Unusable("uses null as a value, which nothing equals; write: is null")
    else:
        raise _Unusable(f"has {node.sql(SnapshotConditions)[:_SHOWN]}, which a condition cannot use")


def _compared(function: str, left: Any, right: Any) -> Iterator[Term]:
    yield from (*_terms(left), *_terms(right), CallTerm(function, 2))


def _joined(function: str, parts: Iterator[Iterator[Term]]) -> Iterator[Term]:
    yield from next(parts)
    for part in parts:
        yield from (*part, CallTerm(function, 2))


def _need_a_column(node: Any) -> None:
    """To other SQL, "name" is a column. Here it would silently be the same for every row."""
    if not node.find(exp.Column):
        raise _Unusable(
            f"names no column in {node.sql(SnapshotConditions)[:_SHOWN]}; write one bare, or in `backticks`"
        )


def _value(node: Any) -> Any:
    """None unless it is a constant."""
    if isinstance(node, exp.Boolean) or node.is_string:
        return pa.scalar(node.this)
    if node.key in ("neg", "pos") and isinstance(number := _value(node.this), int | decimal.Decimal):
        return number if node.key == "pos" else -number if isinstance(number, int) else number.copy_negate()
    if not isinstance(node, exp.Literal):
        return None
    try:
        return int(node.this) if node.this.isdecimal() else decimal.Decimal(node.this)
    except (ValueError, ArithmeticError):
        raise _Unusable(f"has {node.this[:_SHOWN]}, which is not a number") from None


def _field(node: Any) -> FieldTerm:
    parts = node.parts
    if not all(isinstance(part, exp.Identifier | exp.Literal) for part in parts):
        raise _Unusable(f"has {node.sql(SnapshotConditions)[:_SHOWN]}, which is not a column")
    is_dotted = len(parts) > 1 and not any(part.args.get("quoted") for part in parts)
    return FieldTerm(tuple(part.name for part in parts), is_dotted)
