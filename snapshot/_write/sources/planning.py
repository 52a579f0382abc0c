"""From patterns to the source that reads their matches."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

import xxhash

from snapshot._arguments import StorageOptions
from snapshot._format.classes import classes_in
from snapshot._write.fingerprint.stamps import digest
from snapshot._write.sources import formats
from snapshot._write.sources.chain import ChainSource
from snapshot._write.sources.file_source import FileSource
from snapshot._write.sources.files import Files
from snapshot._write.sources.formats.paired import PairedReader
from snapshot._write.sources.formats.reader import Reader
from snapshot._write.sources.formats.whole_files import WholeFileReader
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.layouts.card import with_card_options
from snapshot._write.sources.layouts.choosing import ChosenFiles, choose_files
from snapshot._write.sources.layouts.labels import find_labels, unlisted_folders
from snapshot._write.sources.layouts.selection import FileSelection, shown
from snapshot._write.sources.layouts.splits import ALL
from snapshot._write.sources.listing import (
    SNAPSHOT_MARKER,
    ListedFile,
    SnapshotFolder,
    folder_of,
    listing_stamp,
    shared_folder,
)
from snapshot._write.sources.path_columns import PathColumns
from snapshot._write.sources.patterns import find_table, list_patterns
from snapshot._write.sources.pipe import PipeSource, is_pipe
from snapshot._write.sources.source import Source
from snapshot.errors import InputError, InvalidArgumentError

_WITH_CARD_OPTIONS = {"csv": ("csv", "tsv"), "json": ("json",)}
_ALIKE = {"json": "jsonl", "tsv": "csv"}
_Input = tuple[ListedFile, str] | SnapshotFolder  # a file comes with its format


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
        self._selections = list_patterns(files, destination, storage_options)
        self._table = find_table(files, destination, storage_options)
        self._listing = listing_stamp([selection.matches for selection in self._selections])

    @functools.cached_property
    def source(self) -> Source:
        return _plan(self._files, choose_files(self._selections, self._files, self._table))

    def stamp(self) -> str | None:
        # These are in no listing: a card above the patterns, empty folders, and the folders of other splits.
        options = _options(self._files, self._selections).given()
        finds_classes = self._files.options.labels and not self._files.options.classes
        folders = unlisted_folders(self._selections) if finds_classes else None
        return self._listing and digest([self._listing, self._files.format, options, folders])


def _plan(files: Files, chosen: ChosenFiles) -> Source:
    selections = chosen.selections
    inputs = [found for selection in selections for found in _inputs_of(selection, files.format)]
    if files.options.sort == "random":
        inputs = _shuffled(inputs, files.options.seed)
    entries_of: dict[str, list[ListedFile]] = {}
    for found in inputs:
        if isinstance(found, tuple):
            entries_of.setdefault(found[1], []).append(found[0])
        elif files.options.path_column:
            raise InvalidArgumentError(f"path_column (--path-column) is for files, but {shown(found)} is a snapshot.")
    files.options.check_used_by({*entries_of, *map(formats.format_of, chosen.tables)})
    _check_media_options(files.options, chosen, "webdataset" in entries_of)

    options = _options(files, selections)
    settings = dataclasses.replace(files, options=options).settings()
    indexes = {entry.file().identity: index for s in selections for entry, index in s.indexes.items()}
    readers: dict[str, Reader] = {}
    for format, entries in entries_of.items():
        if format == "bytes":
            readers[format] = _whole_file_reader(options, entries, chosen).with_indexes(indexes)
            settings |= readers[format].metadata() if options.split else {}  # other splits' files bear on the classes
        else:
            reader_class = formats.reader_class(format)
            readers[format] = reader_class(options, map(ListedFile.file, entries)).with_indexes(indexes)

    roots = dict.fromkeys(selection.matches[0].root for selection in selections)
    columns = PathColumns(options, shared_folder(root.path for root in roots), roots)
    if options.partitions:
        settings["partitions"] = columns.keys_in_patterns
    return _joined(inputs, readers, _bearing_on_rows(settings), columns)


def _options(files: Files, selections: Sequence[FileSelection]) -> InputOptions:
    """With those of the Hub's card for the first table of each selection."""
    options, firsts = files.options, [dict[str | None, ListedFile]() for _ in selections]
    for selection, first in zip(selections, firsts, strict=True):
        for entry in selection.entries():
            first.setdefault(files.format or formats.format_by_name(entry.name), entry)
    for format, alike in _WITH_CARD_OPTIONS.items():
        found = (next((entry for own, entry in first.items() if own in alike), None) for first in firsts)
        if tables := [(selection.lister, entry) for selection, entry in zip(selections, found, strict=True) if entry]:
            options = with_card_options(options, tables, format)
    return options


def _bearing_on_rows(settings: dict[str, Any]) -> dict[str, Any]:
    """A resume compares the files themselves, so it need not compare the options that only let them in."""
    joins = {"split"} if settings.get("split") == ALL else set()
    return {k: v for k, v in settings.items() if k not in {"allow_missing", "underscored", "metadata", *joins}}


def _check_media_options(options: InputOptions, chosen: ChosenFiles, has_shards: bool) -> None:
    if options.decode and not options.pair and not has_shards:
        raise InvalidArgumentError(f"decode (--decode) is for WebDataset, or goes with {spelled('pair', True)}.")
    if options.file_column and not chosen.tables:
        raise InvalidArgumentError(
            "file_column (--file-column) goes with a table. Name it as metadata (--metadata-file)."
        )


def _shuffled(inputs: list[_Input], seed: int) -> list[_Input]:
    """By a hash of each path below the patterns' folder: the order survives a move, and more files do not stir it."""
    matches = [found[0] if isinstance(found, tuple) else found for found in inputs]
    top = shared_folder({match.root.path for match in matches})
    paths = (os.fsencode(f"{seed} {(match.root.path + match.name).removeprefix(top)}") for match in matches)
    keys = list(map(xxhash.xxh3_64_intdigest, paths))
    return [inputs[index] for index in sorted(range(len(inputs)), key=keys.__getitem__)]


def _inputs_of(selection: FileSelection, format: str | None) -> Sequence[_Input]:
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
                    "Pick the ones to read with a glob such as '**/*.jsonl', or give a pattern for each kind. Files "
                    f"with one stem make one row with {spelled('pair', True)}, a table describes the others as "
                    f"metadata (--metadata-file), and {spelled('format', 'bytes')} stores every file as it is."
                )
    return inputs


def _whole_file_reader(options: InputOptions, entries: list[ListedFile], chosen: ChosenFiles) -> Reader:
    # Paths start at the folder that all the patterns share, so that a glob and a shell's expansion of it agree.
    roots = {folder_of(entry.root.path + entry.name): entry.root for entry in (*chosen.of_other_splits, *entries)}
    starts = {root.path for root in roots.values()}
    top, labels = shared_folder(starts), None
    if options.has_labels:
        listers = {selection.matches[0].root: selection.lister for selection in chosen.selections}
        folders = {folder_of(entry.root.path + entry.name): listers[entry.root] for entry in entries}
        labels = find_labels(options, top, folders, roots.keys() - folders.keys(), [root.path for root in listers])
    reader_class = PairedReader if options.pair else WholeFileReader
    return reader_class(options, top=top, labels=labels, described=chosen.metadata)


def _joined(
    inputs: Sequence[_Input], readers: dict[str, Reader], settings: dict[str, Any], columns: PathColumns
) -> Source:
    sources: list[Source] = []
    labelled = [format for format, reader in readers.items() if classes_in(reader.metadata())]

    def run_of(found: _Input) -> Any:
        """A chain matches the classes of its sources, so readers that each have classes get a source each."""
        return (found[1] if len(labelled) > 1 else "") if isinstance(found, tuple) else None

    for _, group in itertools.groupby(inputs, run_of):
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
