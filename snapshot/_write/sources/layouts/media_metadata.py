"""Columns for images and sounds, from a `metadata.jsonl`, `.csv` or `.parquet` whose `file_name` names each."""

import pickle
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import xxhash

from snapshot._format.decode import decode_rows
from snapshot._notices import warn
from snapshot._write.sources import formats
from snapshot._write.sources.input_file import InputFile
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.layouts.selection import Selection, files_like
from snapshot._write.sources.listing import Entry, folder_of
from snapshot._write.sources.source import BadItem, Items
from snapshot.errors import InputError

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_KEY = "file_name"
_KEY_AS_TYPED = re.compile(r"file[ _-]?name", re.IGNORECASE)


def has_media(selection: Selection) -> bool:
    """Without images or sounds beside it, a `metadata.csv` is data like any other."""
    return any(formats.format_by_name(match.name) == "bytes" for match in selection.matches)


class MediaMetadata:
    """Each file's rows are kept pickled, which is compact, and gives every `map` a copy of its own."""

    def __init__(
        self, sources: Sequence[Entry], options: InputOptions, wanted: Sequence[Entry], unwanted: Sequence[Entry]
    ) -> None:
        """`wanted` are the files to read, and `unwanted` those of other splits."""
        own_columns = {"path", "bytes"} | ({"label"} if options.has_labels else set())
        described: dict[str, list[dict[str, Any]]] = {}
        origins: dict[str, str] = {}
        self._columns: dict[str, None] = {}
        for file, name, row in _rows(sources, options):
            key = _key(file, posixpath.normpath(posixpath.join(folder_of(file.path), name)))
            described.setdefault(key, []).append(row := _renamed(row, own_columns, file))
            origins.setdefault(key, f"{name!r} in {file.shown}")
            self._columns |= dict.fromkeys(row)

        self._rows: dict[str, bytes] = {}
        undescribed = []
        for file in map(Entry.file, wanted):
            if rows := described.get(key := _key(file, posixpath.normpath(file.path))):
                self._rows[file.identity] = pickle.dumps(rows)
                origins.pop(key, None)
            else:
                undescribed.append(file.shown)
        for file in map(Entry.file, unwanted):
            origins.pop(_key(file, posixpath.normpath(file.path)), None)
        if undescribed:
            warn(
                "file without metadata",
                f"The metadata's columns are None for {files_like(len(undescribed), undescribed[0])}, as no {_KEY} "
                f"names them. A {_KEY} is a path from the folder of its metadata file.",
            )
        if origins:
            warn(
                "metadata without file",
                f"The metadata's rows are left out for {files_like(len(origins), next(iter(origins.values())))}, as "
                f"the input has no such file. Copy what is missing, or mend the {_KEY}.",
            )

    def rows(self, file: InputFile) -> list[dict[str, Any]]:
        """An image may have several captions, and so several rows."""
        stored = self._rows.get(file.identity)
        return pickle.loads(stored) if stored else [dict(self._columns)]

    def stamp(self, file: InputFile) -> str:
        return xxhash.xxh3_64_hexdigest(ascii(self.rows(file)).encode())


def _key(file: InputFile, path: str) -> str:
    """macOS spells accents in file names differently from how people type them."""
    return unicodedata.normalize("NFC", file.identity.removesuffix(file.path) + path)


def _rows(sources: Sequence[Entry], options: InputOptions) -> Iterator[tuple[InputFile, str, dict[str, Any]]]:
    """Each row, with its metadata file and the name that it gives."""
    by_format: dict[str, list[InputFile]] = {}
    for entry in sources:
        by_format.setdefault(formats.format_of(entry), []).append(entry.file())
    for format, files in by_format.items():
        reader = formats.reader_class(format)(options, files).for_map()
        for file in files:
            for number, row in enumerate(_values(reader.read(file, 0, file.units)), 1):
                if not isinstance(row, dict) or row.get(key := _key_column(row)) in (None, ""):
                    has = f" It has {', '.join(map(repr, row)):.200}." if isinstance(row, dict) else ""
                    raise InputError(
                        f"Row {number} of {file.shown} has no {_KEY} to say which file it describes.{has} Add that "
                        "column, or pick the files to read with a glob such as '**/*.jpg'."
                    )
                yield file, str(row.pop(key)).replace("\\", "/"), row


def _key_column(row: dict[str, Any]) -> str:
    return _KEY if _KEY in row else next(filter(_KEY_AS_TYPED.fullmatch, row), _KEY)


def _values(pieces: Iterator[Any]) -> Iterator[Any]:
    for piece in pieces:
        if isinstance(piece, BadItem):
            raise piece.error
        if isinstance(piece, Items | pa.RecordBatch):
            yield from piece.values if isinstance(piece, Items) else decode_rows(piece)


def _renamed(row: dict[str, Any], taken: Collection[str], file: InputFile) -> dict[str, Any]:
    for name in [name for name in taken if name in row]:
        if f"metadata_{name}" in row:
            raise InputError(f"{file.shown} has a column {name!r}, as each file's row does already. Rename it.")
        warn(
            "metadata column",
            f"The column {name!r} of {file.shown} is saved as 'metadata_{name}', as each row has its own {name}.",
        )
        row = {f"metadata_{key}" if key == name else key: value for key, value in row.items()}
    return row
