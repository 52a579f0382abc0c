"""The class of an image or a sound, from the folders that it is in."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

from snapshot._write.sources.input_file import printable
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.layouts.numbering import naturally
from snapshot._write.sources.layouts.selection import FileSelection
from snapshot._write.sources.layouts.splits import ALL, split_in, without_split
from snapshot._write.sources.listing import Lister, folder_of, shared_folder
from snapshot.errors import InputError, StorageError

_NO_CLASS = frozenset({"images", "image", "imgs", "img", "frames", "audio", "wav", "wavs", "videos", "data"})
_FOLDERS_AT_ONCE = 16
_LAST_TWO_STEPS = re.compile(r"(|.*?/)((?:[^/]+/){0,2})", re.DOTALL)


@dataclass(frozen=True)
class Labels:
    top: str  # the folder that all the patterns share
    rule: str
    split: str | None
    numbers: Mapping[str, int]

    def label(self, path: str) -> int:
        if self.rule == "folder":
            return self.numbers[printable(path.rsplit("/", 2)[-2])]
        return self.numbers[_name(self.class_folder(folder_of(path)))]

    def class_folder(self, folder: str) -> str:
        """The folder that names the class of the files in `folder`. It is empty if they have no class."""
        steps = folder.removeprefix(self.top).split("/")[:-1]
        # Where nothing is chosen, a class may well be called "train".
        above = steps[:-1] if self.split == ALL else steps if self.split else []
        first = next((at + 1 for at, step in enumerate(above) if split_in(step, self.split) or split_in(step)), 0)
        if first == len(steps):
            return ""
        return folder if self.rule == "folder" else self.top + "/".join(steps[: first + 1]) + "/"


def find_labels(
    options: InputOptions, top: str, folders: Mapping[str, Lister], other_splits: set[str], starts: Iterable[str]
) -> Labels:
    """`folders` hold the files to read, `other_splits` those that `split` leaves out. `starts` are the patterns'."""
    labels = Labels(top, options.labels or "folder", options.split, {})
    class_folders: dict[str, Lister] = {}
    for folder, lister in folders.items():
        if not (found := labels.class_folder(folder)):
            raise InputError(
                f"{spelled('labels', labels.rule)} needs each file in a folder named after its class, but there are "
                f"files directly in {printable(folder)}. Give the folder above the classes, or the glob '*/*'."
            )
        class_folders[found] = lister
    if options.classes:
        if unknown := set(map(_name, class_folders)).difference(options.classes):
            advice = f", or try {spelled('labels', 'top')}" if labels.rule == "folder" else ""
            raise InputError(
                f"There are files of the class {min(unknown)!r}, which classes (--classes) does not list. Add it, or "
                f"pick the folders to read with a glob{advice}."
            )
        classes = list(options.classes)
    else:
        if labels.rule == "folder":
            _check_depth(list(class_folders), top)
        are_named = all(start.startswith(tuple(class_folders)) for start in starts)
        names = _all_classes(class_folders, set(filter(None, map(labels.class_folder, other_splits))), are_named)
        classes = sorted(names) if options.sort == "text" else naturally(names)
    return replace(labels, numbers={name: label for label, name in enumerate(classes)})


def _name(folder: str) -> str:
    return printable(folder[:-1].rpartition("/")[2])


def _all_classes(class_folders: Mapping[str, Lister], of_other_splits: set[str], are_named: bool) -> set[str]:
    """A class keeps its number where it has no files: in an empty folder, or in a split that lacks it."""
    names = set(map(_name, class_folders))
    empty, unpicked, beside = zip(*_surroundings(class_folders), strict=True)
    unpicked = tuple(each - names for each in unpicked)
    if are_named and any(unpicked):  # the patterns pick some of the classes
        return names
    listed: dict[str, set[str]] = {}
    for folder in of_other_splits:
        listed.setdefault(folder_of(folder[:-1]), set()).add(_name(folder))
    splits = [*listed.values(), *(split for each in beside for split in each)]
    found = names.union(*empty)
    # A split that shares no class with the rest, such as `test/unknown`, has no labels.
    while sharing := [split for split in splits if split & found]:
        splits = [split for split in splits if not split & found]
        found = found.union(*sharing, *unpicked)
    return found


class _Surroundings(NamedTuple):
    """The names of the other folders beside some that are read."""

    empty: set[str]
    unpicked: set[str]
    of_other_splits: list[set[str]]


def _surroundings(folders: Mapping[str, Lister]) -> list[_Surroundings]:
    def look_in(parent: str, lister: Lister) -> _Surroundings:
        unread = {name for name in lister.folders(parent) if f"{parent}{name}/" not in folders}
        full = {name for name in unread if lister.holds_files(f"{parent}{name}/")}
        splits = [set(map(printable, lister.folders(twin))) for twin in sorted(_in_other_splits(parent, lister))]
        return _Surroundings(set(map(printable, unread - full)), set(map(printable, full)), splits)

    parents = {folder_of(folder[:-1]): lister for folder, lister in folders.items()}
    try:
        with ThreadPoolExecutor(_FOLDERS_AT_ONCE) as pool:
            return list(pool.map(look_in, parents, parents.values()))
    except StorageError as error:
        raise InputError(
            f"Cannot look for classes in the folders beside the input: {error} If that cannot be mended, list the "
            "classes as classes (--classes)."
        ) from None


def unlisted_folders(selections: Sequence[FileSelection]) -> list[list[str]]:
    """All that bears on the classes and is in no listing. It is much quicker than finding the classes."""
    top = shared_folder({selection.matches[0].root.path for selection in selections})
    folders: dict[str, Lister] = {}
    for selection in selections:
        for name in sorted({folder_of(match.name) for match in selection.matches}):
            folder = selection.matches[0].root.path + name
            while len(folder) > len(top) and folder not in folders:
                folders[folder], folder = selection.lister, folder_of(folder[:-1])
    found = _surroundings(folders)
    return [sorted(names) for each in found for names in (each.empty, each.unpicked, *each.of_other_splits)]


def _in_other_splits(parent: str, lister: Lister) -> Iterator[str]:
    """For `data/val/` that is `data/train/`, and for `img_val/images/` it is `img_train/images/`."""
    match = _LAST_TWO_STEPS.fullmatch(parent)
    assert match
    above, steps = match[1], match[2].split("/")[:-1]
    for at, step in enumerate(steps):
        if split_in(step):
            for name in lister.folders(above + "".join(f"{each}/" for each in steps[:at])):
                if name != step and without_split(name) == without_split(step):
                    yield above + "".join(f"{each}/" for each in [*steps[:at], *_like(steps[at:], name)])


def _like(steps: list[str], name: str) -> list[str]:
    """An archive `train.zip` is often unpacked to `train/train/`."""
    return [name if step == steps[0] else step for step in steps]


def _check_depth(folders: list[str], top: str) -> None:
    """Signs that the classes are further up: one name all over, a name like `images`, or a class inside a class."""
    names, known = set(map(_name, folders)), set(folders)
    for folder in folders:
        name, parent = _name(folder), folder_of(folder[:-1])
        is_doubtful = len(names) == 1 < len(folders) or name.lower() in _NO_CLASS or parent in known
        is_in_a_split = bool(split_in(_name(parent))) and len(names) > 1 and parent not in known
        if parent != top and is_doubtful and not is_in_a_split:
            raise InputError(
                f"The files in {printable(folder.removeprefix(top))} would get the class {name!r}, from the folder "
                f"that holds them. If the first folder is their class, set {spelled('labels', 'top')}. If this is what "
                "you mean, list the classes as classes (--classes)."
            )
