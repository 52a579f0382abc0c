"""The values in the files of a sample: by their suffixes with `decode`, or as an export has noted them."""

import contextlib
import io
import json
import tokenize
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import webencodings

from snapshot._format.exported_tar import TarColumn, TarLayout
from snapshot._format.images import EncodedImage, load_image
from snapshot._format.tensors import dtype_named
from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

KEY = "__key__"


def _text(data: bytes) -> str:
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text


def _array(data: bytes) -> Any:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "txt": _text,
    "json": lambda data: json.loads(_text(data)),
    "cls": lambda data: int(_text(data)),
    "npy": _array,
}


@contextlib.contextmanager
def _decoding(shown: str, way_out: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, SyntaxError, OSError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise InputError(
            f"Cannot decode {shown}: {error!s:.200}. Mend it, skip its row with max_errors (--max-errors), or "
            f"{way_out} to keep the bytes."
        ) from None


def decoded(suffix: str, data: bytes, shown: str) -> Any:
    if (decode := _DECODERS.get(suffix.rpartition(".")[2].lower())) is None:
        return data
    with _decoding(shown, f"leave out {spelled('decode', True)}"):
        return decode(data)


def exported_row(layout: TarLayout, sample: dict[str, Any], shown: str, opens_images: bool) -> Any:
    """Files that were added after the export stay bytes, under their suffixes."""
    files, row = dict(sample), dict[str, Any]()
    key = files.pop(KEY)
    for suffix, column in layout.columns.items():
        value = files.pop(suffix, None)
        if value is not None:
            with _decoding(f"{key}.{suffix} in {shown}", f"set {spelled('members', 'all')}"):
                value = _exported_value(column, value, opens_images)
        if column.key is not None:
            row.setdefault(column.name, {})[column.key] = value
        elif value is not None or not column.is_optional:
            row[column.name] = value
    for name in {column.name for column in layout.columns.values() if column.key is not None}:
        row[name] = row[name] if any(value is not None for value in row[name].values()) else None
    if layout.key_place is not None:
        items = list(row.items())
        row = dict([*items[: layout.key_place], (KEY, key), *items[layout.key_place :]])
    if layout.rows == "dict" or files:
        return row | files
    return tuple(row.values()) if layout.rows == "tuple" else next(iter(row.values()), None)


def _exported_value(column: TarColumn, data: bytes, opens_images: bool) -> Any:
    match column.encoding:
        case "image":
            return load_image(data) if opens_images else EncodedImage(data)
        case "array" | "scalar":
            array = _array(data).astype(dtype_named(str(column.dtype)), copy=False)
            return array[()] if column.encoding == "scalar" else array
        case "text":
            return data.decode()
        case "json":
            return json.loads(data)
    return data
