"""The stored order, with one run of the rows for each rank."""

import numpy as np

from snapshot._read.plan.layout import Layout
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.window import Computed, Order, Window


class Contiguous:
    """It holds only for one rank's positions, and takes the size of its windows from `pace`."""

    def __init__(self, pace: Order, partition: Partition) -> None:
        self._pace, self._partition = pace, partition

    def window_at(self, position: int, layout: Layout) -> Window:
        window = self._pace.window_at(position, layout)
        assert window is not None
        return Computed(window.start, window.stop, lambda positions: self._rows_at(positions, layout.rows))

    def _rows_at(self, positions: Numbers, count: int) -> Numbers:
        partition, rank, ranks = self._partition, self._partition.rank, self._partition.world_size
        first = rank * (count // ranks) + min(rank, count % ranks) + partition.start // ranks
        steps, slots = np.divmod(positions - partition.start, partition.step)
        last, left = divmod(count - partition.start, partition.step)
        slots -= np.where(steps == last, rank * (left // ranks) + min(rank, left % ranks), rank * partition.batch)
        rows: Numbers = (first + steps * partition.batch + slots) % count  # only padding can lie outside
        return rows
