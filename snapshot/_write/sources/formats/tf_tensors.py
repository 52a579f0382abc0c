"""TensorFlow's stored tensors as NumPy values, and its strings as bytes."""

import itertools
import math
from typing import Any

import numpy as np

from snapshot._format.tensors import Array, dtype_named
from snapshot._write.sources.formats import tf_protos

_STRING, _VARIANT = 7, 21
# For each dtype's number: its name, and the field that holds its values inside a variant, with that field's own type.
_NUMBERS = {
    1: ("float32", "floats", "f4"),
    2: ("float64", "doubles", "f8"),
    3: ("int32", "ints", "i4"),
    4: ("uint8", "ints", "u1"),
    5: ("int16", "ints", "i2"),
    6: ("int8", "ints", "i1"),
    8: ("complex64", "complex64s", "f4"),
    9: ("int64", "int64s", "i8"),
    10: ("bool", "bools", "?"),
    14: ("bfloat16", "halves", "u2"),
    17: ("uint16", "ints", "u2"),
    18: ("complex128", "complex128s", "f8"),
    19: ("float16", "halves", "u2"),
    22: ("uint32", "uint32s", "u4"),
    23: ("uint64", "uint64s", "u8"),
}


def dense(record: bytes) -> Any:
    return _plain(_array(tf_protos.message("Tensor").FromString(record)))


def ragged(record: bytes) -> Any:
    """Nested lists, with arrays innermost."""
    (variant,) = _variants(record, 1)
    *splits, values = map(_array, variant.tensors)
    if not splits:
        return _plain(values)
    rows = [_plain(values[low:high]) for low, high in itertools.pairwise(splits.pop().tolist())]
    while splits:
        rows = [rows[low:high] for low, high in itertools.pairwise(splits.pop().tolist())]
    return rows


def sparse(record: bytes) -> dict[str, Any]:
    parts = [_plain(_array(tensor)) for variant in _variants(record, 3) for tensor in variant.tensors]
    return dict(zip(("indices", "values", "dense_shape"), parts, strict=True))


def _plain(array: Array) -> Any:
    return array.tolist() if array.dtype == object else array[()]


def _array(tensor: Any) -> Array:
    shape = [dimension.size for dimension in tensor.shape.dim]
    if tensor.dtype == _STRING:
        strings = _strings(tensor.content, math.prod(shape)) if tensor.content else list(tensor.strings)
        values = np.array(strings, object)
    elif tensor.dtype in _NUMBERS:
        name, field, stored = _NUMBERS[tensor.dtype]
        flat = np.frombuffer(tensor.content, stored) if tensor.content else np.array(getattr(tensor, field), stored)
        values = flat.view(dtype_named(name))
    else:
        raise ValueError(f"holds TensorFlow's dtype number {tensor.dtype}, which cannot be read. Cast it in TensorFlow")
    if values.size != math.prod(shape):
        raise ValueError(f"holds {values.size} values for a tensor of shape {shape}")
    return values.reshape(shape)


def _variants(record: bytes, count: int) -> list[Any]:
    tensor = tf_protos.message("Tensor").FromString(record)
    if tensor.dtype != _VARIANT:
        raise ValueError("does not hold the ragged or sparse tensor that the snapshot's spec describes")
    return [tf_protos.message("Variant").FromString(body) for body in _strings(tensor.content, count)]


def _strings(content: bytes, count: int) -> list[bytes]:
    """All the lengths come first, as varints, and then all the bytes."""
    lengths: list[int] = []
    at = length = shift = 0
    while len(lengths) < count and at < len(content):
        length, shift, at = length | (content[at] & 0x7F) << shift, shift + 7, at + 1
        if content[at - 1] < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) < count or at + sum(lengths) != len(content):
        raise ValueError("holds strings whose lengths do not add up")
    return [content[low:high] for low, high in itertools.pairwise(itertools.accumulate(lengths, initial=at))]
