"""The name by which the second release knew a group's view, if the group began while that was growing."""

import json
import types
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

_PREFIX = "made as "
SQL = "condition in SQL"  # marks one in a recipe


def is_old_name_of(name: object, recipe: list[Any]) -> bool:
    if not (isinstance(name, str) and name.startswith(_PREFIX)):
        return False
    text = json.dumps(recipe, default=_as_json)
    # For `--where`, the name is of the Arrow expression that its own parser made, so there is nothing to compare.
    return name == _PREFIX + xxh3_64_hexdigest(text.encode()) or f'["{SQL}", ' in text


def _as_json(setting: Any) -> Any:
    if isinstance(setting, np.ndarray | bytes):
        return xxh3_64_hexdigest(np.asarray(setting).tobytes())
    if isinstance(setting, types.CodeType):
        return [setting.co_code, setting.co_names, setting.co_consts]
    if isinstance(setting, types.FunctionType):
        held = [*(setting.__defaults__ or ()), *(cell.cell_contents for cell in setting.__closure__ or ())]
        return [setting.__code__, [value for value in held if isinstance(value, str | int | float)]]
    return getattr(setting, "__qualname__", type(setting).__qualname__)
