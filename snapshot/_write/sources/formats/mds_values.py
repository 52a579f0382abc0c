"""The encodings of MDS columns. A decoder raises one of `UNREADABLE` for bytes that are not such a value."""

import decimal
import itertools
import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from snapshot._arguments import import_extra
from snapshot._format.images import EncodedImage, load_image, open_image

Decoder = Callable[[bytes], Any]
UNREADABLE = (ValueError, LookupError, ArithmeticError, OSError, SyntaxError, RecursionError, struct.error)
# An array's first byte may give its dtype: the bits, plus 1 for a signed integer or 2 for a float.
_DTYPES = {
    bits + extra: np.dtype(f"<{kind}{bits // 8}")
    for bits in (8, 16, 32, 64)
    for extra, kind in enumerate("uif")
    if (bits, kind) != (8, "f")
}
_DTYPE_NAMED = {dtype.name: dtype for dtype in _DTYPES.values()}
_PLAIN: dict[str, Decoder] = {
    "bytes": bytes,
    "str": bytes.decode,
    "int": lambda data: struct.unpack("<q", data)[0],
    "str_int": int,
    "str_float": float,
    "str_decimal": lambda data: decimal.Decimal(data.decode()),
    "json": lambda data: json.loads(data.decode()),
}


def decoder_of(encoding: str, for_map: bool) -> Decoder | None:
    """None for an unknown encoding. Unless it is `for_map`, a JPEG or PNG is stored without being decoded."""
    name, *details = encoding.split(":")
    image_file = load_image if for_map else _image_file
    images = {"pil": _pixels, "jpeg": image_file, "png": image_file}
    if name == "ndarray" and len(details) < 3:
        return _array_decoder(*details)
    if encoding in _DTYPE_NAMED:
        return lambda data: np.frombuffer(data, _DTYPE_NAMED[encoding]).reshape(())[()]
    if encoding in ("jpeg_array", "jpegarray"):
        return lambda data: list(map(image_file, _elements(data)))
    for kind, decode in images.items():
        if encoding == f"list[{kind}]":
            return lambda data: list(map(decode, _elements(data[4:])))
    return (_PLAIN | images).get(encoding)


def _array_decoder(dtype_name: str = "", shape_text: str = "") -> Decoder | None:
    """What the column does not fix comes before each array's values."""
    lengths = shape_text.split(",") if shape_text else []
    if (dtype_name and dtype_name not in _DTYPE_NAMED) or not all(map(str.isdecimal, lengths)):
        return None
    fixed_shape = list(map(int, lengths))

    def decode(data: bytes) -> Any:
        dtype, at = (_DTYPE_NAMED[dtype_name], 0) if dtype_name else (_DTYPES[data[0]], 1)
        shape = fixed_shape
        if not shape:
            axes, width = data[at] >> 2, 1 << (data[at] & 3)
            shape = np.frombuffer(data, f"<u{width}", axes, at + 1).tolist()
            at += 1 + axes * width
        return np.frombuffer(data, dtype, offset=at).reshape(shape).copy()

    return decode


def _elements(data: bytes) -> list[bytes]:
    (count,) = struct.unpack_from("<I", data)
    ends = list(itertools.accumulate(np.frombuffer(data, "<u4", count, 4).tolist(), initial=4 + 4 * count))
    if ends[-1] != len(data):
        raise ValueError("the sizes of its elements do not add up")
    return [data[start:stop] for start, stop in itertools.pairwise(ends)]


def _image_file(data: bytes) -> EncodedImage:
    """The writer takes any bytes for an image. Stored unchecked, they would make the row fail to load."""
    open_image(data).verify()
    return EncodedImage(data)


def _pixels(data: bytes) -> Any:
    width, height, length = struct.unpack_from("<III", data)
    pixels = data[12 + length :]
    if width * height > 8 * len(pixels):  # Pillow sets the memory aside first
        raise ValueError(f"it is too short for {width} by {height} pixels")
    pillow = import_extra("PIL.Image", "images", "Reading images")
    return pillow.frombytes(data[12 : 12 + length].decode(), (width, height), pixels)
