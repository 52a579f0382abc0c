"""From all that the patterns match to the files to read, in their order."""

from collections.abc import Sequence
from dataclasses import dataclass

from snapshot._write.sources.files import Files
from snapshot._write.sources.formats import format_by_name
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.layouts import numbering, splits
from snapshot._write.sources.layouts.duplicates import check_no_duplicates
from snapshot._write.sources.layouts.lakehouse import check_not_in_a_table
from snapshot._write.sources.layouts.media_metadata import MediaMetadata, own_columns
from snapshot._write.sources.layouts.pairs import pair_files
from snapshot._write.sources.layouts.recognise import recognise_layout, without_companions
from snapshot._write.sources.layouts.selection import FileSelection
from snapshot._write.sources.layouts.underscores import check_none_is_data
from snapshot._write.sources.listing import ListedFile
from snapshot.errors import InputError


@dataclass
class ChosenFiles:
    selections: list[FileSelection]
    of_other_splits: list[ListedFile]
    tables: list[ListedFile]  # of metadata
    metadata: MediaMetadata | None


def choose_files(selections: list[FileSelection], files: Files, table: ListedFile | None) -> ChosenFiles:
    """`table` is the one that the option `metadata` names."""
    options = files.options
    if files.format != "bytes":
        check_not_in_a_table(selections)
    if options.sort != "text":  # first, as an index or a card may then set an order of its own
        selections = numbering.sort_naturally(selections)
    for selection in selections:
        recognise_layout(selection, files.format, options.split)
        if not selection.matches:
            raise InputError(f"{selection.lister.shown} holds a dataset without any data files.")
    if table:
        selections = _beside_table(selections, table, takes_any=bool(files.format or options.pair))
    selections = without_companions(selections)
    tables = [table] if table else [entry for selection in selections for entry in selection.metadata_files]
    others = _narrow_to_split(selections, options.split) if options.split and options.split != splits.ALL else []
    selections = _with_files(selections, f"The split {options.split!r} has no data files.")
    for selection in selections if not options.underscored and not table else ():
        check_none_is_data(selection)
    if options.pair:
        pair_files(selections, options.allow_missing)
    metadata = _metadata(selections, tables, others, options) if tables else None
    selections = _with_files(selections, f"{options.metadata} names none of the input's files.")
    for selection in selections if not options.split and not table else ():
        splits.check_not_joined(selection)
    if not options.allow_missing and not table and (len(selections) > 1 or not selections[0].is_one_file):
        numbering.check_shards(selections)
    if files.format != "bytes" and not options.pair:
        check_no_duplicates(selections)
    return ChosenFiles(selections, others, tables, metadata)


def _with_files(selections: Sequence[FileSelection], otherwise: str) -> list[FileSelection]:
    if not (kept := [selection for selection in selections if selection.matches]):
        raise InputError(otherwise)
    return kept


def _beside_table(selections: list[FileSelection], table: ListedFile, takes_any: bool) -> list[FileSelection]:
    """The files that a table may name. The tables of other splits often lie among them."""
    folder, _, name = table.file().path.rpartition("/")

    def is_a_table(entry: ListedFile) -> bool:
        its_folder, _, its_name = (entry.root.path + entry.name).rpartition("/")
        return its_name == name or (its_folder == folder and format_by_name(its_name) == format_by_name(name))

    for selection in selections:
        entries = (entry for entry in selection.entries() if takes_any or format_by_name(entry.name) == "bytes")
        selection.matches = [entry for entry in entries if not is_a_table(entry)]
        selection.splits = None
    return _with_files(
        selections,
        f"{selections[0].lister.shown} has no images or sounds for {table.file().shown} to describe. For files of "
        'another kind, set format="bytes" (--input-format bytes).',
    )


def _narrow_to_split(selections: list[FileSelection], split: str) -> list[ListedFile]:
    """Gives the files of the other splits."""
    others: list[ListedFile] = []
    for selection, matches in zip(selections, splits.choose_split(selections, split), strict=True):
        names = {match.name for match in matches}
        others += [entry for entry in selection.entries() if entry.name not in names]
        selection.matches = matches
    return others


def _metadata(
    selections: list[FileSelection], tables: list[ListedFile], others: list[ListedFile], options: InputOptions
) -> MediaMetadata:
    """A table that was asked for picks the files. One that was found among them has to describe them all."""
    entries = [entry for s in selections if options.metadata or s.metadata_files for entry in s.entries()]
    suffixes = {suffix for s in selections if options.pair for pair in s.indexes.values() for suffix in pair}
    metadata = MediaMetadata(tables, options, entries, others, own_columns(options, suffixes))
    if options.metadata:
        for selection in selections:
            selection.matches = [entry for entry in selection.entries() if metadata.describes(entry)]
    elif not options.allow_missing:
        metadata.check_describes(entries)
    return metadata
