"""What Arrow's JSON reader does not tell: which floats were written as integers, and which nulls were written."""

import collections
import functools
import itertools
from typing import Any

import msgspec
import numpy as np

from snapshot._format.facts import GIVEN_INT, GIVEN_NONE
from snapshot._format.given import Notes
from snapshot._format.kinds import FieldPath

_decode_lines = msgspec.json.Decoder().decode_lines


def notes_of(data: bytes, sparse: list[FieldPath], floats: list[FieldPath]) -> Notes | None:
    """The notes on these dicts and these floats of lines that Arrow has read, or None if they are not quite JSON."""
    if not sparse and not floats:
        return {}
    try:
        rows = _decode_lines(data)
    except (ValueError, msgspec.MsgspecError):
        return None

    @functools.cache
    def values_at(path: FieldPath) -> list[Any]:
        outer = values_at(path[:-1]) if len(path) > 1 else rows
        if outer and type(outer[0]) is list:
            return [value for value in itertools.chain.from_iterable(outer) if value is not None]
        return [value for each in outer if (value := each.get(path[-1])) is not None]

    notes: Notes = {}
    for path in floats:
        if (flags := np.array([type(value) is int for value in values_at(path)], bool)).any():
            notes[path, GIVEN_INT] = flags
    for path in sparse:
        dicts = values_at(path) if path else rows
        nones = collections.defaultdict(list)
        for index, each in enumerate(dicts):
            if None in each.values():
                for key in each:
                    if each[key] is None:
                        nones[key].append(index)
        for key, indices in nones.items():
            flags = notes[(*path, key), GIVEN_NONE] = np.zeros(len(dicts), bool)
            flags[indices] = True
    values_at.cache_clear()  # it refers to itself, and would keep the rows until the next collection
    rows.clear()
    return notes
