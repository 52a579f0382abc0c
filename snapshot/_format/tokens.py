"""What the columns beside a language model's tokens mean, by the names that tokenizers and trainers give them."""

import numbers
import re
from typing import Any

import numpy as np

IGNORED = -100  # the label that adds nothing to a loss
INPUT_IDS, ATTENTION_MASK = "input_ids", "attention_mask"

_LABELS = re.compile(r"(\w+_)?labels|label_ids")
_MASK = re.compile(r"(\w+_)?masks?")
# Their zeros mark the tokens that are not to be learnt.
LOSS_MASKS = frozenset(
    f"{kind}_mask{plural}"
    for kind in ("assistant", "attention", "completion", "loss", "response")
    for plural in ("", "s")
)


def is_labels(name: str, dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and bool(_LABELS.fullmatch(name))


def is_mask(name: str) -> bool:
    return bool(_MASK.fullmatch(name))


def label_padding(pad: Any) -> Any:
    """What labels get where one `pad` is given for all columns. A negative one is no token, so it is meant for them."""
    return pad if isinstance(pad, numbers.Real) and pad < 0 else IGNORED


def with_room_for_ignored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.int64) if dtype.kind == "u" else dtype
