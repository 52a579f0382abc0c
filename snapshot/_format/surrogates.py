"""Text with halves of surrogate pairs, which JSON and Python allow and UTF-8 does not.

A half is stored as U+FFFD, the replacement character, and a private-use character that says which it was. So the
column stays text, and its other values stay as they are.
"""

import re

import pyarrow as pa

_FIRST_HALF, _FIRST_TAG, _NO_HALF = 0xD800, 0x10F000, "\U0010f800"
_TO_ESCAPE = re.compile("[\ud800-\udfff]|\ufffd(?=[\U0010f000-\U0010f800])")
_ESCAPE = re.compile("\ufffd([\U0010f000-\U0010f800])")
_HALF = re.compile("[\ud800-\udfff]")
_ESCAPE_START = re.compile(re.escape("\ufffd\U0010f000".encode()[:5]))


def has_half(text: str) -> bool:
    return not text.isascii() and bool(_HALF.search(text))


def escape(text: str) -> str:
    return text if text.isascii() else _TO_ESCAPE.sub(_escaped, text)


def unescape(text: str) -> str:
    return _ESCAPE.sub(_unescaped, text) if "\ufffd" in text else text


def escape_column(column: pa.Array) -> pa.Array:
    """Plain text, fit to be marked as escaped."""
    if not _ESCAPE_START.search(column.buffers()[2] or b""):
        return column
    return pa.array([text and escape(text) for text in column.to_pylist()], column.type)


def _escaped(match: re.Match[str]) -> str:
    return "\ufffd" + (_NO_HALF if match[0] == "\ufffd" else chr(ord(match[0]) - _FIRST_HALF + _FIRST_TAG))


def _unescaped(match: re.Match[str]) -> str:
    return "\ufffd" if match[1] == _NO_HALF else chr(ord(match[1]) - _FIRST_TAG + _FIRST_HALF)
