"""Rows as bytes that are equal just where their values are, and hashes of those."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from snapshot._format import kinds
from snapshot._read.plan.randomness import Numbers, hashes, running_total

_WORD, _WORDS = 8, 12  # a longer value is quicker hashed by itself
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(_WORD + 1)], np.uint64)
_FACTORS = hashes(np.arange(_WORDS + 2), 0) | np.uint64(1)
_HASHED_AT_ONCE = 1 << 14  # so that they stay in the processor's cache
_NO_TEXT = b"\xff"  # is not UTF-8
_BYTES = pa.large_binary()


def row_bytes(batch: pa.RecordBatch) -> pa.Array:
    """They compare among batches of one schema. None equals None, NaN equals NaN, and -0.0 equals 0.0."""
    field = batch.schema.field(0)
    if batch.num_columns == 1 and kinds.is_text(field.type) and not kinds.kind_of(field):
        return _filled(batch.column(0).cast(_BYTES), _NO_TEXT)
    return _joined(list(map(_encoded, batch.columns, batch.schema)))


def _encoded(array: pa.Array, field: pa.Field) -> pa.Array:
    """No value's bytes begin with another's, so they can be put end to end."""
    from snapshot._read.rows.views.keys import plain_keys  # it imports Arrow's functions, which is slow

    array = plain_keys(array)
    type_, is_valid = array.type, kinds.as_numpy(array.is_valid())
    if pa.types.is_null(type_):
        return _fixed(is_valid)
    if pa.types.is_struct(type_):
        return _joined([_fixed(is_valid), *map(_encoded, array.flatten(), type_)])
    if pa.types.is_map(type_):
        return _encoded(array.view(pa.list_(type_.field(0))), field)
    if kinds.is_list(type_):
        offsets, data = _buffers(_encoded(kinds.list_items(array), type_.value_field))
        return _with_lengths(_binary(offsets[running_total(kinds.list_lengths(array))], data), is_valid)
    if pa.types.is_primitive(type_) or pa.types.is_decimal(type_) or pa.types.is_fixed_size_binary(type_):
        values = np.column_stack([is_valid.view(np.uint8), _fixed_values(array)])
        values[~is_valid] = 0
        return _fixed(values)
    if kinds.kind_of(field) == kinds.JSON:
        array = kinds.strings([_sorted_json(text or "null") for text in array.to_pylist()], pa.string())
    return _with_lengths(_filled(array.cast(_BYTES), b""), is_valid)


def _sorted_json(text: str | bytes) -> str:
    return json.dumps(json.loads(text, parse_float=_number), sort_keys=True)


def _number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


def _fixed_values(array: pa.Array) -> Numbers:
    """A row of bytes for each."""
    if pa.types.is_boolean(array.type):
        return kinds.as_numpy(array).view(np.uint8)
    width = array.type.byte_width
    if pa.types.is_floating(array.type):
        floats = kinds.as_numpy(array).copy()
        floats[np.isnan(floats)], floats[floats == 0] = np.nan, 0
        return floats.view(np.uint8).reshape(len(array), width)
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return data[array.offset * width :][: len(array) * width].reshape(len(array), width)


def _filled(array: pa.Array, value: bytes) -> pa.Array:
    return array.fill_null(_scalar(value)) if array.null_count else array


def _scalar(value: bytes) -> pa.Scalar:
    return _binary(np.array([0, len(value)]), value)[0]


def _fixed(values: Numbers) -> pa.Array:
    width = values.nbytes // max(len(values), 1)
    return _binary(np.arange(len(values) + 1) * width, np.ascontiguousarray(values).ravel().view(np.uint8))


def _with_lengths(array: pa.Array, is_valid: Numbers) -> pa.Array:
    return _joined([_fixed(np.where(is_valid, np.diff(_buffers(array)[0]), -1)), array])


def _joined(arrays: list[pa.Array]) -> pa.Array:
    import pyarrow.compute as pc  # slow to import

    return arrays[0] if len(arrays) == 1 else pc.binary_join_element_wise(*arrays, _scalar(b""))


def _binary(offsets: Numbers, data: Any) -> pa.Array:
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _buffers(array: pa.Array) -> tuple[Numbers, Numbers]:
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1], np.frombuffer(data or b"", np.uint8)


def hashes_of(values: pa.Array) -> Numbers:
    """For what `row_bytes` gave. They are never stored, and unlike values may share one."""
    (offsets, data), found = _buffers(values), np.empty(len(values), np.uint64)
    for start in range(0, len(values), _HASHED_AT_ONCE):
        edges = offsets[start : start + _HASHED_AT_ONCE + 1]
        found[start : start + _HASHED_AT_ONCE] = _hashed(edges - edges[0], data[edges[0] : edges[-1]])
    return found


def _hashed(offsets: Numbers, data: Numbers) -> Numbers:
    starts, lengths = offsets[:-1], np.diff(offsets)
    found: Numbers = lengths.astype(np.uint64) * _FACTORS[-1]
    if len(long := np.flatnonzero(lengths > _WORD * _WORDS)):
        view, edges = data.data, zip(starts[long].tolist(), offsets[long + 1].tolist(), strict=True)
        found[long] = np.fromiter((xxh3_64_intdigest(view[start:stop]) for start, stop in edges), np.uint64)
        lengths[long] = 0
    if longest := int(lengths.max()):
        padded, shortest = np.append(data, np.zeros(_WORD * (_WORDS + 1), np.uint8)), int(lengths.min())
        words: Numbers = np.ndarray(len(padded) - _WORD, np.uint64, padded, strides=(1,))  # one at every byte
        for at in range(0, longest, _WORD):
            word = words[at:][starts]
            if at + _WORD > shortest:
                word &= _LOW_BYTES.take(lengths - at, mode="clip")
            # 0 adds nothing, so a hash does not depend on how long the other values are.
            word *= _FACTORS[at // _WORD]
            word ^= word >> np.uint64(32)
            word *= _FACTORS[-2]
            found += word
    return found
