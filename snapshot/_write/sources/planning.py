"""From patterns to the source that reads their matches."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

from snapshot._arguments import StorageOptions
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.sources import formats
from snapshot._write.sources.chain import ChainSource
from snapshot._write.sources.file_source import FileSource
from snapshot._write.sources.files import Files
from snapshot._write.sources.formats.reader import Reader
from snapshot._write.sources.formats.whole_files import WholeFileReader
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.layouts import media_metadata, numbering, splits
from snapshot._write.sources.layouts.labels import find_labels
from snapshot._write.sources.layouts.recognise import check_left_out, recognise_layout, without_companions
from snapshot._write.sources.layouts.selection import Selection, shown
from snapshot._write.sources.listing import (
    SNAPSHOT_MARKER,
    Entry,
    SnapshotFolder,
    folder_of,
    listing_stamp,
    shared_folder,
)
from snapshot._write.sources.path_columns import PathColumns
from snapshot._write.sources.patterns import list_patterns
from snapshot._write.sources.pipe import PipeSource, is_pipe
from snapshot._write.sources.source import Source
from snapshot.errors import InputError, InvalidArgumentError

_ALIKE = {"json": "jsonl", "tsv": "csv"}
_Input = tuple[Entry, str] | SnapshotFolder  # a file comes with its format


def plan_files(files: Files, destination: str, storage_options: StorageOptions) -> Source:
    """List the files for a save to `destination`, an absolute path or a URL. `storage_options` are the save's."""
    return pipe_source(files) or ListedFiles(files, destination, storage_options).source


def pipe_source(files: Files) -> Source | None:
    pipe = next(filter(is_pipe, files.patterns), None)
    if pipe is None:
        return None
    if len(files.patterns) > 1:
        raise InvalidArgumentError(f"{pipe} is a pipe, so it must be the only input. Join the inputs with cat.")
    files.options.check_need_no_paths()
    return PipeSource(pipe, files.format, files.options, files.settings())


class ListedFiles:
    """Planning may read every file, so it waits until the source is asked for."""

    def __init__(self, files: Files, destination: str, storage_options: StorageOptions) -> None:
        self._files = files
        self._selections, self._any_braces = list_patterns(files, destination, storage_options)
        self._listing = listing_stamp([selection.matches for selection in self._selections])

    @functools.cached_property
    def source(self) -> Source:
        return _plan(self._files, self._selections, self._any_braces)

    def stamp(self) -> str | None:
        # An empty folder is in no listing, and bears on the classes.
        classes = self.source.metadata() if self._files.options.has_labels else None
        return self._listing and digest([self._listing, self._files.settings(), self._any_braces, classes])


def _plan(files: Files, selections: list[Selection], any_braces: bool) -> Source:
    selections, other_splits = _chosen(selections, files)
    inputs = [found for selection in selections for found in _inputs_of(selection, files.format)]
    entries_of: dict[str, list[Entry]] = {}
    for found in inputs:
        if isinstance(found, tuple):
            entries_of.setdefault(found[1], []).append(found[0])
        elif files.options.path_column:
            raise InvalidArgumentError(f"path_column (--path-column) is for files, but {shown(found)} is a snapshot.")
    metadata_files = [entry for selection in selections for entry in selection.metadata_files]
    files.options.check_used_by({*entries_of, *map(formats.format_of, metadata_files)})
    _check_names(inputs, selections, files.options)

    options, settings = files.options, files.settings()
    if any_braces and not options.members:
        options = dataclasses.replace(options, members="webdataset")
    indexes = {entry.file().identity: index for s in selections for entry, index in s.indexes.items()}
    readers: dict[str, Reader] = {}
    for format, entries in entries_of.items():
        if format == "bytes":
            readers[format] = _whole_file_reader(options, entries, other_splits, selections)
            settings |= readers[format].metadata() if options.split else {}  # other splits' files bear on the classes
        else:
            reader_class = formats.reader_class(format)
            readers[format] = reader_class(options, map(Entry.file, entries)).with_indexes(indexes)

    roots = dict.fromkeys(selection.matches[0].root for selection in selections)
    columns = PathColumns(options, shared_folder(root.path for root in roots), roots)
    if options.partitions:
        settings["partitions"] = columns.keys_in_patterns
    return _joined(inputs, readers, settings, columns)


def _chosen(selections: list[Selection], files: Files) -> tuple[list[Selection], list[Entry]]:
    """The selections, narrowed to the data to read and in order, and the files of the splits that are not read."""
    for selection in selections:
        recognise_layout(selection, files.format, files.options.split)
        if not selection.matches:
            raise InputError(f"{selection.lister.shown} holds a dataset without any data files.")
    selections = without_companions(selections)
    others: list[Entry] = []
    if files.options.split:
        for selection, matches in zip(selections, splits.choose_split(selections, files.options.split), strict=True):
            names = {match.name for match in matches}
            others += [entry for entry in selection.entries() if entry.name not in names]
            selection.matches = matches
        selections = [selection for selection in selections if selection.matches]
        if not selections:
            raise InputError(f"The split {files.options.split!r} has no data files.")
    else:
        for selection in selections:
            splits.check_not_joined(selection)
    return numbering.sort_naturally(selections) if files.options.sort == "natural" else selections, others


def _inputs_of(selection: Selection, format: str | None) -> Sequence[_Input]:
    """One pattern's files with their formats, or its snapshots. A mix is most often a stray file, so it is refused."""
    inputs: list[_Input] = []
    examples: dict[str, str] = {}
    for match in selection.matches:
        if isinstance(match, SnapshotFolder):
            kind = "a snapshot"
            inputs.append(match)
        else:
            kind = format or selection.formats.get(match.name) or formats.format_of(match)
            inputs.append((match, kind))
        if _ALIKE.get(kind, kind) not in examples:
            examples[_ALIKE.get(kind, kind)] = f"{match.name} is {kind}"
            if len(examples) > 1:
                raise InputError(
                    f"{selection.lister.shown} holds inputs of different kinds: {' and '.join(examples.values())}. "
                    f"Pick the ones to read with a glob such as '**/*.jsonl', give a pattern for each kind, or store "
                    f"every file as it is with {spelled('format', 'bytes')}."
                )
    check_left_out(selection, formats.format_by_name(selection.matches[0].name) or kind)
    return inputs


def _check_names(inputs: Sequence[_Input], selections: Sequence[Selection], options: InputOptions) -> None:
    if len(selections) > 1 or not selections[0].is_one_file:
        numbering.check_shards(match for selection in selections for match in selection.matches)
    # A whole file's row has its path, and images are seldom numbered with leading zeros.
    others = [found for found in inputs if isinstance(found, SnapshotFolder) or found[1] != "bytes"]
    matches = [found[0] if isinstance(found, tuple) else found for found in others]
    if not options.sort and not any(selection.is_ordered for selection in selections):
        numbering.check_order(matches)


def _whole_file_reader(
    options: InputOptions, entries: list[Entry], other_splits: list[Entry], selections: Sequence[Selection]
) -> Reader:
    # Paths start at the folder that all the patterns share, so that a glob and a shell's expansion of it agree.
    roots = {folder_of(entry.root.path + entry.name): entry.root for entry in (*other_splits, *entries)}
    top = shared_folder({root.path for root in roots.values()})
    labels = metadata = None
    if options.has_labels:
        listers = {selection.matches[0].root: selection.lister for selection in selections}
        folders = {folder_of(entry.root.path + entry.name): listers[entry.root] for entry in entries}
        labels = find_labels(options, top, folders, roots.keys() - folders.keys())
    if sources := [entry for selection in selections for entry in selection.metadata_files]:
        metadata = media_metadata.MediaMetadata(sources, options, entries, other_splits)
    return WholeFileReader(options, top=top, labels=labels, described=metadata)


def _joined(
    inputs: Sequence[_Input], readers: dict[str, Reader], settings: dict[str, Any], columns: PathColumns
) -> Source:
    sources: list[Source] = []
    for _, group in itertools.groupby(inputs, type):
        run = list(group)
        sources += [_snapshot_source(found) for found in run if isinstance(found, SnapshotFolder)]
        if plain := [found for found in run if isinstance(found, tuple)]:
            entries, their_readers = [entry for entry, _ in plain], [readers[format] for _, format in plain]
            sources.append(FileSource(entries, their_readers, settings, columns))
    return sources[0] if len(sources) == 1 else ChainSource(sources)


def _snapshot_source(folder: SnapshotFolder) -> Source:
    if folder.marker != SNAPSHOT_MARKER:
        from snapshot._write.sources.formats.tf_snapshot import plan_snapshot

        entries, reader = plan_snapshot(folder)
        return FileSource(entries, [reader] * len(entries), {})

    from snapshot._read.dataset import load
    from snapshot._write.sources.datasets import DatasetSource

    remote = folder.root.remote
    address = folder.lister.address(folder.root, folder.name)
    return DatasetSource(load(address, storage_options=remote.options if remote else None))
