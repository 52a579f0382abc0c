"""Whether the first record of a CSV file is a header, judged by how much it is like the records below it."""

import itertools
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from snapshot._write.sources.formats.csv_types import MISSING
from snapshot._write.sources.formats.csv_words import are_like_their_values
from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,']\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_NO_VALUE = re.compile(rf"{MISSING}|(?i:nan|-?inf)|[-?.]")
_FIGURES = re.compile(r"\W*\d[\d\W]*")  # no word: an address, a date or a price
_TRUTH = re.compile(r"(?i:true|false)")
_DIGITS = re.compile(r"[0-9a-f-]{16,}|\d+")
_SUFFIX = re.compile(r".\.(\w{2,4})$|^(https?)://")
_YEAR = re.compile(r"(19|20)\d\d")
_SAMPLE_ROWS = 100
_MOST_CLASSES = 1000
_WORDS_IN_A_SENTENCE = 3
_WAYS_OUT = f"Set {spelled('header', False)} or {spelled('header', True)}."


def refuse_only_numbers(names: Sequence[str], where: str) -> None:
    named = list(filter(None, names))
    if named and all(map(_NUMBER.fullmatch, named)) and not _counts_up(named):
        raise InputError(f"{where} holds only numbers, so it may be a row and not a header. {_WAYS_OUT}")


def check_is_header(names: Sequence[str], columns: Sequence[pa.Array], where: str) -> None:
    """Raises if the names may be a row. `columns` has the text of the next rows, if any."""
    if len(names) == 1 and len(words := names[0].split()) > 1 and all(map(_NUMBER.fullmatch, words)):
        raise InputError(
            f"{where} holds numbers with spaces between them. If they are a row, set {spelled('delimiter', ' ')} and "
            f"{spelled('header', False)}. If they name one column, set {spelled('header', True)}."
        )
    if has_word_above_numbers(names, columns) or _is_from_pandas(names, columns):
        return
    for name, column in itertools.zip_longest(names, columns):
        if not _NO_VALUE.fullmatch(name) and _is_like(name, column):
            raise InputError(
                f"{where} is like the rows below it, with values such as {name!r:.60}, so it may be a row and not a "
                f"header. {_WAYS_OUT}"
            )
    if are_like_their_values(names, list(map(_values, columns))):
        raise InputError(
            f"{where} has words like those of the rows below it, such as {next(filter(None, names))!r:.60}, so it may "
            f"be a row and not a header. {_WAYS_OUT}"
        )


def has_word_above_numbers(names: Sequence[str], columns: Sequence[pa.Array]) -> bool:
    for name, column in zip(names, columns, strict=False):
        if not _NO_VALUE.fullmatch(name) and not _FIGURES.fullmatch(name) and (values := _values(column)):
            for kind in (_NUMBER, _TRUTH):
                if not kind.fullmatch(name) and all(map(kind.fullmatch, values)):
                    return True
    return False


def _values(column: pa.Array | None) -> list[str]:
    texts = [] if column is None else column[:_SAMPLE_ROWS].drop_null().to_pylist()
    return [text for text in map(str.strip, texts) if not _NO_VALUE.fullmatch(text)]


def _is_like(name: str, column: pa.Array | None) -> bool:
    values = _values(column)
    if _YEAR.fullmatch(name) and values and not any(map(_is_near_a_year, values)):
        return False
    for kind in (_NUMBER, _TRUTH):
        if kind.fullmatch(name):
            return 2 * sum(1 for value in values if kind.fullmatch(value)) >= len(values)
    if not values:
        return False
    shapes = _shapes(name)
    is_shaped = bool(shapes) and 2 * sum(1 for value in values if shapes & _shapes(value)) > len(values)
    return is_shaped or 20 * values.count(name) >= len(values) or _is_a_class(name, column)


def _is_near_a_year(text: str) -> bool:
    return len(text) == 4 and text.isdecimal()


def _is_a_class(name: str, column: pa.Array) -> bool:
    if not pc.equal(column, name).true_count:
        return False
    return bool(len(pc.unique(column)) <= min(_MOST_CLASSES, len(column) // 2))


def _shapes(text: str) -> set[str]:
    """What dates, numbered ids, the names of files and sentences have in common with their kind."""
    shapes = {found[1] or found[2]} if (found := _SUFFIX.search(text)) else set()
    if text.endswith((".", "!", "?")) and text.count(" ") >= _WORDS_IN_A_SENTENCE - 1:
        shapes.add("a question" if text.endswith("?") else "a sentence")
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
