"""Rows as the samples of a WebDataset shard: a file for each column, whose suffix tells how to decode it."""

import io
import json
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format import exported, kinds
from snapshot._format.decode import decode_column
from snapshot._format.exported_tar import Encoding, TarColumn, TarLayout
from snapshot._format.json_values import as_builtins
from snapshot._format.kinds import FieldPath
from snapshot._format.tensors import TensorType
from snapshot._integrations.export.survey import Survey
from snapshot._integrations.look.media import is_bytes, is_file
from snapshot._read.fetch.projection import column_of, fields_of
from snapshot.errors import SchemaError

KEY = "__key__"
_IMAGES = ("jpg", "jpeg", "png", "tif", "tiff", "webp")  # a column of one of these names may hold any of them
# No dot in the last part, where the suffix begins; nothing that leads out of the archive, or that readers pass over.
_GOOD_KEY = re.compile(r"(?!__[^/]*__/)(?:(?!\.\./)[^/\0]+/)*[^./\0]+")


class _Part(NamedTuple):
    """What one file of each sample is made from."""

    path: FieldPath
    encode: Callable[[Any], bytes]
    column: TarColumn


class WebDatasetFormat:
    def __init__(self, survey: Survey) -> None:
        self._survey, fields = survey, fields_of(survey.row_type.schema)
        key_place = list(fields).index(KEY) if KEY in fields else None
        self._has_keys = fields.pop(KEY, None) is not None
        self._digits = max(len(str(survey.rows - 1)), 6)
        self._parts: dict[str, _Part] = {}
        for name, field in fields.items():
            for inner in field.type if is_file(field) else [field]:
                self._add(inner, (name,) if inner is field else (name, inner.name))
        root, columns = kinds.root_field(survey.row_type.schema), {s: part.column for s, part in self._parts.items()}
        rows: Any = "value" if not kinds.is_record(root) else "tuple" if kinds.kind_of(root) == kinds.TUPLE else "dict"
        # `tarfile` refuses an archive that has this header and no member.
        self._header = TarLayout(rows, columns, key_place, survey.classes).as_header() if survey.rows else {}

    def _add(self, field: pa.Field, path: FieldPath) -> None:
        name = (path[0] if path[1:] == ("bytes",) else ".".join(path)).lower()  # as readers would
        extension, encode = self._encoding(field, path)
        suffix = name if not extension or f".{name}".endswith(f".{extension}") else f"{name}.{extension}"
        if suffix in self._parts or not name or "/" in name or "\0" in name:
            raise SchemaError(
                f"The column {path[0]!r} cannot name the files of a WebDataset: a name needs to have no slash, and to "
                "differ from the others in lower case. Use rename_columns."
            )
        self._parts[suffix] = _Part(path, encode, _column(field, path, extension))

    def _encoding(self, field: pa.Field, path: FieldPath) -> tuple[str, Callable[[Any], bytes]]:
        if is_bytes(field):
            media = self._survey.media.get(path)
            return "" if media is None or path[0].lower().rpartition(".")[2] in _IMAGES else media.suffix, bytes
        if TensorType.of(field):
            return "npy", _npy
        row_type = self._survey.row_type
        if not row_type.has_nulls(path if kinds.is_record(kinds.root_field(row_type.schema)) else ()):
            if kinds.is_text(field.type) and not kinds.needs_decoding(field):
                return "txt", str.encode
            if pa.types.is_integer(field.type):
                return "cls", lambda number: b"%d" % number
        return "json", _json

    def write(self, file: Any, batches: Iterable[pa.RecordBatch], first_row: int) -> None:
        with tarfile.open(fileobj=file, mode="w|", bufsize=1 << 20, pax_headers=self._header) as archive:
            last = None
            for number, (key, files) in enumerate((each for b in batches for each in self._samples(b)), first_row):
                key = str(key) if self._has_keys else f"{number:0{self._digits}}"
                if not files or key == last or not _GOOD_KEY.fullmatch(key):
                    raise _unfit(number, key, bool(files))
                for suffix, data in files.items():
                    member = tarfile.TarInfo(f"{key}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
                archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                last = key

    def _samples(self, batch: pa.RecordBatch) -> Iterator[tuple[Any, dict[str, bytes]]]:
        parts = self._parts.items()
        columns = [_values(batch, part.path) for _, part in parts]
        for key, *values in zip(_values(batch, (KEY,)) if self._has_keys else range(len(batch)), *columns, strict=True):
            pairs = zip(parts, values, strict=True)
            yield key, {name: part.encode(v) for (name, part), v in pairs if v is not None or part.encode is _json}


def _column(field: pa.Field, path: FieldPath, extension: str) -> TarColumn:
    tensor, key = TensorType.of(field), path[1] if path[1:] else None
    encoding: Encoding = "text" if extension == "txt" else "json"
    if is_bytes(field):
        encoding = "image" if kinds.kind_of(field) == kinds.IMAGE else "bytes"
    elif tensor:
        encoding = "scalar" if tensor.scalar else "array"
    return TarColumn(path[0], encoding, key, tensor.dtype.name if tensor else None, kinds.has(field, kinds.ABSENT))


def _values(batch: pa.RecordBatch, path: FieldPath) -> list[Any]:
    column, field = column_of(batch, path[0])
    if path[1:]:
        column, field = column.flatten()[field.type.get_field_index(path[1])], field.type.field(path[1])
    return decode_column(column, field.remove_metadata() if is_bytes(field) else field)


def _json(value: Any) -> bytes:
    return json.dumps(as_builtins(value), separators=(",", ":")).encode()


def _npy(array: Any) -> bytes:
    array, file = np.asarray(array), io.BytesIO()
    is_numpys = array.dtype.isbuiltin == 1 or array.dtype.kind in "mM"
    np.save(file, array if is_numpys else array.astype(exported.plain_dtype(array.dtype)), allow_pickle=False)
    return file.getvalue()


def _unfit(number: int, key: str, has_files: bool) -> SchemaError:
    if not has_files:
        return SchemaError(f"Row {number:,} has no value, and a WebDataset would lose it. Filter such rows out.")
    return SchemaError(
        f"Row {number:,} has the {KEY} {key!r}. A key must differ from the one before, be a relative path, and have no "
        f"dot in its last part. Rename the column {KEY}, and the rows' numbers are the keys."
    )
