"""Whether the first record of a CSV file is a header, judged by how much it is like the records below it."""

import itertools
import re
from collections.abc import Sequence

import pyarrow as pa

from snapshot._notices import warn
from snapshot._write.sources.formats.csv_types import MISSING
from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_NO_VALUE = re.compile(rf"{MISSING}|(?i:nan|-?inf)|[-?.]")
_TRUTH = re.compile(r"(?i:true|false)")
_DIGITS = re.compile(r"[0-9a-f-]{16,}|\d+")
_SUFFIX = re.compile(r".\.(\w{2,4})$|^(https?)://")
_SAMPLE_ROWS = 100
_LONG_SERIES = 8
_WAYS_OUT = f"Set {spelled('header', False)} or {spelled('header', True)}."


def refuse_only_numbers(names: Sequence[str], where: str) -> None:
    named = list(filter(None, names))
    if named and all(map(_NUMBER.fullmatch, named)) and not _counts_up(named):
        raise InputError(f"{where} holds only numbers, so it may be a row and not a header. {_WAYS_OUT}")


def check_is_header(names: Sequence[str], columns: Sequence[pa.Array], where: str) -> None:
    """Raises if the names are a row, and warns if they may be one. `columns` has the text of the next rows, if any."""
    if len(names) == 1 and len(words := names[0].split()) > 1 and all(map(_NUMBER.fullmatch, words)):
        warn(
            "csv delimiter",
            f"{where} holds numbers with spaces between them, and was taken for the name of one column. If they are a "
            f"row, set {spelled('delimiter', ' ')} and {spelled('header', False)}.",
        )
        return
    alike = []
    for name, column in itertools.zip_longest(names, columns):
        if _NO_VALUE.fullmatch(name):
            continue
        values = [] if column is None else [v.strip() for v in column[:_SAMPLE_ROWS].drop_null().to_pylist()]
        values = [value for value in values if not _NO_VALUE.fullmatch(value)]
        if _is_like(name, values):
            alike.append(name)
        elif values and (all(map(_NUMBER.fullmatch, values)) or all(map(_TRUTH.fullmatch, values))):
            return  # a word above numbers
    if not alike or _is_from_pandas(names, columns):
        return
    doubt = f"{where} is like the rows below it, with values such as {alike[0]!r:.60}"
    if not _could_be_names(list(filter(_NUMBER.fullmatch, alike))):
        raise InputError(f"{doubt}, so it seems to be a row and not a header. {_WAYS_OUT}")
    warn("csv header", f"{doubt}. It was taken for the header, but may be a row. {_WAYS_OUT}")


def _is_like(name: str, values: list[str]) -> bool:
    for kind in (_NUMBER, _TRUTH):
        if kind.fullmatch(name):
            return 2 * sum(1 for value in values if kind.fullmatch(value)) >= len(values)
    if not values:
        return False
    is_label = 20 * values.count(name) >= len(values)
    shapes = _shapes(name)
    return is_label or (bool(shapes) and 2 * sum(1 for value in values if shapes & _shapes(value)) > len(values))


def _shapes(text: str) -> set[str]:
    """What dates, numbered ids and the names of files have in common with their kind."""
    shapes = {found[1] or found[2]} if (found := _SUFFIX.search(text)) else set()
    shape, runs = _DIGITS.subn("0", text[:200])
    return shapes | {shape} if runs else shapes


def _counts_up(names: Sequence[str]) -> bool:
    return len(names) > 1 and list(names) == list(map(str, range(len(names))))


def _is_from_pandas(names: Sequence[str], columns: Sequence[pa.Array]) -> bool:
    """It names columns 0, 1, 2 and its index not at all. Above integers, a few such names may as well be a row."""
    numbers = list(filter(_NUMBER.fullmatch, names))
    if not _counts_up(numbers):
        return False
    below = [column[0].as_py() or "" for name, column in zip(names, columns, strict=False) if name in numbers[:3]]
    return not names[0] or len(numbers) > 3 or not all(value.strip().isdecimal() for value in below)


def _could_be_names(numbers: list[str]) -> bool:
    """Years and ids can, and so can a series such as thresholds or wavelengths."""
    if all(map(str.isdecimal, numbers)):
        return True
    steps = list(itertools.pairwise(float(number.replace(",", ".")) for number in numbers))
    falls = len(numbers) >= _LONG_SERIES and all(a > b for a, b in steps)
    return falls or (bool(steps) and all(a < b for a, b in steps))
