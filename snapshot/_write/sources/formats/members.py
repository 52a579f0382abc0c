"""What `decode` makes of the files of a sample, by their suffixes."""

import json
from collections.abc import Callable
from typing import Any

import webencodings

from snapshot._write.sources.input_options import spelled
from snapshot.errors import InputError

KEY = "__key__"


def _text(data: bytes) -> str:
    text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    return text


_DECODERS: dict[str, Callable[[str], Any]] = {"txt": str, "json": json.loads, "cls": int}


def decoded(suffix: str, data: bytes, shown: str) -> Any:
    decode = _DECODERS.get(suffix.rpartition(".")[2].lower())
    try:
        return decode(_text(data)) if decode else data
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"Cannot decode {shown}: {error!s:.200}. Mend it, skip its row with max_errors (--max-errors), or "
            f"leave out {spelled('decode', True)} to keep the bytes."
        ) from None
