"""A value as HTML. Whatever comes from the data is escaped, and cut to a size that a page can hold."""

import base64
import itertools
from typing import Any

import numpy as np
from humanize import naturalsize
from markupsafe import Markup

from snapshot._format.capture import is_instance
from snapshot._html import escaped
from snapshot._integrations.look.media import IMAGE, as_wav, media_of, thumbnail
from snapshot._integrations.look.overview import label

_CHARACTERS, _INNER_CHARACTERS, _ITEMS, _DEPTH, _BYTES, _TURNS = 1000, 80, 12, 4, 8, 16  # of one value
_LARGEST_PLAYED, _LONG_TEXT = 2 << 20, 40
_SIDES = {"user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant", "model": "assistant"}


def text(value: object, longest: int = _CHARACTERS) -> Markup:
    return Markup(escaped(str(value), longest))


def faint(words: object) -> Markup:
    return Markup('<span class="sn-faint">{}</span>').format(text(words))


class Cells:
    """Those of one page, whose images, sounds and videos may take `room` bytes."""

    def __init__(self, room: int) -> None:
        self._room = room

    def cell(self, value: Any, classes: list[str] | None) -> Markup:
        if classes and type(value) is int and 0 <= value < len(classes):
            return Markup('<span class="sn-class">{}</span> {}').format(text(label(value, classes)), faint(value))
        if isinstance(value, str):
            width = "sn-long" if len(value) > _LONG_TEXT else "sn-short"
            return Markup('<div class="sn-text {}" dir="auto">{}</div>').format(width, text(value))
        if _is_chat(value):
            return self._chat(value)
        kind = "sn-nested" if isinstance(value, dict | list | tuple | np.ndarray) else "sn-plain"
        return Markup('<div class="{}">{}</div>').format(kind, self._value(value, 0))

    def _value(self, value: Any, depth: int) -> Markup:
        if value is None:
            return faint("None")
        if isinstance(value, str):
            return text(repr(value[: _INNER_CHARACTERS + 1]), _INNER_CHARACTERS)
        if isinstance(value, bytes):
            return self._file(value)
        if is_instance(value, "PIL.Image", "Image"):
            return self._image(value) or faint(f"{value.mode} image of size {value.size}")
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, dict) and (media := self._media_in(value)):
            return media
        if isinstance(value, dict | list | tuple):
            return self._container(value, depth)
        return text(f"{value:.6g}" if isinstance(value, float) and len(repr(value)) > 10 else value, _INNER_CHARACTERS)

    def _file(self, data: bytes) -> Markup:
        media, size = media_of(data), naturalsize(len(data))
        if media is None:
            return text(repr(data[:_BYTES]) + "…" * (len(data) > _BYTES)) + " " + faint(size)
        if media.kind == IMAGE:
            return self._image(data) or faint(f"{media.suffix.upper()} image, {size}")
        if len(data) > min(_LARGEST_PLAYED, self._room):
            return faint(f"{media.suffix.upper()} {media.kind}, {size}")
        self._room -= len(data)
        player = Markup('<{0} controls preload="metadata" src="{1}"></{0}>')
        return player.format(media.kind, _data_url(media.mime, data))

    def _image(self, source: Any) -> Markup | None:
        if self._room <= 0 or (small := thumbnail(source)) is None:
            return None
        self._room -= len(small.data)
        return Markup('<img src="{0}" alt="{1}" title="{1}">').format(
            _data_url(small.mime, small.data), f"{small.width} x {small.height} image"
        )

    def _array(self, array: np.ndarray[Any, Any]) -> Markup:
        has_rows_of_pixels = array.ndim > 1 and min(array.shape[:2]) >= 8 and array.shape[2:] in ((), (3,), (4,))
        if array.dtype == np.uint8 and has_rows_of_pixels and (image := self._image(array)):
            return image
        spelled = (f"{item:.4g}" if array.dtype.kind == "f" else str(item) for item in array.flat[:_ITEMS])
        return text(f"[{', '.join(spelled)}{', …' * (array.size > _ITEMS)}] ") + faint(array.shape)

    def _media_in(self, value: dict[Any, Any]) -> Markup | None:
        """Hugging Face's forms: a file with its name, and a sound's samples with their rate."""
        if value.keys() == {"bytes", "path"} and isinstance(value["bytes"], bytes):
            return self._file(value["bytes"]) + Markup("<div>{}</div>").format(faint(value["path"] or ""))
        samples, rate = value.get("array"), value.get("sampling_rate")
        if type(rate) is int and 0 < rate < 10**6 and isinstance(samples, list | np.ndarray) and len(samples):
            is_flat = isinstance(samples, np.ndarray) or all(type(sample) is float for sample in samples)
            if is_flat and (array := np.asarray(samples)).ndim == 1 and array.dtype.kind == "f":
                return self._file(as_wav(array, rate))
        return None

    def _container(self, value: dict[Any, Any] | list[Any] | tuple[Any, ...], depth: int) -> Markup:
        room = _ITEMS // (depth + 1) if depth < _DEPTH else 0
        if isinstance(value, dict):
            pair = Markup('<span class="sn-key">{}:</span> {}')
            items = [
                pair.format(text(key, _INNER_CHARACTERS), self._value(item, depth + 1))
                for key, item in itertools.islice(value.items(), room)
            ]
        else:
            items = [self._value(item, depth + 1) for item in value[:room]]
        if len(value) > room:
            items.append(faint(f"… {len(value) - room:,} more"))
        opening, closing = "{}" if isinstance(value, dict) else "[]" if isinstance(value, list) else "()"
        return opening + Markup(", ").join(items) + closing

    def _chat(self, turns: list[dict[str, Any]]) -> Markup:
        shown = [self._turn(dict(turn)) for turn in turns[:_TURNS]]
        shown += [faint(f"… {len(turns) - _TURNS:,} more turns")] * (len(turns) > _TURNS)
        return Markup('<div class="sn-chat">{}</div>').format(Markup().join(shown))

    def _turn(self, turn: dict[str, Any]) -> Markup:
        speaker, said = ("role", "content") if isinstance(turn.get("role"), str) else ("from", "value")
        role, content = turn.pop(speaker), turn.pop(said, None)
        parts = [self._part(part) for part in (content if isinstance(content, list) else [content])[:_ITEMS]]
        if others := {key: value for key, value in turn.items() if value is not None}:
            parts.append(Markup('<div class="sn-nested">{}</div>').format(self._container(others, 0)))
        layout = Markup('<div class="sn-turn sn-{}"><div class="sn-role">{}</div>{}</div>')
        return layout.format(_SIDES.get(role, "other"), text(role, _LONG_TEXT), Markup().join(parts))

    def _part(self, part: Any) -> Markup:
        if isinstance(part, dict) and isinstance(part.get("type"), str) and part.get(part["type"]) is not None:
            part = part[part["type"]]  # as in {"type": "text", "text": ...}
        if part is None:
            return Markup()
        shown = text(part) if isinstance(part, str) else self._value(part, 0)
        return Markup('<div class="sn-said" dir="auto">{}</div>').format(shown)


def _is_chat(value: Any) -> bool:
    def is_turn(turn: Any) -> bool:
        if not isinstance(turn, dict):
            return False
        if isinstance(turn.get("role"), str):
            return "content" in turn or "tool_calls" in turn
        return isinstance(turn.get("from"), str) and "value" in turn

    return isinstance(value, list) and bool(value) and all(map(is_turn, value[:_TURNS]))


def _data_url(mime: str, data: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"
