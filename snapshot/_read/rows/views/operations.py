"""Arrow's functions, with one rule added: a constant is read as the column beside it would hold it.

So 0.7 beside float32 is the float32 that 0.7 was saved as, and text beside a date is a date. Integers and decimals are
compared with any number exactly.
"""

import decimal
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snapshot._read.rows.views.terms import CallTerm, MembershipTerm

_MIRRORED = {
    "equal": "equal",
    "not_equal": "not_equal",
    "less": "greater",
    "less_equal": "greater_equal",
    "greater": "less",
    "greater_equal": "less_equal",
}
_NUMBERS = int, float, decimal.Decimal
_EXACT = decimal.Context(prec=200, rounding=decimal.ROUND_FLOOR)


def call(term: CallTerm, arguments: list[Any], rows: int) -> Any:
    function = term.function
    if function in _MIRRORED:
        return _compare(function, *arguments)
    types = [each.type for each in arguments if _is_column(each)]
    beside = next((type_ for type_ in types if pa.types.is_floating(type_) or type_ == pa.uint64()), pa.null())
    arguments = [_as_arrow(each, beside) for each in arguments]
    if function == "divide_checked" and all(pa.types.is_integer(each.type) for each in arguments):
        function = "true_divide"  # it is the operator `/`, which in Python and in SQL does not round
    if function == "true_divide":
        function, arguments = "divide", list(map(_as_float, arguments))
    options = term.options and pc.FunctionOptions.deserialize(pa.py_buffer(term.options))
    return pc.call_function(function, _alike(arguments), options, length=None if arguments else rows)


def is_in(term: MembershipTerm, column: Any) -> Any:
    for_null = pa.scalar(term.for_null, pa.bool_())
    if not _is_column(column):
        column = _as_arrow(column, pa.null())
    elif pa.types.is_null(column.type):
        return pa.repeat(for_null, len(column))
    if column.type not in term.by_type:
        term.by_type[column.type] = _members(term.values, column.type)
    values = term.by_type[column.type]
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
    return pc.if_else(pc.is_null(column), for_null, pc.is_in(column, value_set=values))


def _members(values: Any, type_: pa.DataType) -> pa.Array:
    if isinstance(values, pa.Array):
        if values.type == type_ and not pa.types.is_floating(type_):
            return values
        values = values.to_pylist() if _is_exact(values.type) or pa.types.is_floating(values.type) else list(values)
    if all(isinstance(value, _NUMBERS) for value in values):
        if _is_exact(type_):
            nearest = (_at_or_below(value, type_) for value in values)
            return pa.array([number for number, is_same in nearest if is_same], type_)
        if pa.types.is_floating(type_):
            rounded = [_rounded(value, type_) for value in values]
            return pa.array([*rounded, *([0.0, -0.0] * (0 in rounded))], pa.float64())
    members = pa.array([_as_arrow(value, type_) for value in values] or pa.nulls(0, type_))
    pc.equal(pa.nulls(0, type_), members[:0])  # it raises for unlike types, where `is_in` would cast
    return members


def _compare(function: str, left: Any, right: Any) -> Any:
    if _is_column(right) and not _is_column(left):
        function, left, right = _MIRRORED[function], right, left
    if not _is_column(left):
        left = _as_arrow(left, pa.null())
    elif isinstance(right, _NUMBERS) and _is_exact(left.type):
        nearest, is_same = _at_or_below(right, left.type)
        if not is_same and (nearest is None or function in ("equal", "not_equal")):
            holds = function == "not_equal" or (function.startswith("greater") and right == right)  # NaN is not
            return (pc.equal if holds else pc.not_equal)(left, left)  # and null where it is
        if not is_same:
            function = "greater" if function.startswith("greater") else "less_equal"
        return pc.call_function(function, [left, pa.scalar(nearest, left.type)])
    pair = _alike([_as_arrow(left, pa.null()), _as_arrow(right, left.type)])
    if all(pa.types.is_integer(each.type) for each in pair) and [each.type for each in pair].count(pa.uint64()) == 1:
        pair = [each.cast(pa.decimal128(20)) for each in pair]
    return pc.call_function(function, pair)


def _at_or_below(number: Any, type_: pa.DataType) -> tuple[Any, bool]:
    """The largest value of a type of integers or decimals that is no more than `number`, and whether they are equal."""
    if pa.types.is_decimal(type_):
        exact, step = decimal.Decimal(str(number)), decimal.Decimal(f"1e{-type_.scale}")
        high: Any = _EXACT.multiply(10**type_.precision - 1, step)
        low = high.copy_negate()
    else:
        limits = np.iinfo(str(type_))
        exact, step, low, high = decimal.Decimal(number), decimal.Decimal(1), limits.min, limits.max
    if exact.is_nan() or exact < low:
        return None, False
    nearest = high if exact > high else exact.quantize(step, context=_EXACT)
    return nearest if pa.types.is_decimal(type_) else int(nearest), nearest == exact


def _rounded(number: Any, type_: pa.DataType) -> float:
    """A number past the type's largest stays finite."""
    wide = float(decimal.Decimal(number))
    with np.errstate(over="ignore"):
        narrow = float(np.dtype(f"f{type_.bit_width // 8}").type(wide))
    return wide if math.isinf(narrow) else narrow


def _as_arrow(value: Any, beside: pa.DataType) -> Any:
    """`beside` is the type of the column that a constant meets."""
    if isinstance(value, _NUMBERS):
        if pa.types.is_floating(beside):
            rounded = _rounded(value, beside)
            fits = beside != pa.float64() and abs(rounded) <= float(np.finfo(np.float32).max)
            return pa.scalar(rounded, pa.float32() if fits else pa.float64())
        if isinstance(value, int) and -(2**63) <= value < 2**64:
            is_unsigned = value >= 2**63 or (value >= 0 and beside == pa.uint64())
            return pa.scalar(value, pa.uint64() if is_unsigned else pa.int64())
        return pa.scalar(_rounded(value, pa.float64()))
    if (
        not _is_column(value)
        and value.type == pa.string()
        and (pa.types.is_timestamp(beside) or pa.types.is_date(beside))
    ):
        return value.cast(beside)
    return value.cast(pa.float32()) if value.type == pa.float16() else value  # which few functions take


def _alike(arguments: list[Any]) -> list[Any]:
    """Beside floats, Arrow would refuse the integers that a float32 or a float64 cannot hold exactly."""
    return list(map(_as_float, arguments)) if any(pa.types.is_floating(a.type) for a in arguments) else arguments


def _as_float(value: Any) -> Any:
    return value.cast(pa.float64(), safe=False) if pa.types.is_integer(value.type) else value


def _is_column(value: Any) -> bool:
    return isinstance(value, pa.Array | pa.ChunkedArray)


def _is_exact(type_: pa.DataType) -> bool:
    return bool(pa.types.is_integer(type_) or pa.types.is_decimal(type_))
