"""MosaicML's `index.json`, which lists a dataset's shards."""

import posixpath
import re

import msgspec

from snapshot._notices import warn
from snapshot._write.sources.formats.mds_shards import ShardFile, refuse_encoding
from snapshot._write.sources.layouts.selection import FileSelection, files_like, read_index, refuse_missing, shown
from snapshot._write.sources.listing import ListedFile, Match, folder_of
from snapshot.errors import InputError

_SHARD = re.compile(r"(.*\.mds)(\.(?:zstd|gz|bz2|br|snappy))?")


class _Shard(msgspec.Struct):
    format: str
    raw_data: ShardFile
    zip_data: ShardFile | None = None
    column_names: list[str] = []
    column_encodings: list[str] = []


class _ShardIndex(msgspec.Struct):
    shards: list[_Shard]


def read_mds_indexes(selection: FileSelection, format: str | None) -> None:
    """A cache holds a shard both compressed and expanded, and a merged index repeats those below it."""
    shards = [entry for entry in selection.matches if ".mds" in entry.name and isinstance(entry, ListedFile)]
    shards = [entry for entry in shards if _SHARD.fullmatch(entry.name)]
    if not shards and format != "mds":
        return
    indexes = sorted(selection.named("index.json"), key=lambda index: index.name.count("/"))
    by_name = {entry.name: entry for entry in shards}
    listed: dict[str, Match] = {}
    for index in indexes:
        for shard in read_index(index, _ShardIndex, "the index of MDS shards").shards:
            if shard.format != "mds":
                raise InputError(f"{shown(index)} lists shards in the format {shard.format!r}. Only MDS is read.")
            for column, encoding in zip(shard.column_names, shard.column_encodings, strict=False):
                if encoding == "pkl":
                    raise refuse_encoding(shown(index), column, encoding)
            if (name := _name(index, shard.raw_data)) not in listed:
                entry, described = _find(selection, by_name, index, shard)
                listed[name], selection.indexes[entry], selection.formats[entry.name] = entry, described, "mds"
    others: dict[str, ListedFile] = {}
    for entry in shards:
        if (name := _SHARD.sub(r"\1", entry.name)) not in listed:
            others.setdefault(name, entry)
    indexed = tuple(folder_of(index.name) for index in indexes)
    if strays := [entry for name, entry in others.items() if name.startswith(indexed)]:
        warn(
            "unlisted shard",
            f"Left out, as index.json does not list them: {files_like(len(strays), shown(strays[0]))}. To read every "
            "shard, give a glob such as '**/*.mds*'.",
        )
    selection.remove(shards + indexes)
    selection.matches += [*listed.values(), *(entry for name, entry in others.items() if not name.startswith(indexed))]
    selection.is_ordered = bool(indexes)


def _name(index: ListedFile, file: ShardFile) -> str:
    name = posixpath.normpath(file.basename)
    if name.startswith(("/", "../")) or "\0" in name:
        raise InputError(f"{shown(index)} lists {file.basename!r}, which is outside its folder. Give the shards.")
    return folder_of(index.name) + name


def _find(
    selection: FileSelection, known: dict[str, ListedFile], index: ListedFile, shard: _Shard
) -> tuple[ListedFile, ShardFile]:
    forms = {_name(index, file): file for file in (shard.raw_data, shard.zip_data) if file}
    entry = next((known[name] for name in forms if name in known), None)
    entry = entry or next(filter(None, (selection.lister.entry(index.root, name) for name in forms)), None)
    if entry is None:
        raise refuse_missing(index, (shard.zip_data or shard.raw_data).basename)
    if entry.size != (size := forms[entry.name].bytes):
        raise InputError(
            f"{shown(entry)} has {entry.size:,} bytes, where {shown(index)} says {size:,}. It is cut off or was "
            "replaced. Copy it again."
        )
    return entry, forms[entry.name]
