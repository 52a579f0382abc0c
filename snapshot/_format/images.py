"""PIL images, stored without loss: as the file that they came from, as PNG, or as TIFF for the modes that PNG lacks."""

import io
import struct
from typing import Any

from snapshot._arguments import import_extra
from snapshot.errors import CorruptError

# PIL would open many more, and hands some to other programs, as PostScript to Ghostscript.
_STORED_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "GIF")
_FILE = "_snapshot_file"  # an attribute, which a copy of the image does not get
_PNG_MODES = frozenset({"1", "L", "LA", "P", "RGB", "RGBA", "I;16"})
_TIFF_MODES = frozenset({"CMYK", "F", "I", "LAB", "PA", "I;16B"})
_DESCRIPTION, _ORIENTATION = 270, 274  # tags
_TURN = "snapshot:orientation="


class EncodedImage(bytes):
    """The bytes of an image file, which read back as an image."""


class UnreadableImage(OSError):
    """PIL decodes a file only when its pixels are needed, which may be after `map` has returned it."""


class UnstorableImage(ValueError):
    """Its message says what the image is."""


def remember_file(image: Any, data: bytes | None) -> None:
    """As long as the image stays what this file holds, the file is stored in its place."""
    setattr(image, _FILE, data)


def encode_image(image: Any) -> EncodedImage:
    try:
        image.load()
        # The further frames of a camera's JPEG are previews and depth maps.
        pages = 1 if image.format == "MPO" or image.tell() else getattr(image, "n_frames", 1)
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(str(error)) from error
    if (file := getattr(image, _FILE, None)) and _is_in(file, image):
        return EncodedImage(file)
    if pages > 1:
        raise UnstorableImage(
            f"an image of {pages} pages or frames (give a list of them, PIL.ImageSequence.all_frames(image), or the "
            "first alone, image.copy())"
        )
    out = io.BytesIO()
    orientation = _orientation(image)
    if image.mode in _PNG_MODES:
        exif = _exif(orientation) if orientation else b""
        _with_whole_palette(image).save(out, "PNG", compress_level=1, exif=exif)
    elif image.mode in _TIFF_MODES:
        # PIL turns a TIFF by its orientation as it reads it, which would change the pixels.
        image.save(out, "TIFF", compression="raw", **({"description": f"{_TURN}{orientation}"} if orientation else {}))
    else:
        raise UnstorableImage(f"an image of mode {image.mode}")
    return EncodedImage(out.getvalue())


def open_image(data: bytes) -> Any:
    """Raises OSError for a file of a format that is never stored."""
    return import_extra("PIL.Image", "images", "Reading images").open(io.BytesIO(data), formats=_STORED_FORMATS)


def decode_image(data: bytes) -> Any:
    try:
        return load_image(data)
    except (OSError, SyntaxError, ValueError) as error:
        raise CorruptError(
            f"A stored image is damaged, or is none of {', '.join(_STORED_FORMATS)}, so it is not opened ({error}). "
            "Save it again from its source."
        ) from None


def load_image(data: bytes) -> Any:
    image = open_image(data)
    image.load()
    description = image.tag_v2.get(_DESCRIPTION, "") if image.format == "TIFF" else ""
    if description.startswith(_TURN):
        image = image.copy()  # no longer a TIFF, whose EXIF are its own tags
        image.info["exif"] = _exif(int(description.removeprefix(_TURN)))
    remember_file(image, data)
    return image


def _is_in(file: bytes, image: Any) -> bool:
    """PIL can change an image in place, so only a comparison tells."""

    def content(one: Any) -> tuple[Any, ...]:
        notes = [one.info.get(name) for name in ("transparency", "icc_profile")]
        return one.mode, one.size, one.getpalette(None), _orientation(one), notes, one.tobytes()

    try:
        return not image.tell() and content(load_image(file)) == content(image)
    except (OSError, SyntaxError, ValueError):
        return False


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
