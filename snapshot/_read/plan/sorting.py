"""Putting row numbers in order, and in groups."""

import itertools
from collections.abc import Iterator

import numpy as np

from snapshot._read.plan.randomness import Numbers


def is_ascending(rows: Numbers) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def distinct(rows: Numbers) -> tuple[Numbers, Numbers]:
    """As `np.unique` with its inverse. Sorting rows and places as one number is several times as fast."""
    bits, low, high = len(rows).bit_length(), int(rows.min()), int(rows.max())
    if high - low + 1 == len(rows):  # perhaps a whole run of rows, which needs no sort
        order, seen = rows - low, np.zeros(len(rows), bool)
        seen[order] = True
        if seen.all():
            return np.arange(low, high + 1), order
    if high.bit_length() + bits > 63:
        return np.unique(rows, return_inverse=True)
    packed = rows << bits
    packed |= np.arange(len(rows))
    packed.sort()
    places = packed & ((1 << bits) - 1)
    packed >>= bits
    is_new = np.append(True, packed[1:] != packed[:-1])
    order = np.empty(len(rows), np.int64)
    order[places] = np.cumsum(is_new)
    order -= 1
    return packed if is_new.all() else packed[is_new], order


def grouped(owners: Numbers) -> Iterator[tuple[int, Numbers, int]]:
    """Each owner, lowest first, with the ascending places that it has, and how many the owners before it have."""
    if not len(owners):
        return
    order = np.argsort(owners.astype(np.min_scalar_type(int(owners.max()))), kind="stable")
    ordered = owners[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(owners)]
    for start, stop in itertools.pairwise(edges):
        yield int(ordered[start]), order[start:stop], start
