"""PIL images, stored without loss as PNG, or as TIFF for the modes that PNG lacks."""

import io
import struct
from typing import Any

from snapshot._arguments import import_extra

_PNG_MODES = frozenset({"1", "L", "LA", "P", "RGB", "RGBA", "I;16"})
_TIFF_MODES = frozenset({"CMYK", "F", "I", "LAB", "PA", "I;16B"})
_DESCRIPTION, _ORIENTATION = 270, 274  # tags
_TURN = "snapshot:orientation="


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
    orientation = _orientation(image)
    if image.mode in _PNG_MODES:
        exif = _exif(orientation) if orientation else b""
        _with_whole_palette(image).save(out, "PNG", compress_level=1, exif=exif)
    elif image.mode in _TIFF_MODES:
        # PIL turns a TIFF by its orientation as it reads it, which would change the pixels.
        image.save(out, "TIFF", compression="raw", **({"description": f"{_TURN}{orientation}"} if orientation else {}))
    else:
        return None
    return EncodedImage(out.getvalue())


def decode_image(data: bytes) -> Any:
    image = import_extra("PIL.Image", "images", "Reading images").open(io.BytesIO(data))
    image.load()
    description = image.tag_v2.get(_DESCRIPTION, "") if image.format == "TIFF" else ""
    if description.startswith(_TURN):
        image = image.copy()  # no longer a TIFF, whose EXIF are its own tags
        image.info["exif"] = _exif(int(description.removeprefix(_TURN)))
    return image


def _with_whole_palette(image: Any) -> Any:
    """PNG has no index past its palette, and a segmentation mask may. Those get the black that PIL shows for them."""
    if image.mode != "P":
        return image
    mode = "RGBA" if image.palette and image.palette.mode == "RGBA" else "RGB"
    palette = image.getpalette(mode) or []
    lacking = (image.getextrema() or (0, 0))[1] + 1 - len(palette) // len(mode)
    if lacking > 0:
        image = image.copy()
        image.putpalette(palette + [0, 0, 0, 255][: len(mode)] * lacking, mode)
    return image


def _orientation(image: Any) -> int | None:
    """The rest of EXIF, such as where a photo was taken, is left out."""
    try:
        orientation = image.getexif().get(_ORIENTATION)
    except (OSError, SyntaxError, ValueError, struct.error):  # damaged EXIF does not spoil the pixels
        return None
    return int(orientation) if orientation in range(2, 9) else None


def _exif(orientation: int) -> bytes:
    exif = import_extra("PIL.Image", "images", "Reading images").Exif()
    exif[_ORIENTATION] = orientation
    return bytes(exif.tobytes())
