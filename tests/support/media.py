"""The bytes of small media files."""

import io
import wave

from PIL import Image


def image_file(width=8, height=6, colour=(200, 0, 0), format_="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (width, height), colour).save(file, format_)
    return file.getvalue()


def sound_file(frames=4000):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(b"\1\0" * frames)
    return file.getvalue()
