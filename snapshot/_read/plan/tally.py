"""How many rows very many lanes take from each source of a mixture, without a count for every source and lane.

At any fork, the lanes' counts are within a few of each other. So a set of lanes, as bits, stands for each count.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._read.plan.portions import WHOLE
from snapshot._read.plan.randomness import Numbers

_BASE = 12  # a fork's lanes, by rising phase, lie in buckets whose numbers have two such digits

Group = tuple[int, int, Numbers]  # the lanes that have come to a node equally often: how often, how many, and which


class Fork(NamedTuple):
    """Lane `n` has the phase `(rank[n] * WHOLE + offset) // lanes`. A child is a fork's number, or `~source`."""

    ratio: int
    left: int
    right: int
    offset: int


class Tally:
    def __init__(self, forks: list[Fork], phases: Numbers) -> None:
        self._forks, self._lanes = forks, phases.shape[1]
        self._width, lanes = -(-self._lanes // _BASE**2), np.arange(self._lanes)
        # The lanes whose high digit is at least 0, 1, ... _BASE, and then those whose low digit is.
        at_least = _no_lanes(self._lanes, len(forks), 2 * _BASE + 1)
        # By rank, where each lane's bit is.
        bytes_, masks = (lanes >> 3).astype(np.min_scalar_type(lanes[-1] >> 3)), (128 >> lanes % 8).astype(np.uint8)
        self._tables = []
        for fork, own_phases, sets in zip(forks, phases, at_least, strict=True):
            ranks = (own_phases.astype(np.int64) * self._lanes + (self._lanes - 1 - fork.offset)) // WHOLE
            buckets, by_rank = (ranks // self._width).astype(np.uint8), np.empty_like(ranks)
            by_rank[ranks], low = lanes, buckets - buckets // _BASE * _BASE
            for digit in range(_BASE):
                _put(sets[digit], buckets >= digit * _BASE)
                _put(sets[_BASE + 1 + digit], low >= digit)
            self._tables.append((list(sets), bytes_.take(by_rank), masks.take(by_rank)))

    def counts(self, steps: int, more: Numbers) -> Iterator[tuple[int, int]]:
        """Each source and its rows, once each lane has taken `steps + more[lane]` steps."""
        alike = {steps + each: more == each for each in range(int(more.min()), int(more.max()) + 1)}
        lanes, width, ahead = self._lanes, self._width, _no_lanes(self._lanes)
        groups = [(times, int(np.count_nonzero(some)), _put(_no_lanes(lanes), some)) for times, some in alike.items()]
        waiting, as_bytes = [(len(self._forks) - 1, groups)], ahead.view(np.uint8)
        as_arrow = pa.Array.from_buffers(pa.bool_(), 8 * len(as_bytes), [None, pa.py_buffer(as_bytes)])
        while waiting:
            number, groups = waiting.pop()
            (ratio, left, right, offset), (at_least, bytes_, masks) = self._forks[number], self._tables[number]
            lefts: list[Group] = []
            rights: list[Group] = []
            for times, size, bits in _merged(groups):
                least, rest = divmod(times * ratio, WHOLE)
                # From this rank on, `portion` sends one more left: those from a bucket's edge, and the few between.
                rank = -((offset - (WHOLE - rest) * lanes) // WHOLE)
                bucket = min((rank + width // 2) // width, _BASE**2 - 1)
                (high, low), edge = divmod(bucket, _BASE), bucket * width
                np.bitwise_and(at_least[high], at_least[_BASE + 1 + low], ahead)
                ahead |= at_least[high + 1]
                flip, few = (np.add, slice(rank, edge)) if rank < edge else (np.subtract, slice(edge, rank))
                flip.at(as_bytes, bytes_[few].astype(np.intp), masks[few])  # far quicker than that of `bitwise_xor`
                ahead &= bits
                count = as_arrow.true_count
                more_left, others = (ahead.copy(), bits ^ ahead) if left >= 0 or right >= 0 else (bits, bits)
                lefts += (least, size - count, others), (least + 1, count, more_left)
                rights += (times - least, size - count, others), (times - least - 1, count, more_left)
            for child, groups in (left, lefts), (right, rights):
                if child < 0:
                    yield ~child, sum([times * size for times, size, _ in groups])
                else:
                    waiting.append((child, groups))


def _no_lanes(lanes: int, *shape: int) -> Numbers:
    """Empty sets. Each begins on a line of the processor's cache, or every other load would span two."""
    memory = np.zeros(math.prod(shape) * -(-lanes // 512) * 8 + 8, np.uint64)
    return memory[-memory.ctypes.data % 64 // 8 :][: len(memory) - 8].reshape(*shape, -1)


def _put(bits: Numbers, flags: Numbers) -> Numbers:
    bits.view(np.uint8)[: -(-len(flags) // 8)] = np.packbits(flags)
    return bits


def _merged(groups: list[Group]) -> list[Group]:
    by_times: dict[int, Group] = {}
    for times, size, bits in groups:
        if size:
            alike = by_times.get(times)
            by_times[times] = (times, size + alike[1], bits | alike[2]) if alike else (times, size, bits)
    return list(by_times.values())
