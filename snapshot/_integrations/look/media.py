"""Images, sounds and videos, which are told by their bytes."""

import collections
import io
import warnings
import wave
from typing import Any, NamedTuple

import filetype
import numpy as np
import pyarrow as pa

from snapshot._format import kinds

IMAGE, AUDIO, VIDEO = "image", "audio", "video"
_MATCHERS = (*filetype.image_matchers, *filetype.audio_matchers, *filetype.video_matchers)
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")  # not EPS, which Pillow hands to another program
_THUMBNAIL, _MOST_PIXELS = (224, 224), 50_000_000
_SIGNATURE_BYTES, _LARGEST_PNG = 512, 16 << 10


class Media(NamedTuple):
    kind: str  # IMAGE, AUDIO or VIDEO
    mime: str
    suffix: str


class Thumbnail(NamedTuple):
    data: bytes
    mime: str
    width: int  # of the whole image
    height: int


def media_of(data: bytes | memoryview) -> Media | None:
    found = filetype.match(bytes(data[:_SIGNATURE_BYTES]), _MATCHERS) if len(data) else None
    return None if found is None else Media(found.mime.partition("/")[0], found.mime, found.extension)


def usual_media(seen: collections.Counter[Media | None]) -> Media | None:
    """The commonest format of the kind that most of the files are."""
    for media, _ in seen.most_common():
        if media and 2 * sum(n for other, n in seen.items() if other and other.kind == media.kind) > seen.total():
            return media
    return None


def is_bytes(field: pa.Field) -> bool:
    binary = (pa.binary(), pa.large_binary(), pa.binary_view())
    return field.type in binary and kinds.kind_of(field) in (None, kinds.IMAGE)


def is_file(field: pa.Field) -> bool:
    """Hugging Face's form of a media file."""
    type_ = field.type
    return pa.types.is_struct(type_) and sorted(type_.names) == ["bytes", "path"] and is_bytes(type_.field("bytes"))


def image_size(data: bytes | memoryview) -> tuple[int, int] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            width, height = _opened(data).size
    except Exception:  # bytes can be anything, Pillow has many ways to say so, and it may not be installed
        return None
    return width, height


def thumbnail(source: Any) -> Thumbnail | None:
    """Of an image, the bytes of one, or an array of pixels. A page gets only what is drawn here."""
    try:
        from PIL import Image, ImageOps

        with warnings.catch_warnings(action="ignore"):
            image = _opened(source) if isinstance(source, bytes) else source
            image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
            width, height = image.size
            if width * height > _MOST_PIXELS:
                return None
            if image.mode.startswith(("I", "F")):  # deeper than a screen, so spread its range over the greys
                pixels = np.nan_to_num(np.asarray(image, np.float32))
                image = Image.fromarray(((pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)).astype(np.uint8))
            image.thumbnail(_THUMBNAIL)
            image, file, format_ = ImageOps.exif_transpose(image).convert("RGBA"), io.BytesIO(), "png"
            image.save(file, format_)
            if file.tell() > _LARGEST_PNG and np.asarray(image)[..., 3].min() == 255:  # an opaque photo
                image.convert("RGB").save(file := io.BytesIO(), format_ := "jpeg", quality=85)
    except Exception:  # as above
        return None
    return Thumbnail(file.getvalue(), f"image/{format_}", width, height)


def _opened(data: bytes | memoryview) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS)


def as_wav(samples: np.ndarray[Any, Any], rate: int) -> bytes:
    """One channel of floats between -1 and 1."""
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes((np.nan_to_num(samples).clip(-1, 1).astype("f4") * 32767).astype("<i2").tobytes())
    return file.getvalue()
