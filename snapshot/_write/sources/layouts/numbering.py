"""Numbers in names: their order, and gaps among shards."""

import itertools
import re
from collections.abc import Iterable, Sequence

from snapshot._notices import warn
from snapshot._write.sources.input_options import spelled
from snapshot._write.sources.layouts.selection import Selection, shown
from snapshot._write.sources.listing import Match

_NUMBER = re.compile(r"[0-9]+")
_SHARD = re.compile(r"(?<![0-9])([0-9]{1,9})-of-([0-9]{1,9})(?![0-9])")


def naturally(names: Iterable[str]) -> list[str]:
    from natsort import natsorted

    return natsorted(sorted(names))


def first_out_of_order(names: Iterable[str]) -> tuple[str, str] | None:
    """Two names that differ only in numbers, and come in the order of their text rather than that of the numbers."""
    last: dict[str, str] = {}
    for name in names:
        before = last.get(shape := _NUMBER.sub("0", name), name)
        if before < name and _numbers(before) > _numbers(name):
            return before, name
        last[shape] = name
    return None


def _numbers(name: str) -> list[int]:
    return list(map(int, _NUMBER.findall(name)))


def sort_naturally(selections: Sequence[Selection]) -> list[Selection]:
    """Patterns keep their order, but for those that a shell may have made of one glob."""

    def family(selection: Selection) -> str | None:
        return None if selection.is_one_file else _NUMBER.sub("0", selection.lister.shown)

    ordered = []
    for _, group in itertools.groupby(selections, family):
        alike: dict[str, list[Selection]] = {}
        for selection in group:
            alike.setdefault(selection.lister.shown, []).append(selection)
        ordered += [selection for pattern in naturally(alike) for selection in alike[pattern]]
    for selection in ordered:
        if not selection.is_ordered:
            by_name = {match.name: match for match in selection.matches}
            selection.matches = [by_name[name] for name in naturally(by_name)]
    return ordered


def check_order(matches: Iterable[Match]) -> None:
    if pair := first_out_of_order(match.root.shown + match.name for match in matches):
        warn(
            "file order",
            f"{pair[0]} is read before {pair[1]}, as names are sorted as text. For the order of their numbers, set "
            f"{spelled('sort', 'natural')}; to keep this order, set {spelled('sort', 'text')}.",
        )


def check_shards(matches: Iterable[Match]) -> None:
    """Shards count from 0 or from 1. What follows the total may be a hash of each one's content."""
    sets: dict[tuple[str, str, int], dict[int, Match]] = {}
    for match in matches:
        if "-of-" in match.name and (found := list(_SHARD.finditer(match.name))):
            key = (match.root.path, match.name[: found[-1].start()], int(found[-1][2]))
            sets.setdefault(key, {})[int(found[-1][1])] = match
    for (_, stem, total), present in sets.items():
        first = int(total in present and 0 not in present)
        if (absent := next((n for n in range(first, first + total) if n not in present), None)) is not None:
            example = next(iter(present.values()))
            number, count = _SHARD.findall(example.name)[-1]
            warn(
                "missing shard",
                f"The shard {stem}{absent:0{len(number)}}-of-{count} is missing: beside {shown(example)}, the input "
                f"has only {len(present):,} of the {total:,}. Copy or download the rest, and save again.",
            )
            return
