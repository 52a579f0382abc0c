"""Train, validation and test files, told apart by their names much as the Hugging Face Hub does."""

import functools
import re
from collections.abc import Callable, Sequence

from snapshot._notices import warn
from snapshot._write.sources.input_options import spelled
from snapshot._write.sources.layouts.selection import FileSelection, files_like, shown
from snapshot._write.sources.listing import Match, folder_of, shared_folder
from snapshot.errors import InputError

ALL = "all"
_WORDS = {
    "train": "train training",
    "validation": "validation valid val dev",
    "test": "test testing eval evaluation",
}
_SPLIT_OF_WORD = {word: split for split, words in _WORDS.items() for word in words.split()}
_SHARDED = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
Splits = dict[str, list[Match]]


@functools.cache
def _word_pattern(wanted: str | None) -> re.Pattern[str]:
    words = "|".join(map(re.escape, [wanted] if wanted and wanted.lower() not in _SPLIT_OF_WORD else _SPLIT_OF_WORD))
    return re.compile(rf"(?<![^-._ 0-9/=])({words})(?![^-._ 0-9/])", re.IGNORECASE)


def split_in(name: str, wanted: str | None = None) -> str | None:
    """The first split that is a word of `name`. If `wanted` is not a usual split, only it is looked for."""
    match = _word_pattern(wanted).search(name)
    return match and _SPLIT_OF_WORD.get(match[1].lower(), wanted)


def without_split(name: str) -> tuple[str, ...]:
    """What the folders of a dataset's splits have in common, as `val2017` and `train2017` do."""
    return tuple(_word_pattern(None).split(name.lower(), 1)[::2])


def check_not_joined(selection: FileSelection) -> None:
    splits = {} if selection.is_one_file else selection.splits or _by_names(selection, None)
    if len(splits) < 2:
        return
    one = spelled("split", "train" if "train" in splits else next(iter(splits)))
    raise InputError(
        f"{selection.lister.shown} holds the splits {', '.join(splits)}. Choose one, as in {one}, or join them with "
        f"{spelled('split', ALL)}."
    )


def choose_split(selections: Sequence[FileSelection], wanted: str) -> list[list[Match]]:
    """Each selection's files of that split."""
    top = shared_folder({selection.matches[0].root.path for selection in selections})
    found = [_splits_of(selection, top, wanted) for selection in selections]
    if not any(found):  # as on the Hub, data that names no split is for training
        found = [{"train": selection.matches} for selection in selections]
    names = list(dict.fromkeys(name for splits in found for name in splits))
    same = [wanted] if wanted in names else [name for name in names if _usual(name) == _usual(wanted)]
    if not same:
        raise InputError(
            f"{spelled('split', wanted)} matches no file of {selections[0].lister.shown}, whose splits are: "
            f"{', '.join(names)}. Choose one of those, or pick the files with a glob."
        )
    if wanted.lower() in _SPLIT_OF_WORD:
        _warn_of_strays(selections, found)
    return [[match for name in same for match in splits.get(name, ())] for splits in found]


def _usual(split: str) -> str:
    return _SPLIT_OF_WORD.get(split.lower(), split)


def _splits_of(selection: FileSelection, top: str, wanted: str) -> Splits:
    """Where the names say nothing, the pattern's own folder may: a shell turns `*/*` into such patterns."""
    folder = selection.matches[0].root.path
    own = folder.removeprefix(folder_of(top.rstrip("/")))
    above = _by_word(selection.matches, lambda _: split_in(own, wanted))
    if selection.is_one_file and (split := split_in(folder.removeprefix(top), wanted)):
        return {split: selection.matches}
    return selection.splits or _by_names(selection, wanted) or above or _by_names(selection, None)


def _by_names(selection: FileSelection, wanted: str | None) -> Splits:
    matches = selection.matches
    names = "/".join([match.name for match in matches]).lower()
    if not any(word in names for word in [*_SPLIT_OF_WORD, "-of-", (wanted or "train").lower()]):
        return {}  # much quicker than a search of each of a million names
    if all("-of-" in match.name for match in matches):
        sharded = _by_word(matches, lambda name: (match := _SHARDED.search(name)) and match[1])
        is_hubs = all(match.name.startswith("data/") for match in matches) or all(map(split_in, sharded))
        if is_hubs and sum(map(len, sharded.values())) == len(matches) and len(sharded) > 1:
            return sharded
    in_folder = functools.cache(lambda folder: split_in(folder, wanted))

    def in_file(name: str) -> str | None:
        return split_in(name.rpartition("/")[2], wanted)

    by_path = _by_word(matches, lambda name: in_folder(folder_of(name)) or in_file(name))
    # In `eval/train.csv` and `eval/test.csv`, the files tell.
    by_file = _by_word(matches, in_file) if len(by_path) == 1 else {}
    for splits in (by_path, by_file):
        # Among many classes, one may well be called "train" and another "test_tube".
        is_chance = selection.is_media() and 2 * sum(map(len, splits.values())) <= len(matches)
        if len(splits) > 1 and (not is_chance or (wanted and splits is by_path)):
            return splits
    return by_path if len(by_path) == 1 else {}


def _by_word(matches: list[Match], split_of: Callable[[str], str | None]) -> Splits:
    splits: Splits = {}
    for match in matches:
        if split := split_of(match.name):
            splits.setdefault(split, []).append(match)
    return splits


def _warn_of_strays(selections: Sequence[FileSelection], found: Sequence[Splits]) -> None:
    strays = []
    for selection, splits in zip(selections, found, strict=True):
        placed = {match.name for matches in splits.values() for match in matches}
        strays += [match for match in selection.matches if match.name not in placed]
    if strays:
        warn(
            "no split",
            f"Left out, as no split is in the name: {files_like(len(strays), shown(strays[0]))}. To read such files, "
            "pick them with a glob in place of split (--split).",
        )
