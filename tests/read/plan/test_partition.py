import dataclasses
import itertools

import numpy as np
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


@pytest.mark.parametrize("lanes", [1, 6, 64, 96, 256])
@pytest.mark.parametrize(("batch", "world"), [(1, 5), (3, 4), (16, 3), (32, 7), (32, 9), (32, 16)])
def test_a_step_keeps_its_rows_whatever_lanes_the_epoch_began_with(lanes, batch, world):
    step, start = batch * world, 5 * lanes + 3
    rows, ranks = start + 11 * step + 2, []
    for rank in range(world):
        partition = Partition(batch, rank, world, "keep", True, start, lanes=lanes, regroups=True)
        cuts = [*range(start, rows, 150), rows]
        mine = np.concatenate([partition.dealt(a, b, rows) for a, b in itertools.pairwise(cuts)])
        assert (mine == partition.by_lane(partition.positions(start, rows, rows), rows)).all()
        assert np.isin(mine[: 11 * batch] % lanes, partition.own_lanes()).all()
        later = dataclasses.replace(partition, start=start + step, stride=2)  # a resume, or a worker
        assert (later.dealt(later.start, rows, rows)[:batch] == mine[batch : 2 * batch]).all()
        ranks.append(mine[: 11 * batch].reshape(11, batch))
    assert (np.sort(np.hstack(ranks)).ravel() == np.arange(start, start + 11 * step)).all()


@pytest.mark.parametrize(("before", "after"), [(8, 7), (8, 6), (8, 5), (7, 8), (8, 12), (64, 56), (1024, 1023)])
@pytest.mark.parametrize("batch", [1, 8, 32, 128])
def test_on_other_ranks_each_keeps_to_few_lanes(before, after, batch):
    lanes = before * batch
    for rank in (0, 1, after // 2, after - 1):
        own = Partition(batch, rank, after, "pad", True, 3 * lanes, lanes=lanes, regroups=True).own_lanes()
        assert len(own) <= 1.2 * lanes / after + 3
