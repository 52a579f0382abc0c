"""Megatron's datasets, each a `.bin` of tokens with an `.idx` of the same stem."""

from snapshot._write.sources.formats.signatures import MEGATRON_INDEX
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot._write.sources.listing import ListedFile
from snapshot.errors import InputError, StorageError


def pair_with_indexes(selection: FileSelection, format: str | None) -> None:
    """Either file stands for the pair. Other programs use these suffixes too, so the index's first bytes decide."""
    halves = {entry.name: entry for entry in selection.entries() if entry.name.endswith((".bin", ".idx"))}
    pairs: dict[str, ListedFile] = {}
    for stem, root in {name[:-4]: entry.root for name, entry in halves.items()}.items():
        try:
            index = halves.get(f"{stem}.idx") or selection.lister.entry(root, f"{stem}.idx")
        except StorageError:
            if format:
                raise
            continue  # a signed address opens only its own file
        if index is None or not (format or index.file().stored_head.startswith(MEGATRON_INDEX)):
            continue
        tokens = halves.get(f"{stem}.bin") or selection.lister.entry(root, f"{stem}.bin")
        if tokens is None:
            raise InputError(f"{shown(index)} is Megatron's index of {stem}.bin, which is missing. Copy it too.")
        pairs[index.name] = pairs[tokens.name] = tokens
        selection.indexes[tokens], selection.formats[tokens.name] = index, "megatron"
    if pairs:
        selection.matches = list(dict.fromkeys(pairs.get(match.name, match) for match in selection.matches))
