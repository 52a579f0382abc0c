"""Best-fit decreasing, from lengths alone."""

import bisect

import numpy as np

from snapshot._read.plan.randomness import Numbers, runs
from snapshot._read.rows.packing.plan import Pieces

_ROW_BITS = 32


def fit(sizes: Numbers, length: int) -> Pieces:
    """Rows of whole documents. One that is longer is cut every `length`. Rows and their pieces are in stored order."""
    counts = -(-sizes // length)
    documents = np.repeat(np.arange(len(sizes)), counts)
    starts = runs(np.zeros_like(counts), counts) * length
    pieces = np.minimum(sizes[documents] - starts, length)
    order = np.argsort(-pieces, kind="stable")
    rows = np.empty(len(pieces), np.int64)
    rows[order] = _rows_for(pieces[order].tolist(), length)
    first_piece = np.full(len(pieces), len(pieces))
    np.minimum.at(first_piece, rows, np.arange(len(pieces)))
    order = np.argsort(first_piece[rows], kind="stable")
    in_a_row = np.bincount(first_piece[rows])
    return Pieces(in_a_row[in_a_row > 0], documents[order], starts[order], pieces[order])


def _rows_for(descending: list[int], length: int) -> list[int]:
    """Each goes to the fullest row that has room for it."""
    rooms: list[int] = []  # sorted; each is a row's room, and then its number
    found, opened, least = [], 0, descending[-1] << _ROW_BITS if descending else 0
    for size in descending:
        size <<= _ROW_BITS
        if rooms and rooms[-1] >= size:
            room = rooms.pop(bisect.bisect_left(rooms, size)) - size
        else:
            room, opened = (length << _ROW_BITS | opened) - size, opened + 1
        found.append(room & 0xFFFFFFFF)
        if room >= least:
            bisect.insort(rooms, room)
    return found
