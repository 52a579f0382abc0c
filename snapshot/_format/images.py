"""PIL images, stored without loss as PNG, or as TIFF for the modes that PNG lacks."""

import io
from typing import Any

from snapshot._arguments import import_extra

_PNG_MODES = frozenset({"1", "L", "LA", "P", "RGB", "RGBA", "I;16"})
_TIFF_MODES = frozenset({"CMYK", "F", "I", "LAB", "PA", "I;16B"})


class EncodedImage(bytes):
    """The bytes of an image file, which read back as an image."""


class UnreadableImage(OSError):
    """PIL decodes a file only when its pixels are needed, which may be after `map` has returned it."""


def encode_image(image: Any) -> EncodedImage | None:
    """None for a mode that no lossless format holds."""
    try:
        image.load()
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(str(error)) from error
    out = io.BytesIO()
    if image.mode in _PNG_MODES:
        image.save(out, "PNG", compress_level=1)
    elif image.mode in _TIFF_MODES:
        image.save(out, "TIFF", compression="raw")
    else:
        return None
    return EncodedImage(out.getvalue())


def decode_image(data: bytes) -> Any:
    image = import_extra("PIL.Image", "images", "Reading images").open(io.BytesIO(data))
    image.load()
    return image
