"""JSON Lines straight to Arrow, for blocks where that provably changes no value.

Arrow's reader is given the types of rows seen before, so it never guesses dates or grows columns without end. It would
still take a missing key for a null, an integer for a float, and values laid out in any way for lines. The counts below
rule those out; where they leave a doubt, the caller parses the block itself.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from snapshot._format import kinds
from snapshot._format.capture import capture
from snapshot._format.encode import encode_rows
from snapshot._format.rowtype import Conflict

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

_SMALLEST_BLOCK, _LARGEST_BLOCK = 16 << 10, 16 << 20
_SAMPLE_BYTES = 8 << 10
_LONGEST_REST = 64  # blocks
_PLAIN = frozenset({pa.null(), pa.bool_(), pa.int64(), pa.uint64(), pa.float64(), pa.string()})


class ColumnParser:
    def __init__(self, decode: Callable[[bytes], Any]) -> None:
        self._decode = decode
        self._schema: pa.Schema | None = None
        self._sampled = False
        self._wants_types = False
        self._misses = self._rest = 0

    def parse(self, data: bytes) -> pa.RecordBatch | None:
        """The rows of whole lines, or None if in doubt."""
        self._wants_types = False
        if not _SMALLEST_BLOCK <= len(data) <= _LARGEST_BLOCK:
            return None
        if self._rest:
            self._rest -= 1
            return None
        if not self._sampled:
            self._sampled, self._schema = True, self._sample(data)
        batch = None if self._schema is None else _parse_exactly(data, self._schema)
        # Tries grow rare in a file whose rows keep differing.
        self._misses = 0 if batch is not None else self._misses + 1
        self._rest = min(_LONGEST_REST, 4 ** min(self._misses, 5) // 4 - 1) if self._misses else 0
        self._wants_types = batch is None
        return batch

    def learn(self, values: list[Any]) -> None:
        """Take the types from the values of the block that `parse` just declined."""
        if self._wants_types:
            self._schema = _schema_of(values)

    def _sample(self, data: bytes) -> pa.Schema | None:
        lines = data[: data.find(b"\n", _SAMPLE_BYTES)].split(b"\n")
        try:
            return _schema_of([self._decode(line) for line in lines if line.strip()])
        except (ValueError, msgspec.MsgspecError, RecursionError):
            return None


def _schema_of(values: list[Any]) -> pa.Schema | None:
    try:
        schema = encode_rows([capture(value)[0] for value in values]).schema
    except Conflict:
        return None
    return schema if len(schema) and _is_plain(kinds.root_field(schema)) and not schema.metadata else None


def _is_plain(field: pa.Field) -> bool:
    """Without the marks for JSON text or missing keys, and without names that would upset the counts."""
    if field.metadata or ".0" in field.name:
        return False
    if pa.types.is_struct(field.type):
        return all(map(_is_plain, field.type))
    return _is_plain(field.type.value_field) if pa.types.is_list(field.type) else field.type in _PLAIN


def _parse_exactly(data: bytes, schema: pa.Schema) -> pa.RecordBatch | None:
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=not data.isascii())  # older versions of Arrow let any bytes into text
    except pa.ArrowException:
        return None
    batches = table.to_batches()
    if len(batches) != 1 or not table.schema.equals(schema):
        return None
    raw = np.frombuffer(data, np.uint8)
    arrays = list(_arrays_in(batches[0].to_struct_array()))
    exact = _has_an_object_a_line(raw, table.num_rows) and _has_every_key(raw, arrays) and _has_true_floats(raw, arrays)
    return batches[0] if exact else None


def _arrays_in(array: pa.Array) -> Iterator[pa.Array]:
    yield array
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _arrays_in(child)
    elif pa.types.is_list(array.type):
        yield from _arrays_in(array.flatten())


def _texts(arrays: list[pa.Array]) -> Iterator[Bytes]:
    for array in arrays:
        if pa.types.is_string(array.type) and len(array) and (values := array.buffers()[2]):
            offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
            yield np.frombuffer(values, np.uint8)[offsets[0] : offsets[-1]]


def _has_an_object_a_line(raw: Bytes, rows: int) -> bool:
    """No value can hold "}", a newline and "{" in a row. So each such line has a value at least, and the count decides."""
    ends = np.flatnonzero(raw == ord("\n"))
    starts = np.concatenate(([0], ends[:-1] + 1))
    ends -= raw[ends - 1] == ord("\r")
    starts, ends = starts[ends > starts], ends[ends > starts]
    return len(starts) == rows and bool((raw[starts] == ord("{")).all() and (raw[ends - 1] == ord("}")).all())


def _has_every_key(raw: Bytes, arrays: list[pa.Array]) -> bool:
    """Each key that is written has one colon outside any string. Escapes can only make this count too low."""
    if not any(array.null_count for array in arrays):
        return True
    colons = np.count_nonzero(raw == ord(":")) - sum(np.count_nonzero(text == ord(":")) for text in _texts(arrays))
    return bool(
        colons
        == sum(
            (len(array) - array.null_count) * sum(1 + field.name.count(":") for field in array.type)
            for array in arrays
            if pa.types.is_struct(array.type)
        )
    )


def _has_true_floats(raw: Bytes, arrays: list[pa.Array]) -> bool:
    """Every float without a fraction must have been written like "1.0". Otherwise it may have been an integer."""
    whole = 0
    for array in arrays:
        if pa.types.is_floating(array.type):
            values = np.asarray(array.drop_null())
            if not np.isfinite(values).all():
                return False
            whole += int(np.count_nonzero(values == np.trunc(values)))
    return not whole or whole == _point_zeros(raw) - sum(map(_point_zeros, _texts(arrays)))


def _point_zeros(text: Bytes) -> int:
    """How often ".0" comes before what can end a value."""
    points = np.flatnonzero((text[:-2] == ord(".")) & (text[1:-1] == ord("0")))
    return int(np.count_nonzero(np.isin(text[points + 2], list(b",]} "))))
