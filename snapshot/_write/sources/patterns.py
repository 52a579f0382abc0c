"""From the patterns of `files` to what each stands for."""

import functools
import os
import re
from collections.abc import Callable, Iterator

from braceexpand import braceexpand

from snapshot._arguments import StorageOptions
from snapshot._storage.urls import scheme_of, without_credentials
from snapshot._write.sources.files import Files
from snapshot._write.sources.layouts.selection import FileSelection
from snapshot._write.sources.layouts.underscores import add_underscored
from snapshot._write.sources.listing import ListedFile, Lister, LocalLister, fixed_start
from snapshot._write.sources.remote_file import Remote
from snapshot._write.sources.remote_listing import RemoteLister
from snapshot.errors import InputError, StorageError

_BRACES = re.compile(r"\{[^{}]*(?:,|\.\.)[^{}]*\}")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_LONGEST_RANGE = 1_000_000


def _listers(files: Files, destination: str, storage_options: StorageOptions) -> Callable[[str], Lister]:
    local_destination, real_folder = None if scheme_of(destination) else destination, functools.cache(os.path.realpath)

    def lister_of(pattern: str) -> Lister:
        scheme = scheme_of(pattern)
        if scheme in (None, "file"):
            return LocalLister(pattern.removeprefix("file://"), local_destination, real_folder)
        inherited = storage_options if scheme == scheme_of(destination) else None
        options = inherited if files.storage_options is None else files.storage_options
        return RemoteLister(Remote(pattern, options), destination)

    return lister_of


def find_table(files: Files, destination: str, storage_options: StorageOptions) -> ListedFile | None:
    """The file that the option `metadata` names: a path of its own, or else one from the folder of a pattern."""
    if not (name := files.options.metadata):
        return None
    lister_of = _listers(files, destination, storage_options)
    folders = dict.fromkeys(fixed_start(f"{pattern.rstrip('/')}/") for pattern in files.patterns)
    for path in [name, *(folder + name for folder in folders if not scheme_of(name) and not os.path.isabs(name))]:
        matches = lister_of(path).matches()
        if len(matches) == 1 and isinstance(matches[0], ListedFile):
            return matches[0]
    raise InputError(
        f"metadata (--metadata-file) must be one file, and there is no {without_credentials(name)}, here or in the "
        "input's folder. Check the path."
    )


def list_patterns(files: Files, destination: str, storage_options: StorageOptions) -> list[FileSelection]:
    """Braces are expanded, unless a file has them in its name."""
    lister_of, selections = _listers(files, destination, storage_options), []
    for pattern in files.patterns:
        try:
            found = [_selection(pattern, lister_of, files)]
        except StorageError:
            if not _BRACES.search(pattern):  # a server may well refuse a name with braces
                raise
            found = []
        expands = _BRACES.search(pattern) and not (found and found[0].matches)
        for selection in (_selection(p, lister_of, files) for p in _expanded(pattern)) if expands else found:
            if not selection.matches:
                raise selection.lister.refuse_no_match()
            selections.append(selection)
    return selections


def _expanded(pattern: str) -> Iterator[str]:
    if any(abs(int(last) - int(first)) > _LONGEST_RANGE for first, last in _RANGE.findall(pattern)):
        raise InputError(f"A range in {without_credentials(pattern)} has over {_LONGEST_RANGE:,} numbers. Use a glob.")
    try:
        return braceexpand(pattern, escape=False)
    except ValueError:  # unbalanced
        return iter([pattern])


def _selection(pattern: str, lister_of: Callable[[str], Lister], files: Files) -> FileSelection:
    lister = lister_of(pattern)
    matches = lister.matches()
    if not matches and files.format in (None, "megatron") and not any(mark in pattern for mark in "*?[{"):
        # Megatron names a dataset by the stem of its two files.
        index = lister_of(f"{pattern}.idx")
        if matches := index.matches():
            lister = index
    last_step = lister.shown.partition("::")[0].rpartition("/")[2]
    is_one_file = len(matches) == 1 and isinstance(matches[0], ListedFile) and matches[0].name == last_step
    selection = FileSelection(lister, matches, is_one_file)
    add_underscored(selection, files.options)
    return selection
