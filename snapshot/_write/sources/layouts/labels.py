"""The class of an image or a sound, from the folders that it is in."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from snapshot._notices import warn
from snapshot._write.sources.input_file import printable
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.layouts.numbering import first_out_of_order, naturally
from snapshot._write.sources.layouts.splits import split_in
from snapshot._write.sources.listing import Lister, folder_of
from snapshot.errors import InputError

_NO_CLASS = frozenset({"images", "image", "imgs", "img", "frames", "audio", "wav", "wavs", "videos", "data"})
_MOST_FOLDERS_SEARCHED = 8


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
        depths = (at + 1 for at, step in enumerate(steps) if split_in(step, self.split) or split_in(step))
        first = next(depths, 0) if self.split else 0
        if first == len(steps):
            return ""
        return folder if self.rule == "folder" else self.top + "/".join(steps[: first + 1]) + "/"


def find_labels(options: InputOptions, top: str, folders: Mapping[str, Lister], other_splits: set[str]) -> Labels:
    """`folders` hold the files to read, and `other_splits` those that `split` leaves out."""
    labels = Labels(top, options.labels or "folder", options.split, {})
    class_folders: dict[str, Lister] = {}
    for folder, lister in folders.items():
        if not (found := labels.class_folder(folder)):
            raise InputError(
                f"{spelled('labels', labels.rule)} needs each file in a folder named after its class, but there are "
                f"files directly in {printable(folder)}. Give the folder above the classes, or the glob '*/*'."
            )
        class_folders[found] = lister
    names = set(map(_name, class_folders))
    if options.classes:
        if unknown := names.difference(options.classes):
            advice = f", or try {spelled('labels', 'top')}" if labels.rule == "folder" else ""
            raise InputError(
                f"There are files of the class {min(unknown)!r}, which classes (--classes) does not list. Add it, or "
                f"pick the folders to read with a glob{advice}."
            )
        classes = list(options.classes)
    else:
        # A label means the same in every split, though one may lack a class.
        others = {_name(found) for found in map(labels.class_folder, other_splits) if found}
        names |= others if others & names else set()
        classes = naturally(names) if options.sort == "natural" else sorted(names)
        if not options.sort:
            _check_order(classes)
        _check_none_is_empty(class_folders, names)
        if labels.rule == "folder":
            _check_depth(list(class_folders), top)
    return replace(labels, numbers={name: label for label, name in enumerate(classes)})


def _name(folder: str) -> str:
    return printable(folder[:-1].rpartition("/")[2])


def _check_order(classes: list[str]) -> None:
    if pair := first_out_of_order(classes):
        warn(
            "class order",
            f"The class {pair[0]!r} has a lower label than {pair[1]!r}, as names are sorted as text. Set "
            f"{spelled('sort', 'natural')}, or give them in order as classes (--classes).",
        )


def _check_none_is_empty(class_folders: Mapping[str, Lister], names: set[str]) -> None:
    parents = {folder_of(folder[:-1]): lister for folder, lister in class_folders.items()}
    for parent, lister in itertools.islice(parents.items(), _MOST_FOLDERS_SEARCHED):
        if empty := set(map(printable, lister.empty_folders(parent, names))) - names:
            warn(
                "empty class",
                f"The folder {min(empty)!r} has no files, so it is no class, and the labels after it are one lower. "
                "To keep its place, list all the classes as classes (--classes).",
            )
            return


def _check_depth(folders: list[str], top: str) -> None:
    """Signs that the classes are further up: one name all over, a name like `images`, or a class inside a class."""
    names, known = set(map(_name, folders)), set(folders)
    for folder in folders:
        name, is_deep = _name(folder), folder_of(folder[:-1]) != top
        if is_deep and (len(names) == 1 < len(folders) or name.lower() in _NO_CLASS or folder_of(folder[:-1]) in known):
            warn(
                "class depth",
                f"The files in {printable(folder.removeprefix(top))} get the class {name!r}, from the folder that "
                f"holds them. If the first folder is their class, set {spelled('labels', 'top')}.",
            )
            return
