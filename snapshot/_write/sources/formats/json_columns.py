"""JSON Lines straight to Arrow, for blocks where that provably changes no value.

Arrow's reader is given the types of rows seen before, so it never guesses dates or grows columns without end. It would
still take a missing key for a null, an integer for a float, and values laid out in any way for lines. The counts below
rule those out, except where the rows seen before make the writer do the same; there the batch gets the writer's notes
or marks too. In doubt, the caller parses the block.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from snapshot._format import given, kinds
from snapshot._format.capture import capture_each
from snapshot._format.encode import encode_rows
from snapshot._format.facts import EXACT_IN_FLOAT, GIVEN_INT, GIVEN_NONE, Fact, is_nested
from snapshot._format.rowtype import Conflict, RowType
from snapshot._write.sources.formats.json_notes import notes_of
from snapshot._write.sources.formats.lines import matches

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
_Place = tuple[kinds.FieldPath, pa.Field, pa.Array]
# How many values must have been written as an integer or as null, or None where any may have been, and get a note.
_Expected = dict[Fact, int | None]

_SMALLEST_BLOCK, _LARGEST_BLOCK = 16 << 10, 16 << 20
_SAMPLE_BYTES = 8 << 10
_LONGEST_REST = 64  # blocks
_MOST_ROWS_LEARNT = 4096
_FEW_FIELDS, _MOST_CELLS = 32, 8 << 20
_ENDS_A_VALUE = np.isin(np.arange(256), list(b",]} "))
_PLAIN = frozenset({pa.null(), pa.bool_(), pa.int64(), pa.uint64(), pa.float64(), pa.string()})


class ColumnParser:
    """With `as_written`, each row of a batch reads back just as its line parses: no key added, no integer widened."""

    def __init__(self, decode: Callable[[bytes], Any], as_written: bool) -> None:
        self._decode, self._as_written = decode, as_written
        self._seen: RowType | None = None
        self._sampled = self._wants_types = False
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
            self._sampled = True
            lines = data[: data.find(b"\n", _SAMPLE_BYTES)].split(b"\n")
            with contextlib.suppress(ValueError, msgspec.MsgspecError, RecursionError):
                self._widen([self._decode(line) for line in lines if line.strip()])
        batch = None if self._seen is None else _parse(data, self._seen.schema, self._as_written)
        self._misses = 0 if batch is not None else self._misses + 1
        self._rest = min(_LONGEST_REST, 2**self._misses // 4)  # tries grow rare where the rows keep differing
        self._wants_types = batch is None
        return batch

    def learn(self, values: list[Any]) -> None:
        """Take the types from the values of the block that `parse` just declined."""
        if self._wants_types:
            self._widen(values[:: len(values) // _MOST_ROWS_LEARNT + 1])

    def _widen(self, values: list[Any]) -> None:
        try:
            seen = RowType.of(encode_rows(capture_each(values)))
            seen = seen if self._seen is None or self._as_written else self._seen.widen(seen)
        except Conflict:
            self._seen = None
        else:
            fields = [field for _, field in kinds.walk(kinds.root_field(seen.schema))]
            usable = len(seen.schema) and not kinds.kind_of(seen.schema) and all(map(_is_plain, fields))
            is_uneven = any(kinds.is_sparse(field) or kinds.is_exact(field) for field in fields)
            self._seen = seen if usable and not (self._as_written and is_uneven) else None


def _arrays_in(array: pa.Array) -> Iterator[pa.Array]:
    """In the order of `kinds.walk`."""
    yield array
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _arrays_in(child)
    elif pa.types.is_list(array.type):
        yield from _arrays_in(array.flatten())


def _is_plain(field: pa.Field) -> bool:
    """Not JSON kept as text, and not a name that would upset the count of floats."""
    has_parts = pa.types.is_struct(field.type) or pa.types.is_list(field.type)
    return (has_parts or field.type in _PLAIN) and not kinds.kind_of(field) and ".0" not in field.name


def _parse(data: bytes, schema: pa.Schema, as_written: bool) -> pa.RecordBatch | None:
    raw, fields = np.frombuffer(data, np.uint8), list(kinds.walk(kinds.root_field(schema)))
    if len(fields) > _FEW_FIELDS and len(fields) * np.count_nonzero(matches(raw, "{")) > _MOST_CELLS:
        return None  # short rows would be filled up with nulls beyond all measure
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
    if len(batches) != 1 or not table.schema.equals(schema) or not _has_an_object_a_line(raw, table.num_rows):
        return None
    arrays = list(_arrays_in(batches[0].to_struct_array()))
    places = [(path, field, array) for (path, field), array in zip(fields, arrays, strict=True)]
    nones, ints = _nones(data, raw, places), _ints(raw, places, as_written)
    if nones is None or ints is None or (notes := notes_of(data, schema, [*ints, *nones])) is None:
        return None
    for fact, count in (ints | nones).items():
        if count is not None and np.count_nonzero(notes.pop(fact, [])) != count:
            return None
    batch = pa.RecordBatch.from_arrays(batches[0].columns, schema=schema)  # with the marks, which Arrow drops
    return given.attach(batch, notes)


def _nones(data: bytes, raw: Bytes, places: list[_Place]) -> _Expected | None:
    """Of the keys that have nulls. None if a key is absent where the schema says that it is not."""
    expected: _Expected = {}
    for path, field, array in places:
        for key, child in zip(field.type, array.flatten(), strict=True) if pa.types.is_struct(field.type) else ():
            if nulls := child.null_count - array.null_count:
                count = 0 if kinds.has(key, kinds.ABSENT) else nulls
                expected[(*path, key.name), GIVEN_NONE] = None if kinds.is_sparse(field) else count
    if expected and b"null" not in data:
        return None if any(expected.values()) else {}
    if expected and all(expected.values()):
        return {} if _has_every_key(raw, [array for _, _, array in places]) else None
    return expected


def _ints(raw: Bytes, places: list[_Place], as_written: bool) -> _Expected | None:
    """Of the floats that may have been integers. None if that would change one."""
    floats = {path: (field, _whole_floats(array)) for path, field, array in places if pa.types.is_floating(array.type)}
    if any(whole is None for _, whole in floats.values()):
        return None
    floats = {path: (field, whole) for path, (field, whole) in floats.items() if len(whole)}
    count = sum(len(whole) for _, whole in floats.values())
    if floats and _has_point_zeros(raw, [array for _, _, array in places], count):
        return None if any(kinds.has(field, kinds.INTS) for field, _ in floats.values()) else {}
    if floats and (as_written or any(_unlike_integers(whole) for _, whole in floats.values())):
        return None
    return {
        (path, GIVEN_INT): len(whole) * kinds.has(field, kinds.INTS) if is_nested(path) else None
        for path, (field, whole) in floats.items()
    }


def _texts(arrays: list[pa.Array]) -> Iterator[Bytes]:
    for array in arrays:
        if pa.types.is_string(array.type) and len(array) and (values := array.buffers()[2]):
            offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
            yield np.frombuffer(values, np.uint8)[offsets[0] : offsets[-1]]


def _has_an_object_a_line(raw: Bytes, rows: int) -> bool:
    """No value holds "}", a newline and "{" in a row. So each such line has a value or more, and the count decides."""
    ends = np.flatnonzero(matches(raw, "\n"))
    starts = np.concatenate(([0], ends[:-1] + 1))
    ends -= raw[ends - 1] == ord("\r")
    starts, ends = starts[ends > starts], ends[ends > starts]
    return len(starts) == rows and bool((raw[starts] == ord("{")).all() and (raw[ends - 1] == ord("}")).all())


def _has_every_key(raw: Bytes, arrays: list[pa.Array]) -> bool:
    """Each key that is written has one colon outside any string. Escapes can only make this count too low."""
    colons = np.count_nonzero(matches(raw, ":")) - sum(np.count_nonzero(matches(text, ":")) for text in _texts(arrays))
    records = [array for array in arrays if pa.types.is_struct(array.type)]
    expected = sum((len(r) - r.null_count) * sum(1 + field.name.count(":") for field in r.type) for r in records)
    return bool(colons == expected)


def _whole_floats(array: pa.Array) -> Any:
    """The floats that may have been integers, or None if Arrow let in any that are not finite."""
    values = kinds.as_numpy(array.drop_null())
    return values[values == np.trunc(values)] if np.isfinite(values).all() else None


def _unlike_integers(whole: np.ndarray[Any, Any]) -> bool:
    """Whether any differs from the integer that it may have been, as "-0" and very large ones do."""
    return bool((np.abs(whole) >= EXACT_IN_FLOAT).any() or np.signbit(whole[whole == 0]).any())


def _has_point_zeros(raw: Bytes, arrays: list[pa.Array], count: int) -> bool:
    """Whether `count` numbers are written like "1.0"."""
    found = _point_zeros(raw)
    return found >= count and count == found - sum(map(_point_zeros, _texts(arrays)))


def _point_zeros(text: Bytes) -> int:
    """How often ".0" comes before what can end a value."""
    points = np.flatnonzero(matches(text[:-2], "."))
    return int(np.count_nonzero(_ENDS_A_VALUE[text[points[text[points + 1] == ord("0")] + 2]]))
