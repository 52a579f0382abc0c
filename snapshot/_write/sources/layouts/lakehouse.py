"""Files that were picked out of a Delta Lake, Hudi or Iceberg table, where only its log says which of them count."""

import contextlib
import re
from collections.abc import Sequence

from snapshot._write.sources.layouts.selection import FileSelection
from snapshot._write.sources.listing import TABLE_MARKERS, Lister, folder_of, refuse_table
from snapshot.errors import StorageError

_PARTITIONS = re.compile(r"(?<=/)(?:[^/=]+=[^/]*/)+$")
_RANDOM_PREFIX = re.compile(r"(?<=/)[A-Za-z0-9]{2}/$")  # which Delta Lake may use in their place


def check_not_in_a_table(selections: Sequence[FileSelection]) -> None:
    """One file that is named is read, wherever it is."""
    if len(selections) == 1 and selections[0].is_one_file:
        return
    folders = {
        folder_of(entry.root.path + entry.name): selection.lister
        for selection in selections
        for entry in selection.entries()
        if entry.name.endswith(".parquet")
    }
    tops = {top.sub("", folder): lister for folder, lister in folders.items() for top in (_PARTITIONS, _RANDOM_PREFIX)}
    for top, lister in tops.items():
        with contextlib.suppress(StorageError):  # a key may allow reading files, and no listing
            if not _PARTITIONS.search(top) and (markers := _markers(lister, top)):
                raise refuse_table(min(markers), f"The folder {top}, which {lister.shown} reads from,")


def _markers(lister: Lister, folder: str) -> set[str]:
    beside = lister.children(folder.removesuffix("data/") + "metadata/") if folder.endswith("/data/") else None
    of_iceberg = {name for name in beside or () if name.endswith(".metadata.json")}
    return of_iceberg or TABLE_MARKERS.keys() & (lister.children(folder) or {})
