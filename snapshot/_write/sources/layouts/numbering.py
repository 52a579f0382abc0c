"""Numbers in names: their order, and gaps among shards."""

import itertools
import re
from collections.abc import Iterable, Sequence

from snapshot._write.sources.input_options import spelled
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot._write.sources.listing import Lister, Match, folder_of
from snapshot.errors import InputError

_NUMBER = re.compile(r"0*([0-9]+)")
_SHARD = re.compile(r"(?<![0-9])([0-9]{1,9})-of-([0-9]{1,9})(?![0-9])")


def naturally(names: Iterable[str]) -> list[str]:
    """As text, but for numbers, which go by their value. So names with padded numbers stay in the order of text."""
    return sorted(sorted(names), key=lambda name: _NUMBER.sub(_by_length, name))


def _by_length(number: re.Match[str]) -> str:
    return f"0{chr(len(number[1]))}{number[1]}"


def sort_naturally(selections: Sequence[FileSelection]) -> list[FileSelection]:
    """Patterns keep their order, unless they differ only in numbers and come as a shell sorts those of one glob."""
    ordered = []
    for _, group in itertools.groupby(selections, lambda selection: _NUMBER.sub("0", selection.lister.shown)):
        alike = list(group)
        patterns = [selection.lister.shown for selection in alike]
        # In most locales, a shell passes over punctuation.
        if patterns in (sorted(patterns), sorted(patterns, key=lambda pattern: re.sub(r"[\W_]", "", pattern))):
            places = {pattern: place for place, pattern in enumerate(naturally(patterns))}
            alike.sort(key=lambda selection: places[selection.lister.shown])
        ordered += alike
    for selection in ordered:
        by_name = {match.name: match for match in selection.matches}
        selection.matches = [by_name[name] for name in naturally(by_name)]
    return ordered


def check_shards(selections: Iterable[FileSelection]) -> None:
    """Shards count from 0 or from 1. One that is in the folder, but that no pattern picks, is not missing."""
    sets: dict[tuple[str, int], tuple[Lister, Match, set[int]]] = {}
    for selection in selections:
        for match in selection.matches:
            if "-of-" in match.name and (shard := _shard(match.name)):
                key = (match.root.path + shard[0], shard[1])
                sets.setdefault(key, (selection.lister, match, set()))[2].add(shard[2])
    for (stem, total), (lister, example, present) in sets.items():
        if _first_absent(present, total) is None or (beside := lister.children(folder_of(stem))) is None:
            continue
        shards = filter(None, (_shard(folder_of(stem) + name) for name in beside))
        present |= {number for *key, number in shards if key == [stem, total]}
        if (absent := _first_absent(present, total)) is not None:
            number, count = _SHARD.findall(example.name)[-1]
            raise InputError(
                f"The shard {stem.rpartition('/')[2]}{absent:0{len(number)}}-of-{count} is missing: the folder of "
                f"{shown(example)} has only {len(present):,} of the {total:,}. Copy or download the rest, or save "
                f"these alone with {spelled('allow_missing', True)}."
            )


def _shard(path: str) -> tuple[str, int, int] | None:
    """What comes before its number, the total, and its number. What follows may be a hash of its content."""
    found = list(_SHARD.finditer(path))
    return (path[: found[-1].start()], int(found[-1][2]), int(found[-1][1])) if found else None


def _first_absent(present: set[int], total: int) -> int | None:
    first = int(total in present and 0 not in present)
    return next((number for number in range(first, first + total) if number not in present), None)
