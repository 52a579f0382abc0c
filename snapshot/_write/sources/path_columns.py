"""Columns that come from a file's path: folders like `lang=en`, and the path itself."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.decode import decode_rows
from snapshot._write.sources.input_file import InputFile, Root, printable
from snapshot._write.sources.input_options import InputOptions
from snapshot._write.sources.source import Items, Piece
from snapshot.errors import InputError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
Values = dict[str, str | None]


def partition_of(path: str) -> Values:
    """Spark and Arrow move a partition's columns out of its files, into folder names like "year=2024"."""
    pairs = (folder.split("=", 1) for folder in printable(path).split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


class PathColumns:
    def __init__(self, options: InputOptions, top: str, roots: Iterable[Root]) -> None:
        """`top` is the folder that all the patterns share."""
        self._partitions, self._path_column, self._top = options.partitions, options.path_column, top
        starts: Sequence[Values] = [partition_of(root.shown) for root in roots]
        self.keys_in_patterns = sorted({key for start in starts for key in start})
        # A folder that all the patterns are in, such as `lr=0.1`, tells no rows apart.
        self._telling = {key for key in self.keys_in_patterns if len({start.get(key) for start in starts}) > 1}

    def folders(self, roots: Iterable[Root], has_paths: bool) -> list[Any]:
        """What the rows take from where their patterns start. `has_paths` if they have their paths anyway."""
        below = {root.path.removeprefix(self._top) for root in roots if has_paths or self._path_column}
        values = {repr(partition_of(root.shown)) for root in roots if self._partitions}
        values |= {repr(self._telling_values(root)) for root in roots if self._partitions is None and not has_paths}
        return sorted(map(printable, (below | values) - {"", "{}"}))

    def may_apply(self, names: bytes) -> bool:
        """`names` are those of all the files, joined."""
        return bool(self._path_column or self.keys_in_patterns or b"=" in names)

    def added_to(self, pieces: Iterator[Piece], file: InputFile, has_paths: bool) -> Iterator[Piece]:
        added: Values = {}
        if self._partitions:
            added = partition_of(file.root.shown + file.name)
        elif self._partitions is None and not has_paths and "=" in file.shown:
            added = self._telling_values(file.root) | partition_of(file.name)
        if self._path_column:
            added[self._path_column] = printable(file.path.removeprefix(self._top))
        return (self._piece(piece, file, added) for piece in pieces) if added else pieces

    def _telling_values(self, root: Root) -> Values:
        return {key: value for key, value in partition_of(root.shown).items() if key in self._telling}

    def _piece(self, piece: Piece, file: InputFile, added: Values) -> Piece:
        if isinstance(piece, pa.RecordBatch):
            if kinds.kind_of(piece.schema) is None:
                self._check(piece.schema.names, file)
                for name, value in added.items():
                    if name not in piece.schema.names:
                        piece = piece.append_column(name, pa.repeat(pa.scalar(value, pa.string()), piece.num_rows))
                return piece
            if not self._partitions and not self._path_column and not kinds.is_record(kinds.root_field(piece.schema)):
                return piece
            piece = Items(decode_rows(piece))
        if isinstance(piece, Items):
            return Items([self._row(row, file, added) for row in piece.values])
        return piece

    def _row(self, row: Any, file: InputFile, added: Values) -> Any:
        if isinstance(row, dict):
            self._check(row, file)
            return row | {name: value for name, value in added.items() if name not in row}
        if self._partitions or self._path_column:
            option = "path_column (--path-column)" if self._path_column else "partitions (--input-option partitions)"
            raise InputError(f"{option} adds columns, but {file.shown} has a row that is not a dict. Leave it out.")
        return row

    def _check(self, columns: Any, file: InputFile) -> None:
        if self._path_column and self._path_column in columns:
            raise InputError(
                f"The rows of {file.shown} have a column {self._path_column!r} already. Give path_column "
                "(--path-column) another name."
            )
