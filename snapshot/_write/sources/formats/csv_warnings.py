"""Warnings for CSV that can be read, but perhaps not as its owner means it."""

import re
from collections.abc import Iterable, Mapping

import pyarrow as pa

from snapshot._notices import warn
from snapshot._write.sources.formats.csv_records import QUOTE_ADVICE, Array, Records
from snapshot._write.sources.formats.csv_spellings import Collisions
from snapshot._write.sources.formats.csv_types import Evidence, number_texts
from snapshot._write.sources.input_options import InputOptions, spelled

_TOTAL = re.compile(rb'(?i)\W*(grand )?totals?:?"?\s*[,;\t|]')
_RARE_IN_TEXT = "\t|"
_RECORDS_TRIED = 20
_COLUMNS_NAMED = 3
_MOST_BYTES_COMPARED = 128 << 20


def check_records(records: Records, shown: str) -> None:
    if _may_be_several_rows(records, spanning := records.on_several_lines()[:_RECORDS_TRIED].tolist()):
        warn(
            "csv quote",
            f"Line {records.line_of(spanning[0])} of {shown} opens a quote that a later line closes, so those lines "
            f"were read as one row, though each has the values of a whole row. {QUOTE_ADVICE}.",
        )
    if (position := records.doubled_escape_outside_quotes()) is not None:
        warn(
            "csv escape",
            f"Line {records.line_at(position)} of {shown} has the escape character twice outside quotes. Both are "
            "kept, as Spark means them. If they stand for one, write the file again with every value quoted.",
        )


def _may_be_several_rows(records: Records, spanning: list[int]) -> bool:
    delimiter, swallowed = records.dialect.delimiter, 0
    for index in spanning:
        lines, wanted = list(filter(None, records.text(index).splitlines())), int(records.widths[index]) - 1
        if any(line.count(delimiter.encode()) != wanted for line in lines):
            return False
        swallowed = max(swallowed, wanted * (len(lines) - 1))
    return swallowed >= (1 if delimiter in _RARE_IN_TEXT else 4)  # a few commas can fit by chance


def check_last_row(records: Records, rows: Array, shown: str) -> None:
    if len(rows) < 2 or not _TOTAL.match(records.text(rows[-1])):
        return
    if not any(_TOTAL.match(records.text(row)) for row in rows[-_RECORDS_TRIED:-1]):
        warn(
            "csv total",
            f"Line {records.line_of(rows[-1])} of {shown} looks like a total, and was read as a row. If it is not "
            "data, remove it, or leave it out in map.",
        )


def check_text_columns(evidence: Mapping[str, Evidence]) -> None:
    """`evidence` is of the columns that became text unasked."""
    doubts = {name: doubt for name, found in evidence.items() if (doubt := found.doubt())}
    for cause in dict.fromkeys(doubt.cause for doubt in doubts.values()):
        names = [name for name, doubt in doubts.items() if doubt.cause == cause]
        examples = ", and ".join(f"{name!r} has {doubts[name].example}" for name in names[:_COLUMNS_NAMED])
        kept = f"Some columns of numbers are kept as text, because {examples}."
        message = {
            "thousands": f"{kept} To read them as numbers, set {spelled('thousands', doubts[names[0]].mark)}.",
            "unit": f"{kept} To have numbers, take off the unit in map.",
            "stray": f"{kept} To have numbers, mend such values, or convert them in map.",
            "space": f"A space follows the delimiter, and is kept in text: {examples}. Strip it in map.",
        }[cause]
        warn(f"csv {cause}", f"{message} If the text is right as it is, set {_as_text(names)}.")


def check_collisions(names: list[str], blocks: Iterable[Mapping[str, pa.Array]], options: InputOptions) -> None:
    """Reads the float columns `names` once more, in `blocks`."""
    searches = {name: Collisions() for name in names}
    for block in blocks:
        unsettled = {name: search for name, search in searches.items() if not search.pair}
        if not unsettled or sum(search.size for search in searches.values()) > _MOST_BYTES_COMPARED:
            break
        for name in unsettled.keys() & block.keys():
            unsettled[name].add(number_texts(block[name], options).drop_null())
    for search in searches.values():
        search.compare()
    if pairs := {name: search.pair for name, search in searches.items() if search.pair}:
        examples = [f"{first!r} and {second!r} in the column {name!r}" for name, (first, second) in pairs.items()]
        warn(
            "csv ids",
            f"Different texts become one number: {', and '.join(examples[:_COLUMNS_NAMED])}. If they are ids or "
            f"versions, set {_as_text(list(pairs))}.",
        )


def _as_text(names: list[str]) -> str:
    return spelled("text_columns", ",".join(names[:_COLUMNS_NAMED]))
