"""The stored order, with one run of the rows for each rank."""

from dataclasses import dataclass

import numpy as np

from snapshot._read.plan.layout import Layout
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.window import Order, Window


class Contiguous:
    """It holds only for one rank's positions, and takes the size of its windows from `pace`."""

    def __init__(self, pace: Order, partition: Partition) -> None:
        self._pace, self._partition = pace, partition

    def window_at(self, position: int, layout: Layout) -> Window:
        window = self._pace.window_at(position, layout)
        assert window is not None
        return _Runs(window.start, window.stop, self._partition, layout.rows)


@dataclass(frozen=True)
class _Runs(Window):
    partition: Partition
    count: int

    def rows_at(self, positions: Numbers) -> Numbers:
        partition = self.partition
        rank, world_size = partition.rank, partition.world_size
        first = rank * (self.count // world_size) + min(rank, self.count % world_size) + partition.start // world_size
        steps, slots = np.divmod(positions - partition.start, partition.step)
        last, left = divmod(self.count - partition.start, partition.step)
        slots -= np.where(
            steps == last, rank * (left // world_size) + min(rank, left % world_size), rank * partition.batch
        )
        rows: Numbers = (first + steps * partition.batch + slots) % self.count  # only padding can lie outside
        return rows
