"""Columns for images and sounds, from a table that names each, such as a `metadata.csv` with a `file_name`."""

import collections
import pickle
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import xxhash

from snapshot._format.decode import decode_rows
from snapshot._write.sources import formats
from snapshot._write.sources.formats.members import KEY
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions, spelled
from snapshot._write.sources.layouts.selection import FileSelection, files_like
from snapshot._write.sources.listing import ListedFile, folder_of
from snapshot._write.sources.source import BadItem, Items
from snapshot.errors import InputError

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_FILE_NAME = "file_name"
_FILE_NAME_AS_TYPED = re.compile(r"\s*file[ _-]?name\s*", re.IGNORECASE)
Row = dict[str, Any]


def has_media(selection: FileSelection) -> bool:
    """Without images or sounds beside it, a `metadata.csv` is data like any other."""
    return any(formats.format_by_name(match.name) == "bytes" for match in selection.matches)


class MediaMetadata:
    """Each file's rows are kept pickled, which is compact, and gives every `map` a copy of its own."""

    def __init__(
        self,
        tables: Sequence[ListedFile],
        options: InputOptions,
        wanted: Sequence[ListedFile],
        unwanted: Sequence[ListedFile],
        own_columns: Collection[str],
    ) -> None:
        """`wanted` are the files to read, and `unwanted` those of other splits."""
        files = {_key(file, file.path): file for file in map(ListedFile.file, (*unwanted, *wanted))}
        finder = _Finder(files.keys())
        described: dict[str, list[Row]] = {}
        missing: list[str] = []
        self._columns: dict[str, None] = {}
        for table, rows in _tables(tables, options):
            names = _popped_names(rows, table, options.file_column)
            for name, key, row in zip(names, finder.keys(table, names), rows, strict=True):
                self._columns |= dict.fromkeys(row := _renamed(row, own_columns, table))
                if key in files:
                    described.setdefault(files[key].identity, []).append(row)
                elif options.metadata or not _is_beside(table, unwanted, wanted):
                    missing.append(f"{name!r} in {table.shown}")
        if missing and not options.allow_missing:
            raise InputError(
                f"The input lacks files that its metadata names: {files_like(len(missing), missing[0])}. Copy what is "
                f"missing, mend the name, or leave such rows out with {spelled('allow_missing', True)}."
            )
        identities = (file.identity for file in map(ListedFile.file, wanted))
        self._rows = {identity: pickle.dumps(described[identity]) for identity in identities if identity in described}

    def describes(self, entry: ListedFile) -> bool:
        return entry.file().identity in self._rows

    def check_describes(self, entries: Sequence[ListedFile]) -> None:
        if others := [entry for entry in entries if not self.describes(entry)]:
            raise InputError(
                f"The metadata has no row for {files_like(len(others), others[0].file().shown)}. To read only the "
                f"files that it names, give it as metadata (--metadata-file). To have None in its columns, set "
                f"{spelled('allow_missing', True)}."
            )

    def rows(self, file: InputFile) -> list[Row]:
        """An image may have several captions, and so several rows."""
        stored = self._rows.get(file.identity)
        return pickle.loads(stored) if stored else [dict(self._columns)]

    def stamp(self, file: InputFile) -> str:
        return xxhash.xxh3_64_hexdigest(ascii(self.rows(file)).encode())


def own_columns(options: InputOptions, suffixes: Collection[str]) -> set[str]:
    return ({KEY, *suffixes} if options.pair else {"path", "bytes"}) | ({"label"} if options.has_labels else set())


def _is_beside(table: InputFile, unwanted: Sequence[ListedFile], wanted: Sequence[ListedFile]) -> bool:
    """Whether the table is in the folder of a split that is not read."""

    def find() -> bool:
        folder = folder_of(table.path)
        return bool(unwanted) and not any((entry.root.path + entry.name).startswith(folder) for entry in wanted)

    return table.remember("is beside", find)


class _Finder:
    """A table's names are paths from one folder: its own, or else the one that has the most of them, such as `clips`.

    They may all lack their suffix.
    """

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys
        self._by_name: dict[str, list[str]] = {}

    def keys(self, table: InputFile, names: list[str]) -> list[str | None]:
        keys = [_key(table, posixpath.join(folder_of(table.path), name)) for name in names]
        if not names or any(key in self._keys for key in keys):
            return list(keys)
        found = [dict(self._places(unicodedata.normalize("NFC", posixpath.normpath(name)))) for name in names]
        (best, most), (other, second), *_ = [
            *collections.Counter(folder for each in found for folder in each).most_common(2),
            *[("", 0)] * 2,
        ]
        if most == second > 0:
            folders = " and ".join(repr(folder[:-1].rpartition("/")[2]) for folder in (best, other))
            raise InputError(f"The files that {table.shown} names are in both {folders}. Give one of those folders.")
        return [each.get(best) for each in found]

    def _places(self, name: str) -> Iterator[tuple[str, str]]:
        """Each folder from which `name` leads to a file, with that file."""
        if not self._by_name:
            for key in self._keys:
                base = key.rpartition("/")[2]
                for form in {base, base.rpartition(".")[0]}:
                    self._by_name.setdefault(form, []).append(key)
        for key in self._by_name.get(name.rpartition("/")[2], ()):
            for path in (key, key.rpartition(".")[0]):
                if path.endswith(f"/{name}"):
                    yield path.removesuffix(name), key


def _key(file: InputFile, path: str) -> str:
    """macOS spells accents in names differently from how people type them, and an ASCII locale escapes them."""
    key = file.identity.removesuffix(file.path) + posixpath.normpath(path)
    return unicodedata.normalize("NFC", key.encode(errors="surrogateescape").decode(errors="surrogateescape"))


def _tables(tables: Sequence[ListedFile], options: InputOptions) -> Iterator[tuple[InputFile, list[Row]]]:
    by_format: dict[str, list[InputFile]] = {}
    for entry in tables:
        by_format.setdefault(formats.format_of(entry), []).append(entry.file())
    for format, files in by_format.items():
        reader = formats.reader_class(format)(options, files).for_map()
        for file in files:
            rows = list(_values(reader.read(file, 0, file.units)))
            yield file, [row if isinstance(row, dict) else {} for row in rows]


def _popped_names(rows: list[Row], table: InputFile, column: str | None) -> list[str]:
    column = column or (_file_column(rows[0]) if rows else _FILE_NAME)
    for number, row in enumerate(rows, 1):
        if row.get(column) in (None, ""):
            has = f" It has {', '.join(map(repr, row)):.200}." if row else ""
            raise InputError(
                f"Row {number} of {table.shown} has no {column} to say which file it describes.{has} Name the column "
                "that does as file_column (--file-column), or pick the files to read with a glob such as '**/*.jpg'."
            )
    return [str(row.pop(column)).replace("\\", "/") for row in rows]


def _file_column(row: Row) -> str:
    """`file_name`, or else the only column that holds the name of an image or a sound."""
    media = [name for name, value in row.items() if isinstance(value, str) and formats.medium_of(value)]
    otherwise = media[0] if len(media) == 1 else _FILE_NAME
    return _FILE_NAME if _FILE_NAME in row else next(filter(_FILE_NAME_AS_TYPED.fullmatch, row), otherwise)


def _values(pieces: Iterator[Any]) -> Iterator[Any]:
    for piece in pieces:
        if isinstance(piece, BadItem):
            raise piece.error
        if isinstance(piece, Items | pa.RecordBatch):
            yield from piece.values if isinstance(piece, Items) else decode_rows(piece)


def _renamed(row: Row, taken: Collection[str], file: InputFile) -> Row:
    for name in [name for name in taken if name in row]:
        if f"metadata_{name}" in row:
            raise InputError(f"{file.shown} has a column {name!r}, as each file's row does already. Rename it.")
        row = {f"metadata_{key}" if key == name else key: value for key, value in row.items()}
    return row
