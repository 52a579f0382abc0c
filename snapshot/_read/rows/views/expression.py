"""An Arrow expression over stored rows: which values it uses, and for which rows it holds."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.decode import decode_column
from snapshot._format.kinds import FieldPath
from snapshot._read.fetch.projection import column_of
from snapshot._read.plan.randomness import Numbers
from snapshot.errors import InvalidArgumentError

_ENTRY = re.compile(r"^(\w+): '(.*?)'$", re.MULTILINE | re.DOTALL)
# Many of Arrow's functions refuse a column that has had only None, and so has no type yet.
_STAND_INS = (pa.null(), pa.bool_(), pa.string(), pa.list_(pa.int64()), pa.timestamp("us"))


def paths_in(expression: Any) -> list[FieldPath]:
    """Arrow has no call for this, but pickles an expression as a schema whose metadata lists its terms in order."""
    try:
        schema = pa.ipc.open_file(expression.__reduce__()[1][0]).schema
    except pa.ArrowException as error:
        raise InvalidArgumentError(f"The condition {expression} must give its columns by name ({error}).") from None
    listed = schema.to_string(truncate_metadata=False).partition("-- schema metadata --\n")[2]
    entries, paths = iter(_ENTRY.findall(listed)), []
    for key, value in entries:
        if key == "field_ref":
            paths.append((value,))
        elif key == "nested_field_ref":
            paths.append(tuple(next(entries)[1] for _ in range(int(value))))
    return list(dict.fromkeys(paths))


def evaluate(expression: Any, paths: list[FieldPath], batches: list[pa.RecordBatch], is_final: bool) -> Numbers:
    """A bool for each row. Unless their type `is_final`, a field that they lack is None."""
    errors = []
    for stand_in in _STAND_INS:
        columns = _Columns(stand_in, is_final)
        table = pa.table({"": pa.nulls(sum(map(len, batches)))})
        for name, below in _by_first(paths):
            held = [column_of(batch, name) for batch in batches]
            column = columns.prepared(pa.chunked_array([array for array, _ in held]), held[0][1], (name,), below)
            table = table.append_column(name, column)
        try:
            return _as_mask(expression, _projected(expression, table))
        except pa.ArrowException as error:
            errors.append(error)
            if not columns.has_stood_in:
                break
    problem = str(errors[0]).splitlines()[0]
    raise InvalidArgumentError(f"The condition {expression} fails on these rows: {problem}") from errors[0]


def _projected(expression: Any, table: pa.Table) -> pa.ChunkedArray:
    from pyarrow import acero

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source])
    return plan.to_table(use_threads=False).column(0)


def _as_mask(expression: Any, result: pa.ChunkedArray) -> Numbers:
    if pa.types.is_null(result.type):
        return np.zeros(len(result), bool)
    if not pa.types.is_boolean(result.type):
        raise InvalidArgumentError(
            f"The condition {expression} gives {result.type}, not true or false. Compare it with a value."
        )
    if not len(result):
        return np.empty(0, bool)
    joined = pa.concat_arrays(result.chunks)
    return kinds.as_numpy(joined) & kinds.as_numpy(joined.is_valid()) if joined.null_count else kinds.as_numpy(joined)


def _by_first(paths: Sequence[FieldPath]) -> Iterator[tuple[str, list[FieldPath]]]:
    """Each first key, with what follows it."""
    for name in dict.fromkeys(path[0] for path in paths):
        yield name, [path[1:] for path in paths if path[0] == name and path[1:]]


class _Columns:
    """Makes columns that have just the fields in use, as values that Arrow can compare."""

    def __init__(self, stand_in: pa.DataType, is_final: bool) -> None:
        self._stand_in, self._is_final, self.has_stood_in = stand_in, is_final, False

    def prepared(self, column: pa.ChunkedArray, field: pa.Field, path: FieldPath, below: list[FieldPath]) -> Any:
        if kinds.kind_of(field) in kinds.SERIALIZED:
            return self._of_values([v for chunk in column.chunks for v in decode_column(chunk, field)], path, below)
        if not below:
            return self._typed(column)
        held = {}
        if pa.types.is_struct(field.type):
            held = {child.name: (values, child) for values, child in zip(column.flatten(), field.type, strict=True)}
        children = {}
        for name, further in _by_first(below):
            if self._is_final and name not in held:
                wanted, known = ".".join([*path, name]), ", ".join(held) or "none"
                raise InvalidArgumentError(f"These rows have no field {wanted!r}. Those of {path[-1]!r} are: {known}.")
            absent = pa.chunked_array([pa.nulls(len(column))]), pa.field(name, pa.null())
            children[name] = self.prepared(*held.get(name, absent), (*path, name), further)
        return _struct(children, column.is_null().combine_chunks())

    def _of_values(self, values: list[Any], path: FieldPath, below: list[FieldPath]) -> Any:
        if below:
            children = {}
            for name, further in _by_first(below):
                inner = [value.get(name) if type(value) is dict else None for value in values]
                children[name] = self._of_values(inner, (*path, name), further)
            return _struct(children, pa.array([value is None for value in values], pa.bool_()))
        types = set(map(type, values)) - {type(None)}
        try:
            if len(types) <= 1 or types == {int, float}:
                return self._typed(pa.array(values))
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
        raise InvalidArgumentError(
            f"{'.'.join(path)!r} holds values of mixed types, which an expression cannot compare. Filter with a "
            "function of the row."
        )

    def _typed(self, column: Any) -> Any:
        if not pa.types.is_null(column.type):
            return column
        self.has_stood_in = True
        return pa.nulls(len(column), self._stand_in)


def _struct(children: dict[str, Any], is_null: pa.Array) -> pa.Array:
    arrays = [child.combine_chunks() if isinstance(child, pa.ChunkedArray) else child for child in children.values()]
    return pa.StructArray.from_arrays(arrays, list(children), mask=is_null)
