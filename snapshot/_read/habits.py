"""What people try on a dataset because it works in pandas, answered with what works here."""

import datetime
import numbers
from typing import TYPE_CHECKING, Any, NoReturn

_IN_PANDAS = "Use ds.to_pandas(), on only the columns that you need"
_INSTEAD = {
    "columns": "Use ds.column_names",
    "dtypes": "Use ds.schema",
    "features": "Use ds.schema, or ds.to_huggingface()",
    "shape": "Use len(ds) and ds.column_names",
    "info": "Use ds.describe()",
    "iloc": "Use ds[number], ds[start:stop] or ds.take(numbers)",
    "tail": "Use ds[-5:]",
    "sample": "Use ds.take(numpy.random.default_rng().choice(len(ds), 5, replace=False))",
    "rename": "Use ds.rename_columns(mapping)",
    "drop": "Use ds.select_columns(the_others), or ds.filter(condition)",
    "sort_values": 'Use ds.take(numpy.argsort(ds["name"]))',
    "iterrows": "Use: for row in ds",
    "tolist": "Use list(ds)",
    "to_list": "Use list(ds)",
    **dict.fromkeys(["values", "to_numpy"], "Use numpy.asarray(ds)"),
    **dict.fromkeys(["loc", "query", "isin", "dropna"], 'Use ds.filter(pyarrow.compute.field("name") == value)'),
    **dict.fromkeys(["map", "apply"], "Use snapshot.save(ds, path, map=function), or ds.loader(map=function)"),
    **dict.fromkeys(["value_counts", "groupby", "nunique", "isna", "mean", "sum", "min", "max"], _IN_PANDAS),
}


def bad_key(key: object) -> TypeError:
    """For `ds[key]`."""
    if isinstance(key, list | tuple) and key and all(isinstance(name, str) for name in key):
        advice = f"For several columns, use ds.select_columns({list(key)!r:.200})."
    elif isinstance(key, tuple):
        advice = 'For rows of a column, use ds["name"][rows].'
    elif type(key).__name__ in ("Expression", "function"):
        advice = "For the rows that meet a condition, use ds.filter(condition)."
    else:
        advice = "For several rows, by their numbers or a mask, use ds.take(rows)."
    return TypeError(f"ds[...] takes a number, a slice or a column's name, not a {type(key).__name__}. {advice}")


class PandasHints:
    """A base of `Dataset`."""

    def _column_name(self) -> str | None:
        """If it is `ds[name]`."""
        raise NotImplementedError

    def _compare(self, sign: str, other: object) -> Any:
        """Python would find a column unequal to any value, and say nothing."""
        is_value = isinstance(other, numbers.Number | str | bytes | list | datetime.date | datetime.timedelta)
        theirs = other._column_name() if isinstance(other, PandasHints) and other is not self else None  # noqa: SLF001
        if (name := self._column_name()) is None or not (is_value or theirs):
            return NotImplemented
        if theirs:
            raise TypeError(
                f"ds[{name!r}] is a dataset, which is not compared value by value. For a mask, use "
                f"numpy.asarray(ds[{name!r}]) {sign} numpy.asarray(ds[{theirs!r}])."
            )
        shown = f"{sign} {other!r:.40}"
        raise TypeError(
            f"ds[{name!r}] is a dataset, which is not compared value by value. For those rows, use "
            f"ds.filter(pyarrow.compute.field({name!r}) {shown}); for a mask, numpy.asarray(ds[{name!r}]) {shown}."
        )

    def __eq__(self, other: object) -> Any:
        return self._compare("==", other)

    def __ne__(self, other: object) -> Any:
        return self._compare("!=", other)

    def __lt__(self, other: object) -> Any:
        return self._compare("<", other)

    def __le__(self, other: object) -> Any:
        return self._compare("<=", other)

    def __gt__(self, other: object) -> Any:
        return self._compare(">", other)

    def __ge__(self, other: object) -> Any:
        return self._compare(">=", other)

    __hash__ = object.__hash__

    if not TYPE_CHECKING:

        def __setitem__(self, key: object, value: object) -> NoReturn:
            raise TypeError(
                "A dataset does not change. To add a column, save it and use ds.with_columns(other), or save the rows "
                "again with snapshot.save(ds, path, map=function)."
            )

        def __getattr__(self, name: str) -> Any:
            if name in _INSTEAD:
                raise AttributeError(f"A Dataset has no {name!r}. {_INSTEAD[name]}.")
            return object.__getattribute__(self, name)  # raises as usual
