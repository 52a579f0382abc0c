"""From all that a pattern matches to the files that are its data."""

from snapshot._notices import warn
from snapshot._sources.formats import format_by_name
from snapshot._sources.input_file import printable
from snapshot._sources.layouts import hub
from snapshot._sources.layouts.mds_index import read_mds_indexes
from snapshot._sources.layouts.media_metadata import metadata_files
from snapshot._sources.layouts.megatron_pairs import pair_with_indexes
from snapshot._sources.layouts.selection import Selection, files_like


def recognise_layout(selection: Selection, format: str | None, split: str | None) -> None:
    # Any file can be read as bytes or as text, a README too, so these formats take a folder as it is.
    if format in ("bytes", "text") and not split:
        return
    card = hub.leave_out_documents(selection, format)
    metadata = metadata_files(selection) if format is None else []
    if format in (None, "arrow"):
        hub.read_saved_to_disk(selection)
    if card and not selection.is_ordered:
        hub.follow_card(selection, card)
    if format in (None, "mds"):
        read_mds_indexes(selection, format)
    if format in (None, "megatron"):
        pair_with_indexes(selection, format)
    if metadata and metadata_files(Selection(selection.lister, selection.matches + [metadata[0]])):
        selection.remove(metadata)
        selection.metadata_files, selection.is_dataset = metadata, True
    if selection.splits:
        names = {match.name for match in selection.matches}
        selection.splits = {split: [m for m in files if m.name in names] for split, files in selection.splits.items()}


def check_left_out(selection: Selection, kind: str) -> None:
    """Cameras give names like `_DSC001.png`. Files of another kind than the data, such as `_SUCCESS`, are no loss."""
    if names := [name for name in selection.lister.left_out if format_by_name(name) == kind]:
        suffix = min(names).rpartition("/")[2].partition(".")[2]
        warn(
            "left out",
            f"Left out of {selection.lister.shown}, as a name starts with '_': "
            f"{files_like(len(names), printable(min(names)))}. To read those too, give a glob such as '**/*.{suffix}'.",
        )
