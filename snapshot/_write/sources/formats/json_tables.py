"""The rows of a JSON object, which may be one row, hold a list of rows, or be a table as pandas writes it."""

import itertools
from collections.abc import Iterator
from typing import Any

from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

_DEEPEST_FIELD = 3
_FIELDS_NAMED = 3
_KEYS_OF_ROWS = ("data", "rows")


def orient_of(value: dict[str, Any], shown: str, is_among_others: bool) -> str:
    """Of the only value of a file. Raises where it can be meant in two ways.

    Among other files it is one record, which may hold any lists, unless it has the marks of a table.
    """
    if value.keys() - {"index"} in ({"columns", "data"}, {"name", "data"}) and _is_split(value):
        return "split"
    if _is_table(value):
        return "table"
    as_row = f"If the whole object is one row, set {spelled('orient', 'row')}."
    if _are_row_numbers(list(value)) and len(value) > 1 and not _is_by_column(value):
        return "index"
    if _is_by_column(value) and not all(map(str.isdecimal, value)) and _are_row_numbers(_first_keys(value)):
        return "columns"
    if len(value) == 1 and "0" in value and isinstance(value["0"], dict):
        return "index"
    has_rows = any(_are_objects(value.get(key)) for key in _KEYS_OF_ROWS)
    if is_among_others and not has_rows and not _is_by_column(value):
        return "row"
    if fields := list(itertools.islice(_fields_with_rows(value, _DEEPEST_FIELD), _FIELDS_NAMED)):
        raise InputError(
            f"{shown} is one object, with a list under {' and '.join(map(repr, fields))}. If that holds the rows, set "
            f"{spelled('field', fields[0])}. {as_row}"
        )
    if _may_be_a_table(value):
        raise InputError(
            f"{shown} is one object, which may be a table. If each of its keys, such as {next(iter(value))!r:.60}, is "
            f"a column, set {spelled('orient', 'columns')}. If each is a row, set {spelled('orient', 'index')}. "
            + as_row
        )
    return "row"


def rows_of(value: dict[str, Any], orient: str, shown: str) -> list[Any]:
    if orient == "index":
        return _with_index(list(value.values()), list(value))
    if orient == "split" and _is_split(value):
        names = list(map(str, value.get("columns", [])))
        rows = [dict(zip(names, row, strict=True)) for row in value["data"]] if "columns" in value else value["data"]
        return _with_index(rows, value.get("index", []))
    if orient == "table" and _is_table(value):
        if value["schema"].get("primaryKey") == ["index"] and _are_row_numbers([r.get("index") for r in value["data"]]):
            return [{key: item for key, item in row.items() if key != "index"} for row in value["data"]]
        return list(value["data"])
    if orient == "columns" and _are_all(value, dict):
        index = list(dict.fromkeys(itertools.chain.from_iterable(value.values())))
        return _with_index([{name: column.get(key) for name, column in value.items()} for key in index], index)
    if orient == "columns" and _are_even_lists(value):
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    if orient != "row":
        raise InputError(f"{shown} is not laid out as {spelled('orient', orient)} says. Choose another orient.")
    return [value]


def _with_index(rows: list[Any], index: list[Any]) -> list[Any]:
    """Labels that are more than the rows' numbers become a column."""
    if _are_row_numbers(index):
        return rows
    rows = [row if isinstance(row, dict) else {"value": row} for row in rows]
    name = "index"
    while any(name in row for row in rows):
        name += "_"
    return [{name: label, **row} for label, row in zip(index, rows, strict=True)]


def _are_row_numbers(labels: list[Any]) -> bool:
    return all(str(label) == str(number) for number, label in enumerate(labels))


def _are_all(value: dict[str, Any], kind: type) -> bool:
    return bool(value) and all(isinstance(item, kind) for item in value.values())


def _are_even_lists(value: dict[str, Any]) -> bool:
    return _are_all(value, list) and len(set(map(len, value.values()))) == 1


def _first_keys(value: dict[str, Any]) -> list[str]:
    return list(next(iter(value.values())))


def _is_by_column(value: dict[str, Any]) -> bool:
    """Whether each key has a value for each of the same numbered rows."""
    keys = _first_keys(value) if _are_all(value, dict) else []
    return bool(keys) and all(map(str.isdecimal, keys)) and all(list(column) == keys for column in value.values())


def _is_split(value: dict[str, Any]) -> bool:
    rows, names = value.get("data"), value.get("columns")
    if not isinstance(rows, list) or not isinstance(index := value.get("index", rows), list) or len(index) != len(rows):
        return False
    if names is None:  # a series
        return "index" in value
    is_named = isinstance(names, list) and len(set(map(str, names))) == len(names)
    return is_named and all(isinstance(row, list) and len(row) == len(names) for row in rows)


def _is_table(value: dict[str, Any]) -> bool:
    has_schema = (
        value.keys() == {"schema", "data"} and isinstance(value["schema"], dict) and "fields" in value["schema"]
    )
    return has_schema and isinstance(value["data"], list) and all(isinstance(row, dict) for row in value["data"])


def _are_objects(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(type(row) is dict for row in item)


def _fields_with_rows(value: dict[str, Any], depth: int) -> Iterator[str]:
    for key, item in value.items():
        if isinstance(item, list) and (key in _KEYS_OF_ROWS or _are_objects(item)):
            yield key
        elif isinstance(item, dict) and depth > 1:
            yield from (f"{key}.{inner}" for inner in _fields_with_rows(item, depth - 1))


def _may_be_a_table(value: dict[str, Any]) -> bool:
    if _is_by_column(value):
        return True
    if _are_all(value, dict):
        keys = _first_keys(value)[:100]
        return len(value) > 1 and not any(item.keys().isdisjoint(keys) for item in value.values())
    return _are_even_lists(value) and len(_first_keys(value)) > 1
