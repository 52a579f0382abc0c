"""Parts of a dataset, each row in one of them: by its id, or by its value in a column."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from snapshot._read.plan.portions import WHOLE, other_side, ratio_of
from snapshot._read.plan.randomness import key_of
from snapshot._read.rows.rows import Rows, views_in
from snapshot._read.rows.views.by_id import IdPart
from snapshot._read.rows.views.by_value import ByValue, column_split_by, times_split_by
from snapshot._read.rows.views.filtered import Filtered
from snapshot._read.rows.views.periodic import Ratio
from snapshot._read.rows.views.row_ids import has_ids
from snapshot._read.rows.views.shares import Share, check_shares
from snapshot.errors import InvalidArgumentError


def split(rows: Rows, shares: Any, seed: int, by: str | None) -> dict[str, Rows]:
    """The parts are dealt in the order of their names, so the order of the dict does not matter.

    An empty part is refused only when it is used, so that a run on another part can go on.
    """
    check_shares(shares)
    if not has_ids(rows):
        raise InvalidArgumentError(
            "Packed rows cannot be split, as one document may lie in several of them. Call split before pack, as in "
            'ds.split(shares)["train"].pack(length).'
        )
    ordered = [Share(name, float(shares[name])) for name in sorted(shares)]
    parts = _by_id(rows, ordered, seed) if by is None else _by_value(rows, ordered, seed, by)
    by_name = dict(zip(sorted(shares), parts, strict=True))
    return {name: by_name[name] for name in shares}


def _by_id(rows: Rows, shares: list[Share], seed: int) -> Sequence[Rows]:
    parts, rest = [], list[Ratio]()
    for number, share in enumerate(shares):
        left = math.fsum(later.fraction for later in shares[number:])
        own = ratio_of(share.fraction, left), key_of(seed, "phase", number) % WHOLE
        parts.append(IdPart(rows, share, key_of(seed, "split"), [*rest], (WHOLE, 0) if share is shares[-1] else own))
        rest.append(other_side(*own))
    return parts


def _by_value(rows: Rows, shares: list[Share], seed: int, column: str) -> Sequence[Rows]:
    key = key_of(seed, "split by", times_split_by(rows, column))
    edges = [0, *itertools.accumulate(share.fraction for share in shares[:-1]), math.inf]
    return [Filtered(rows, ByValue(share, column, key, *edges[n : n + 2])) for n, share in enumerate(shares)]


def has_other_parts_than_released(rows: Rows) -> bool:
    """Whether it has a split to which earlier releases may have given other rows."""
    for view in views_in(rows):
        if isinstance(view, IdPart) and not view.is_as_numbered():
            return True
        if (column := column_split_by(view)) and set(map(column_split_by, views_in(view))) - {None, column}:
            return True
    return False


def upgrade_step(rows: Rows) -> str:
    """To end the refusal of a stored position."""
    if not has_other_parts_than_released(rows):
        return ""
    return (
        " If a release before 0.3 stored it: split now goes by row ids, and by one column whatever was split before, "
        "so this part has other rows than it had. Finish the run with that release, or use it to save each part as a "
        "snapshot, and start anew on those."
    )
