"""A dataset as HTML, for notebooks. Whatever comes from the data is escaped, and cut to a size that a page can hold."""

import base64
import html
import io
import itertools
import warnings
from typing import Any

import humanize
import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.capture import is_instance
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_column
from snapshot._format.rowtype import describe
from snapshot._read.loading.steps import read_rows
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.stored import ALL_ROWS
from snapshot.errors import SnapshotError

_ROWS, _COLUMNS = 5, 30
_CHARACTERS, _ITEMS, _DEPTH, _BYTES = 200, 6, 3, 8  # of one value
_THUMBNAIL, _MOST_PIXELS = (96, 96), 50_000_000
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")  # not EPS, which Pillow hands to another program
_TABLE = 'class="tex2jax_ignore" style="width:max-content;max-width:none;font-size:inherit"'
_CELL = 'style="text-align:left;vertical-align:top;max-width:24em;overflow-wrap:break-word;padding:.3em .6em"'


def rows_html(rows: Rows, title: str) -> str:
    """It shows what is published now, and never waits for more."""
    try:
        count, is_complete = rows.poll()
        first = read_rows(rows, np.arange(min(count, _ROWS))) if count else None
        schema = rows.row_type().schema
        table = _table(pa.table(conform_batch(first, schema)) if first else schema.empty_table(), count)
    except SnapshotError as error:
        return f"<div><code>{escaped(title, 1000)}</code><pre>{escaped(str(error), 1000)}</pre></div>"
    head = rows.versions()[0].head
    facts = [f"version {head.version}", _counted(count, "row"), _counted(len(schema), "column")]
    if rows.describe(0) == ALL_ROWS:
        facts[1] += {"finished": "", "failed": " before its save failed"}.get(head.state, " so far")
        facts.append(f"{humanize.naturalsize(head.size)} stored")
    elif not is_complete:
        facts[1] += " so far"
    return f"<div><b>Dataset</b> <code>{escaped(rows.name(), 1000)}</code><br>{', '.join(facts)}{table}</div>"


def escaped(text: str, longest: int = _CHARACTERS) -> str:
    text = text if len(text) <= longest else text[:longest] + "…"
    # Notebooks typeset what lies between two dollar signs, unless a tag parts them.
    return html.escape(text.encode(errors="backslashreplace").decode()).replace("$", "<span>$</span>")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _faint(markup: str) -> str:
    return f'<span style="opacity:.6;font-weight:normal">{markup}</span>'


def _table(first: pa.Table, rows: int) -> str:
    fields = list(itertools.islice(first.schema, _COLUMNS))
    header = ["", *(f"{escaped(field.name)}<br>{_faint(escaped(describe(field)))}" for field in fields)]
    columns = [_cells(first.column(index), field) for index, field in enumerate(fields)]
    lines = ["".join(f"<th {_CELL}>{cell}</th>" for cell in header)]
    for number, cells in enumerate(zip(*columns, strict=True)):
        lines.append("".join(f"<td {_CELL}>{cell}</td>" for cell in (_faint(str(number)), *cells)))
    hidden = {"more row": rows - first.num_rows, "more column": first.num_columns - len(fields)}
    rest = " and ".join(_counted(count, noun) for noun, count in hidden.items() if count)
    body = "".join(f"<tr>{line}</tr>" for line in lines[1:])
    table = f"<table {_TABLE}><thead><tr>{lines[0]}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div style="overflow-x:auto">{table}</div>{rest and _faint(rest)}'


def _cells(column: pa.ChunkedArray, field: pa.Field) -> list[str]:
    if kinds.kind_of(field) == kinds.IMAGE:  # as bytes, they can be shown without Pillow too
        field = field.remove_metadata()
    return [_shown(value, 0) for chunk in column.chunks for value in decode_column(chunk, field)]


def _shown(value: Any, depth: int) -> str:
    if value is None:
        return _faint("None")
    if isinstance(value, str):
        return escaped(repr(value[:_CHARACTERS]), _CHARACTERS // 4) if depth else escaped(value)
    if isinstance(value, bytes):
        start = escaped(repr(value[:_BYTES])) + "…" * (len(value) > _BYTES)
        return _thumbnail(value) or f"{start} {_faint(humanize.naturalsize(len(value)))}"
    if is_instance(value, "PIL.Image", "Image"):
        return _thumbnail(value) or _faint(escaped(f"{value.mode} image of size {value.size}"))
    if isinstance(value, np.ndarray):
        start = ", ".join(map(str, value.flat[:_ITEMS])) + ", …" * (value.size > _ITEMS)
        return f"[{escaped(start)}] {_faint(str(value.shape))}"
    if isinstance(value, dict | list | tuple):
        return _container(value, depth)
    return escaped(str(value))


def _container(value: dict[str, Any] | list[Any] | tuple[Any, ...], depth: int) -> str:
    room = _ITEMS // (depth + 1) if depth < _DEPTH else 0
    if isinstance(value, dict):
        pairs = itertools.islice(value.items(), room)
        items = [f"{_shown(key, depth + 1)}: {_shown(item, depth + 1)}" for key, item in pairs]
    else:
        items = [_shown(item, depth + 1) for item in value[:room]]
    if len(value) > room:
        items.append(_faint(f"… {len(value) - room:,} more"))
    opening, closing = "{}" if isinstance(value, dict) else "[]" if isinstance(value, list) else "()"
    return opening + ", ".join(items) + closing


def _thumbnail(source: Any) -> str | None:
    """None unless it is an image, or the bytes of one, and Pillow is there. The page gets only pixels drawn here."""
    try:
        from PIL import Image, ImageOps

        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(source), formats=_IMAGE_FORMATS) if isinstance(source, bytes) else source
            width, height = image.size
            if width * height > _MOST_PIXELS:
                return None
            if image.mode.startswith(("I", "F")):  # deeper than a screen, so spread its range over the greys
                pixels = np.nan_to_num(np.asarray(image, float))
                image = Image.fromarray(((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)).astype(np.uint8))
            image.thumbnail(_THUMBNAIL)
            file = io.BytesIO()
            ImageOps.exif_transpose(image).convert("RGBA").save(file, "PNG")
    except Exception:  # bytes can be anything, and Pillow has many ways to say so
        return None
    data, label = base64.b64encode(file.getvalue()).decode(), f"{width} x {height} image"
    return f'<img src="data:image/png;base64,{data}" alt="{label}" title="{label}" style="display:inline">'
