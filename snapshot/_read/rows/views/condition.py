"""What decides whether a row is kept: an Arrow expression, or a function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.capture import is_instance
from snapshot._format.decode import decode_rows
from snapshot._format.rowtype import RowType
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.views.expression import evaluate, paths_in
from snapshot.errors import InvalidArgumentError, SnapshotError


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
        """Raise if it cannot apply to rows whose final type this is."""


def condition_of(condition: Any, columns: Sequence[str] | None) -> Condition:
    if is_instance(condition, "pyarrow.compute", "Expression"):
        return _Expression(condition, columns)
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
        self._expression, self._paths = expression, paths_in(expression)
        used = list(dict.fromkeys(path[0] for path in self._paths))
        if lacking := [name for name in used if columns is not None and name not in columns]:
            raise InvalidArgumentError(f"The condition uses {lacking[0]!r}, which columns lacks. Leave columns out.")
        self.columns = columns or used or None

    def settings(self) -> Any:
        return bytes(self._expression.__reduce__()[1][0])

    def check(self, row_type: RowType) -> None:
        schema = row_type.schema
        no_rows = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
        evaluate(self._expression, self._paths, [no_rows], is_final=True)

    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        return evaluate(self._expression, self._paths, batches, is_final=False)
