"""For which stored rows an expression holds."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot._format.kinds import FieldPath
from snapshot._read.fetch.projection import column_of
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.views.terms import CallTerm, FieldTerm, Term, ValueTerm
from snapshot.errors import InvalidArgumentError

# Many of Arrow's functions refuse a column that has had only None, and so has no type yet.
_STAND_INS = (pa.null(), pa.bool_(), pa.string(), pa.list_(pa.int64()), pa.timestamp("us"))


def evaluate(terms: list[Term], shown: str, batches: list[pa.RecordBatch], is_final: bool) -> Numbers:
    """A bool for each row. Unless their type `is_final`, a field that they lack is None."""
    errors = []
    for stand_in in _STAND_INS:
        columns = _Operands(batches, stand_in, is_final)
        try:
            return _as_mask(shown, _run(terms, columns), sum(map(len, batches)))
        except pa.ArrowException as error:
            errors.append(error)
            if not columns.has_stood_in:
                break
    problem = str(errors[0]).splitlines()[0]
    raise InvalidArgumentError(f"The condition {shown} fails on these rows: {problem}") from errors[0]


def _run(terms: list[Term], columns: "_Operands") -> Any:
    from snapshot._read.rows.views import operations  # Arrow's functions are slow to import

    stack: list[Any] = []
    for term in terms:
        if isinstance(term, FieldTerm):
            stack.append(columns.at(term.path))
        elif isinstance(term, ValueTerm):
            stack.append(term.value)
        elif isinstance(term, CallTerm):
            first = len(stack) - term.arguments
            stack[first:] = [operations.call(term, stack[first:], columns.rows)]
        else:
            stack[-1] = operations.is_in(term, stack[-1])
    return stack[0]


def _as_mask(shown: str, result: Any, rows: int) -> Numbers:
    if not isinstance(result, pa.ChunkedArray):
        result = pa.chunked_array([result if isinstance(result, pa.Array) else pa.repeat(result, rows)])
    if not (pa.types.is_boolean(result.type) or pa.types.is_null(result.type)):
        raise InvalidArgumentError(
            f"The condition {shown} gives {result.type}, not true or false. Compare it with a value."
        )
    if result.null_count == rows:
        return np.zeros(rows, bool)
    joined = pa.concat_arrays(result.chunks)
    return kinds.as_numpy(joined) & kinds.as_numpy(joined.is_valid()) if joined.null_count else kinds.as_numpy(joined)


class _Operands:
    """The fields of some rows, as values that Arrow can compare."""

    def __init__(self, batches: list[pa.RecordBatch], stand_in: pa.DataType, is_final: bool) -> None:
        self._batches, self._stand_in, self._is_final = batches, stand_in, is_final
        self._found: dict[FieldPath, Any] = {}
        self.rows, self.has_stood_in = sum(map(len, batches)), False

    def at(self, path: FieldPath) -> Any:
        if path not in self._found:
            column = self._stored(path)
            if pa.types.is_dictionary(column.type):
                column = column.cast(column.type.value_type)
            if pa.types.is_null(column.type):
                column, self.has_stood_in = pa.nulls(self.rows, self._stand_in), True
            self._found[path] = column
        return self._found[path]

    def _stored(self, path: FieldPath) -> Any:
        held = [column_of(batch, path[0]) for batch in self._batches]
        column, field = pa.chunked_array([array for array, _ in held]), held[0][1]
        for depth in range(1, len(path) + 1):
            if kinds.kind_of(field) in kinds.SERIALIZED:
                return _of_values([v for chunk in column.chunks for v in decode_column(chunk, field)], path, depth)
            if depth == len(path):
                break
            names = field.type.names if pa.types.is_struct(field.type) else []
            if path[depth] in names:
                number = names.index(path[depth])
                column, field = column.flatten()[number], field.type.field(number)
            elif self._is_final:
                wanted, known = ".".join(path[: depth + 1]), ", ".join(names) or "none"
                raise InvalidArgumentError(
                    f"These rows have no field {wanted!r}. Those of {path[depth - 1]!r} are: {known}."
                )
            else:
                return pa.nulls(self.rows)
        return column


def _of_values(values: list[Any], path: FieldPath, depth: int) -> pa.Array:
    """`values` are those of the path's first `depth` keys."""
    for name in path[depth:]:
        values = [value.get(name) if type(value) is dict else None for value in values]
    types = set(map(type, values)) - {type(None)}
    with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
        if len(types) <= 1 or types == {int, float}:
            return pa.array(values)
    raise InvalidArgumentError(
        f"{'.'.join(path)!r} holds values of mixed types, which an expression cannot compare. Filter with a "
        "function of the row."
    )
