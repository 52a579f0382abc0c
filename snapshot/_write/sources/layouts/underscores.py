"""Names that start with "_", which are bookkeeping to Spark and Hive, and plain photos to a camera."""

from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.layouts.selection import FileSelection, files_like, shown
from snapshot._write.sources.listing import ListedFile, Match, folder_of
from snapshot.errors import InputError


def add_underscored(selection: FileSelection, options: InputOptions) -> None:
    """Images and sounds are never bookkeeping, though a folder that holds some may have been set aside."""
    hidden = selection.lister.left_out
    if not hidden or options.underscored == "skip":
        return
    kinds = {_kind(match) for match in selection.matches if not _may_describe_media(match)}
    if not any(map(format_by_name, (match.name for match in selection.matches if _kind(match) in kinds))):
        kinds |= {kind for name in hidden if (kind := format_by_name(name))}
    if options.metadata or options.pair:
        kinds.add("bytes")

    def is_data(entry: ListedFile) -> bool:
        is_set_aside = "/_" in f"/{folder_of(entry.name)}"
        is_sure = not is_set_aside and (options.pair or _kind(entry) == "bytes")
        return _kind(entry) in kinds and (is_sure or options.underscored == "read")

    added = [hidden.pop(entry.name) for entry in list(hidden.values()) if is_data(entry)]
    selection.matches = sorted([*selection.matches, *added], key=lambda match: match.name)


def check_none_is_data(selection: FileSelection) -> None:
    """Files of another kind than the data, such as `_SUCCESS`, are no loss."""
    hidden = selection.lister.left_out.values()
    kinds = set(map(_kind, selection.matches)) if hidden and not selection.is_ordered else set()
    if like_data := sorted((entry for entry in hidden if _kind(entry) in kinds), key=lambda entry: entry.name):
        raise InputError(
            f"A name that starts with '_' may or may not mean data, and {selection.lister.shown} has such a name in "
            f"the path of {files_like(len(like_data), shown(like_data[0]))}. Set {spelled('underscored', 'read')} or "
            f"{spelled('underscored', 'skip')}."
        )


def _kind(match: Match) -> str:
    return format_by_name(match.name) or match.name.rpartition("/")[2].rpartition(".")[2]


def _may_describe_media(match: Match) -> bool:
    return match.name.rpartition("/")[2].lower().startswith(("metadata.", "readme", "licen"))
