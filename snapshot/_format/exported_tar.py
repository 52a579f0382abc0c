"""How an export spread its rows over the files of a WebDataset, so that they are read back as they were."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from snapshot._format.classes import Classes

MARK = "snapshot:exported "
_KEYWORD = "comment"  # of the archive's global header: every tar reader passes over it in silence

Encoding = Literal["bytes", "image", "array", "scalar", "text", "json"]


class TarColumn(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    encoding: Encoding
    key: str | None = None  # where the column is a dict, of which this file holds one value
    dtype: str | None = None  # of arrays, as .npy has no name for some
    is_optional: bool = False  # a null means that the row lacks the column


class TarLayout(msgspec.Struct, frozen=True):
    rows: Literal["dict", "tuple", "value"]
    columns: dict[str, TarColumn]  # by suffix
    key_place: int | None  # of the column `__key__`, unless the keys are the rows' numbers
    classes: Classes

    def as_header(self) -> dict[str, str]:
        return {_KEYWORD: MARK + msgspec.json.encode(self).decode()}


def layout_in(header: Mapping[str, str]) -> TarLayout | None:
    """Raises ValueError if it is damaged."""
    text = header.get(_KEYWORD, "")
    try:
        return msgspec.json.decode(text.removeprefix(MARK), type=TarLayout) if text.startswith(MARK) else None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
