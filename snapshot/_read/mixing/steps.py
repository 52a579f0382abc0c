"""How the positions of a mixture fall to one rank."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snapshot._read.plan.layout import Layout
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.window import Window

_MOST_ROWS = 1 << 17  # of one rank in a window
_GROWTH, _AIM = 4, 0.9  # a window aims below its limit, so that few have to be tried again


def lanes_of(partition: Partition, lanes: int) -> Numbers:
    """Those that a rank's full steps draw on."""
    own = partition.rank * partition.batch + np.arange(partition.batch)
    if partition.step % lanes == 0:
        return np.unique((partition.start + own // (partition.step // lanes)) % lanes)
    period = math.gcd(lanes, partition.step * partition.stride)
    return np.flatnonzero((np.arange(lanes) - partition.start - own[0]) % period < partition.batch)


class MixtureOrder:
    """Its windows only pace the reading: whole steps, and more each time, until they fill a rank's memory for them."""

    def __init__(self, partition: Partition, lanes: int, fullness: Callable[[int, int], float]) -> None:
        """`fullness` tells how much of that memory the rows between two positions take."""
        self._partition, self._lanes, self._fullness = partition, lanes, fullness
        self._steps = 1

    def window_at(self, position: int, layout: Layout) -> Window | None:
        partition = self._partition
        whole = partition.end_of_step(layout.rows) - partition.step
        end, period = layout.rows if layout.complete else whole, partition.step * partition.stride
        while position < end:
            steps = min(self._steps, max(_MOST_ROWS // partition.batch, 1), -((position - end) // period))
            stop = min(position + steps * period, end)
            fullness = self._fullness(position, stop) / partition.stride
            self._steps = max(int(steps / max(fullness / _AIM, 1 / _GROWTH)), 1)
            if fullness <= 1 or steps == 1:
                return _ByLane(position, stop, partition, self._lanes, whole)
        return None


@dataclass(frozen=True)
class _ByLane(Window):
    """Where the global batch has grown to a multiple of the lanes, a step has each lane's rows side by side.

    So a rank still reads only its own run of lanes.
    """

    partition: Partition
    lanes: int
    whole: int  # the position after the last full step

    def rows_at(self, positions: Numbers) -> Numbers:
        depth, rest = divmod(self.partition.step, self.lanes)
        if rest or depth == 1:
            return positions
        slots = (positions - self.partition.start) % self.partition.step
        moved = positions - slots + slots % depth * self.lanes + slots // depth
        return np.where((self.partition.start <= positions) & (positions < self.whole), moved, positions)
