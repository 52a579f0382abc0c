"""How many rows a mixture's lanes take from each source, without a count for every source and lane.

At any fork, the lanes' counts are within a few of each other. So a set of lanes, as bits, stands for each count.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._read.plan.portions import WHOLE
from snapshot._read.plan.randomness import Numbers

_BUCKETS = 0o1000


class Lanes(NamedTuple):
    """Those that have come to a node equally often."""

    times: int
    size: int
    bits: Numbers


class Fork:
    """Lane `n` has the phase `(ranks[n] * WHOLE + offset) // len(ranks)`."""

    def __init__(self, ratio: int, ranks: Numbers, offset: int) -> None:
        self._ratio, self._offset, self._width = ratio, offset, -(-len(ranks) // _BUCKETS)
        self._by_rank = np.empty(len(ranks), np.int32)
        self._by_rank[ranks] = np.arange(len(ranks), dtype=np.int32)
        # For each octal digit of a rank's bucket, the lanes where it is at least 0, 1, ... 8.
        digits = ((ranks // self._width).astype(np.uint16) >> np.array([[6], [3], [0]], np.uint16)).astype(np.uint8) & 7
        self._at_least = np.packbits(digits[:, None] >= np.arange(9, dtype=np.uint8)[:, None], axis=2)

    def divide(self, arrived: list[Lanes]) -> tuple[list[Lanes], list[Lanes]]:
        """As `portion` does: to the left and to the right."""
        parts = [(lanes.times, part) for lanes in arrived for part in self._going_left(lanes) if part.size]
        return [part for _, part in parts], [Lanes(times - part.times, *part[1:]) for times, part in parts]

    def _going_left(self, lanes: Lanes) -> tuple[Lanes, Lanes]:
        least, rest = divmod(lanes.times * self._ratio, WHOLE)
        ahead = self._from_rank(-((self._offset - (WHOLE - rest) * len(self._by_rank)) // WHOLE))
        ahead &= lanes.bits
        size = _size(ahead)
        return Lanes(least, lanes.size - size, lanes.bits ^ ahead), Lanes(least + 1, size, ahead)

    def _from_rank(self, rank: int) -> Numbers:
        """Those from the nearest bucket's edge, corrected by the few that lie between."""
        bucket = min((rank + self._width // 2) // self._width, _BUCKETS - 1)
        (high, middle, low), edge = self._at_least, bucket * self._width
        bits: Numbers = low[bucket & 7] & middle[bucket >> 3 & 7]
        bits |= middle[(bucket >> 3 & 7) + 1]
        bits &= high[bucket >> 6]
        bits |= high[(bucket >> 6) + 1]
        between = self._by_rank[min(rank, edge) : max(rank, edge)]
        np.bitwise_xor.at(bits, between >> 3, (128 >> (between & 7)).astype(np.uint8))
        return bits


def lanes_by_count(counts: Numbers) -> list[Lanes]:
    each = ((times, np.packbits(counts == times)) for times in range(int(counts.min()), int(counts.max()) + 1))
    return [Lanes(times, _size(bits), bits) for times, bits in each]


def merged(parts: list[Lanes]) -> list[Lanes]:
    by_times: dict[int, Lanes] = {}
    for part in parts:
        alike = by_times.get(part.times)
        by_times[part.times] = Lanes(part.times, part.size + alike.size, part.bits | alike.bits) if alike else part
    return list(by_times.values())


def _size(bits: Numbers) -> int:
    size: int = pa.Array.from_buffers(pa.bool_(), 8 * len(bits), [None, pa.py_buffer(bits)]).true_count
    return size
