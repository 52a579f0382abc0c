"""Files that hold the same rows as others of the input."""

import re
from collections.abc import Sequence

from snapshot._write.sources import decompression
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot._write.sources.listing import ListedFile, refuse_table
from snapshot.errors import InputError

_HUDI_FILE = re.compile(r"(.+)_\d+-\d+-\d+_\d{14,17}\.parquet")  # its group, who wrote it, and when


def check_no_duplicates(selections: Sequence[FileSelection]) -> None:
    _check_no_twins(selections)
    groups: dict[str, str] = {}
    for selection in selections:
        for entry in selection.entries():
            found = entry.name.endswith(".parquet") and _HUDI_FILE.fullmatch(entry.name)
            if found and groups.setdefault(entry.root.path + found[1], entry.name) != entry.name:
                raise refuse_table(".hoodie", f"The folder of {shown(entry)}")


def _check_no_twins(selections: Sequence[FileSelection]) -> None:
    """`gzip -k` and `zstd` leave both forms. Files that were each asked for count as twins only if they begin alike."""
    endings = tuple(f".{suffix}" for suffix in decompression.SUFFIXES)
    if not any(match.name.endswith(endings) for selection in selections for match in selection.matches):
        return
    seen: dict[str, tuple[FileSelection, ListedFile]] = {}
    for selection in selections:
        for entry in selection.entries():
            expanded = entry.name.rpartition(".")[0] if entry.name.endswith(endings) else entry.name
            its_selection, twin = seen.setdefault(entry.root.path + expanded, (selection, entry))
            if twin.root.path + twin.name == entry.root.path + entry.name:
                continue
            if its_selection is selection or twin.file().head == entry.file().head:
                raise InputError(
                    f"{shown(twin)} and {shown(entry)} look like one file in two forms, so its rows would be saved "
                    f"twice. Pick one form with a glob such as '**/*.{entry.name.rpartition('.')[2]}'. If they differ "
                    "and you want both, give a pattern for each form."
                )
