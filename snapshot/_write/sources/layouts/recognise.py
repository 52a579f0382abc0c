"""From all that a pattern matches to the files that are its data."""

from collections.abc import Sequence

from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.layouts import hub
from snapshot._write.sources.layouts.card import follow_card
from snapshot._write.sources.layouts.mds_index import read_mds_indexes
from snapshot._write.sources.layouts.media_metadata import METADATA_NAMES, has_media
from snapshot._write.sources.layouts.megatron_pairs import pair_with_indexes
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot.errors import InputError


def recognise_layout(selection: FileSelection, format: str | None, split: str | None) -> None:
    # Any file can be read as bytes or as text, a README too, so these formats take a folder as it is.
    if format in ("bytes", "text") and not split:
        return
    if selection.is_one_file and not selection.matches[0].name.endswith((".bin", ".idx", "index.json")):
        return
    card = hub.leave_out_documents(selection, format)
    metadata = selection.named(*METADATA_NAMES) if format is None else []
    if format in (None, "arrow"):
        hub.read_saved_to_disk(selection)
    if card and not selection.is_ordered:
        follow_card(selection, card)
    if format in (None, "mds"):
        read_mds_indexes(selection, format)
    if format in (None, "megatron"):
        pair_with_indexes(selection, format)
    if metadata and has_media(selection):  # a card may have picked the metadata alone
        selection.remove(metadata)
        selection.metadata_files = metadata
    if selection.splits:
        names = {match.name for match in selection.matches}
        selection.splits = {split: [m for m in files if m.name in names] for split, files in selection.splits.items()}


def without_companions(selections: Sequence[FileSelection]) -> list[FileSelection]:
    """A shell turns `folder/*` into a pattern for each file, and so tears an index from the files that it lists."""
    if len(selections) == 1:
        return list(selections)
    given = {(s.matches[0].root, s.matches[0].name) for s in selections if s.lister.shown.endswith(".bin")}
    kinds = {(s.matches[0].root, format_by_name(s.matches[0].name)) for s in selections}
    any_media = any(kind == "bytes" for _, kind in kinds)
    kept = []
    for selection in selections:
        match = selection.matches[0]
        if selection.is_one_file:
            if selection.lister.shown.endswith(".idx") and (match.root, match.name) in given:
                continue
            advice = "Give the folder as one pattern, not its files."
            if match.name == "index.json" and (match.root, "mds") in kinds:
                raise InputError(f"{shown(match)} is the index of the shards beside it. {advice}")
            if match.name == "state.json" and (match.root, "arrow") in kinds:
                raise InputError(f"{shown(match)} lists the Arrow files beside it. {advice}")
            if match.name in METADATA_NAMES and any_media:
                raise InputError(f"{shown(match)} describes the other files. Give it as metadata (--metadata-file).")
        kept.append(selection)
    return kept
