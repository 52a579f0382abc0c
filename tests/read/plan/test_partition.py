import itertools

import pytest

from snapshot._read.plan.partition import Partition


def positions_of(partition, rows, pace):
    cuts = [*range(partition.start, rows, pace), rows]
    mine = [p for a, b in itertools.pairwise(cuts) for p in partition.positions(a, b, rows).tolist()]
    return mine, partition.padding(rows)


@pytest.mark.parametrize("remainder", ["keep", "pad", "drop"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_ranks_and_workers_cover_the_positions(remainder, shuffled):
    grid = itertools.product([0, 1, 5, 63, 64, 200, 517], [1, 2, 3, 8, 64], [1, 4, 7], [1, 3])
    for rows, world, batch, workers in grid:
        step, seen, repeats, steps, sizes = batch * world, [], 0, [], []
        for rank in range(world):
            steps.append(0)
            sizes.append(0)
            for worker in range(workers):
                partition = Partition(batch, rank, world, remainder, shuffled, worker * step, workers)
                mine, padding = positions_of(partition, rows, 150)
                assert padding is None or 0 <= padding < rows
                assert partition.batches(rows) == -(-(len(mine) + (padding is not None)) // batch)
                seen += mine
                repeats += padding is not None
                steps[-1] += partition.batches(rows)
                sizes[-1] += len(mine) + (padding is not None)
        assert sorted(seen) == list(range(rows - rows % step if remainder == "drop" else rows))
        assert repeats == (-rows % world if remainder == "pad" else 0)
        assert max(sizes) - min(sizes) <= (remainder == "keep")
        assert (len(set(steps)) > 1) == Partition(batch, 0, world, remainder, shuffled).is_uneven(rows)
