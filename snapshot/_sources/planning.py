"""From patterns to the source that reads their matches."""

import itertools
from collections.abc import Sequence

from snapshot._arguments import StorageOptions
from snapshot._sources import formats
from snapshot._sources.chain import ChainSource
from snapshot._sources.file_source import FileSource
from snapshot._sources.files import Files
from snapshot._sources.input_options import spelled
from snapshot._sources.listing import SNAPSHOT_MARKER, Entry, Lister, LocalLister, SnapshotFolder
from snapshot._sources.pipe import PipeSource, is_pipe
from snapshot._sources.remote_file import Remote
from snapshot._sources.remote_listing import RemoteLister
from snapshot._sources.source import Source
from snapshot._storage.urls import scheme_of
from snapshot.errors import InputError, InvalidArgumentError

_ALIKE = {"json": "jsonl", "tsv": "csv"}


def plan_files(files: Files, destination: str, storage_options: StorageOptions) -> Source:
    if pipe := next(filter(is_pipe, files.patterns), None):
        if len(files.patterns) > 1:
            raise InvalidArgumentError(f"{pipe} is a pipe, so it must be the only input. Join the inputs with cat.")
        return PipeSource(pipe, files.format, files.options, files.settings())

    inputs: list[tuple[Entry, str] | SnapshotFolder] = []
    for pattern in files.patterns:
        inputs += _inputs_of(_lister(pattern, files, destination, storage_options), files.format)
    entries_of: dict[str, list[Entry]] = {}
    for found in inputs:
        if isinstance(found, tuple):
            entries_of.setdefault(found[1], []).append(found[0])
    files.options.check_used_by(entries_of)
    readers = {
        format: formats.reader_class(format)(files.options, map(Entry.file, entries))
        for format, entries in entries_of.items()
    }

    sources: list[Source] = []
    for _, group in itertools.groupby(inputs, type):
        run = list(group)
        sources += [_snapshot_source(found) for found in run if isinstance(found, SnapshotFolder)]
        if plain := [found for found in run if isinstance(found, tuple)]:
            entries, their_readers = [entry for entry, _ in plain], [readers[format] for _, format in plain]
            sources.append(FileSource(entries, their_readers, files.settings()))
    return sources[0] if len(sources) == 1 else ChainSource(sources)


def _lister(pattern: str, files: Files, destination: str, storage_options: StorageOptions) -> Lister:
    scheme = scheme_of(pattern)
    if scheme in (None, "file"):
        return LocalLister(pattern.removeprefix("file://"), None if scheme_of(destination) else destination)
    inherited = storage_options if scheme == scheme_of(destination) else None
    options = inherited if files.storage_options is None else files.storage_options
    return RemoteLister(Remote(pattern, options), destination)


def _inputs_of(lister: Lister, format: str | None) -> Sequence[tuple[Entry, str] | SnapshotFolder]:
    """One pattern's files with their formats, or its snapshots. A mix is most often a stray file, so it is refused."""
    inputs: list[tuple[Entry, str] | SnapshotFolder] = []
    examples: dict[str, str] = {}
    if not (matches := lister.matches()):
        raise lister.refuse_no_match()
    for match in matches:
        if isinstance(match, SnapshotFolder):
            kind = "a snapshot"
            inputs.append(match)
        else:
            kind = format or formats.format_of(match)
            inputs.append((match, kind))
        if _ALIKE.get(kind, kind) not in examples:
            examples[_ALIKE.get(kind, kind)] = f"{match.name} is {kind}"
            if len(examples) > 1:
                raise InputError(
                    f"{lister.shown} holds inputs of different kinds: {' and '.join(examples.values())}. Pick the "
                    f"ones to read with a glob such as '**/*.jsonl', give a pattern for each kind, or store every "
                    f"file as it is with {spelled('format', 'bytes')}."
                )
    return inputs


def _snapshot_source(folder: SnapshotFolder) -> Source:
    if folder.marker != SNAPSHOT_MARKER:
        from snapshot._sources.formats.tf_snapshot import plan_snapshot

        entries, reader = plan_snapshot(folder)
        return FileSource(entries, [reader] * len(entries), {})

    from snapshot._read.dataset import load
    from snapshot._sources.datasets import DatasetSource

    remote = folder.root.remote
    address = folder.lister.address(folder.root, folder.name)
    return DatasetSource(load(address, storage_options=remote.options if remote else None))
