"""What decides whether a row is kept: an Arrow expression, or a function."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.capture import is_instance
from snapshot._format.decode import decode_rows
from snapshot._format.rowtype import RowType
from snapshot._order.randomness import Numbers
from snapshot._rows.projection import column_names, column_of
from snapshot.errors import InvalidArgumentError, SnapshotError

_UNBOUND = re.compile(r"No match for (?:FieldRef\.Nested\()?FieldRef\.Name\((.*?)\)(?: in | FieldRef\.)", re.DOTALL)


class Condition(ABC):
    """Picklable."""

    columns: Sequence[str] | None  # those that it looks at; None for all

    @abstractmethod
    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        """A bool for each row. The batches have one schema, and start at row `first`."""

    @abstractmethod
    def settings(self) -> Any:
        """For the fingerprint of a save."""

    def check(self, row_type: RowType) -> None:  # noqa: B027
        """Raise if it cannot apply to such rows."""


def condition_of(condition: Any, columns: Sequence[str] | None, row_type: RowType) -> Condition:
    if is_instance(condition, "pyarrow.compute", "Expression"):
        return _Expression(condition, columns or _columns_in(condition, row_type))
    if not callable(condition):
        raise InvalidArgumentError(
            'A condition is a function of a row, or an expression such as pyarrow.compute.field("score") > 0.5, not '
            f"a {type(condition).__name__}. For a boolean mask, use take."
        )
    return _Function(condition, columns)


class _Function(Condition):
    def __init__(self, function: Callable[[Any], Any], columns: Sequence[str] | None) -> None:
        self._function, self.columns = function, columns

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickle, (cloudpickle.dumps(self._function), self.columns)

    def settings(self) -> Any:
        return [self._function, self.columns]

    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        kept: list[bool] = []
        function = self._function
        try:
            for batch in batches:
                for row in decode_rows(batch):
                    kept.append(bool(function(row)))
        except SnapshotError:
            raise
        except Exception as error:
            has = "" if self.columns is None else f" It is given only columns={list(self.columns)}."
            raise InvalidArgumentError(
                f"The condition raised {error!r} on row {first + len(kept):,}.{has} Make it hold for every row."
            ) from error
        return np.array(kept, bool)


def _unpickle(function: bytes, columns: Sequence[str] | None) -> Condition:
    import cloudpickle

    return _Function(cloudpickle.loads(function), columns)


class _Expression(Condition):
    """A row for which it is null is left out, as in SQL."""

    def __init__(self, expression: Any, columns: Sequence[str] | None) -> None:
        self._expression, self.columns = expression, columns

    def settings(self) -> Any:
        return bytes(self._expression.__reduce__()[1][0])

    def check(self, row_type: RowType) -> None:
        self.mask([pa.RecordBatch.from_pylist([], row_type.schema) if len(row_type.schema) else pa.record_batch([])], 0)

    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        names = self.columns or column_names(RowType(batches[0].schema))
        for name in names:
            if kinds.kind_of(column_of(batches[0], name)[1]) == kinds.JSON:
                raise InvalidArgumentError(
                    f"The column {name!r} holds values of mixed types, which an expression cannot compare. Filter with "
                    "a function of the row."
                )
        table = pa.table({name: pa.chunked_array([column_of(b, name)[0] for b in batches]) for name in names})
        try:
            result = _evaluated(self._expression, table if names else pa.table({"": pa.nulls(sum(map(len, batches)))}))
        except pa.ArrowException as error:
            problem = str(error).splitlines()[0]
            raise InvalidArgumentError(f"The condition {self._expression} fails on these rows: {problem}") from error
        if not pa.types.is_boolean(result.type) and not pa.types.is_null(result.type):
            raise InvalidArgumentError(
                f"The condition {self._expression} gives {result.type}, not true or false. Compare it with a value."
            )
        result = result.cast(pa.bool_()).combine_chunks()
        return kinds.as_numpy(result) & kinds.as_numpy(result.is_valid()) if len(result) else np.empty(0, bool)


def _evaluated(expression: Any, table: pa.Table) -> pa.ChunkedArray:
    from pyarrow import acero

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source])
    return plan.to_table(use_threads=False).column(0)


def _columns_in(expression: Any, row_type: RowType) -> list[str] | None:
    """Arrow does not list them, but it names one that is missing. None where that does not tell."""
    if "FieldPath" in str(expression):  # columns by place
        return None
    empty, found = pa.nulls(0), dict[str, pa.Array]()
    root = kinds.root_field(row_type.schema)
    types = {field.name: field.type for field in (root.type if kinds.is_record(root) else [root])}
    while True:
        try:
            _evaluated(expression, pa.table(found))
        except pa.ArrowException as error:
            match = _UNBOUND.match(str(error))
            if match and match[1] not in found:
                found[match[1]] = pa.nulls(0, types[match[1]]) if match[1] in types else empty
                continue
        return list(found) or None
