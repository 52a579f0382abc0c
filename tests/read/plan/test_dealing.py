import itertools

import numpy as np
import pytest

from snapshot._read.plan.dealing import deal
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.spans import Picks


class Backwards:
    """An order with windows of 7 positions."""

    def __init__(self, rows):
        self.rows = rows

    def extent(self):
        return self.rows, True

    def end_of_window(self, position):
        return min(position + 7, self.rows)

    def pick_to_read(self, positions):
        return Picks.of(self.rows - 1 - positions), None


def batches_of(spans):
    held = []
    for span in spans:
        lines = list(zip(span.picks.rows.tolist(), span.picks.is_repeat.tolist(), strict=True))
        for (start, stop), position in zip(itertools.pairwise([0, *span.ends]), span.positions, strict=True):
            yield min(position, span.limit), held + lines[start:stop]
            held = []
        held += lines[max(span.ends, default=0) :]


@pytest.mark.parametrize("remainder", ["keep", "pad", "mask", "drop"])
def test_each_step_has_its_rows_once_and_ends_at_its_position(remainder):
    for rows, world, batch, start in itertools.product([3, 24, 53], [1, 2, 5], [1, 4, 9], [0, 2]):
        partitions = [Partition(batch, rank, world, remainder, False, start) for rank in range(world)]
        ranks = [dict(batches_of(deal(Backwards(rows), partition))) for partition in partitions]
        assert list(map(len, ranks)) == [partition.batches(rows) for partition in partitions]
        edges = [*range(start, rows + 1, batch * world), *[rows] * (remainder != "drop")]
        for first, after in itertools.pairwise(np.unique(edges).tolist()):
            step = [row for rank in ranks for row, is_repeat in rank.get(after, []) if not is_repeat]
            assert step == list(range(rows))[::-1][first:after]
