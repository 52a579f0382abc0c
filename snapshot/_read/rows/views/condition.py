"""What decides whether a row is kept: SQL text, an Arrow expression or a function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.capture import is_instance
from snapshot._format.decode import decode_rows
from snapshot._format.rowtype import RowType
from snapshot._migrations.groups import SQL
from snapshot._read.fetch.projection import column_names
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.expression import evaluate
from snapshot._read.rows.views.terms import CallTerm, FieldTerm, Term, terms_of
from snapshot.errors import InvalidArgumentError, SnapshotError

_SHOWN = 200  # characters


class Condition(ABC):
    """Picklable."""

    columns: Sequence[str] | None  # those that it looks at; None for all
    is_repeatable = False  # whether its `settings` tell all that it does, so that its answers may be kept

    @abstractmethod
    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        """A bool for each row. The batches have one schema, and start at row `first`."""

    @abstractmethod
    def settings(self) -> Any:
        """For the fingerprint of a save."""

    def for_rows(self, rows: Rows) -> "Condition":
        """The same, with the names in it taken as these rows have them."""
        return self

    def check(self, row_type: RowType) -> None:  # noqa: B027
        """Raise if it cannot apply to rows whose final type this is."""

    def check_count(self, kept: int, rows: int) -> None:  # noqa: B027
        """Raise if it must not keep so few of all the rows."""


def condition_of(condition: Any, columns: Sequence[str] | None) -> Condition:
    if isinstance(condition, str):
        return _Expression(condition, _parsed(condition), columns)
    if is_instance(condition, "pyarrow.compute", "Expression"):
        return _Expression(condition, terms_of(condition), columns)
    if not callable(condition):
        raise InvalidArgumentError(
            'A condition is SQL text such as "score > 0.5", an Arrow expression or a function of a row, not '
            f"a {type(condition).__name__}. For a boolean mask, use take."
        )
    return _Function(condition, columns)


def names_in(sql: str) -> set[str]:
    """Those of all the columns that it may mean."""
    paths = [term.path for term in _parsed(sql) if isinstance(term, FieldTerm)]
    return {name for path in paths for name in (path[0], ".".join(path))}


def _parsed(sql: str) -> list[Term]:
    from snapshot._read.rows.views.sql import terms_of_sql  # its parser is slow to import

    return terms_of_sql(sql)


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

    def __init__(self, given: Any, terms: list[Term], columns: Sequence[str] | None) -> None:
        self._given, self._terms, self._given_columns = given, terms, columns
        self._shown = str(given)[:_SHOWN]
        self._used = list(dict.fromkeys(term.path[0] for term in terms if isinstance(term, FieldTerm)))
        self.columns = columns or self._used or None

    @property
    def is_repeatable(self) -> bool:  # type: ignore[override]
        """The code of a function that a program has registered with Arrow may change."""
        import pyarrow.compute as pc

        called = {term.function for term in self._terms if isinstance(term, CallTerm)} - {"true_divide"}
        return all(name != "random" and (hasattr(pc, name) or hasattr(pc, f"{name}_")) for name in called)

    def for_rows(self, rows: Rows) -> Condition:
        names = {*column_names(rows.row_type()), *(self._given_columns or ())}

        def resolved(term: Term) -> Term:
            is_one_name = isinstance(term, FieldTerm) and term.is_dotted and (name := ".".join(term.path)) in names
            return FieldTerm((name,)) if is_one_name else term

        found = _Expression(self._given, list(map(resolved, self._terms)), self._given_columns)
        if lacking := [name for name in found._used if name not in (found.columns or ())]:
            raise InvalidArgumentError(f"The condition uses {lacking[0]!r}, which columns lacks. Leave columns out.")
        return found

    def settings(self) -> Any:
        return [SQL, self._given] if isinstance(self._given, str) else bytes(self._given.__reduce__()[1][0])

    def check(self, row_type: RowType) -> None:
        schema = row_type.schema
        no_rows = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
        evaluate(self._terms, self._shown, [no_rows], is_final=True)

    def mask(self, batches: list[pa.RecordBatch], first: int) -> Numbers:
        return evaluate(self._terms, self._shown, batches, is_final=False)
