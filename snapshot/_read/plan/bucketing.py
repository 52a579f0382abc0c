"""One window's rows as batches of like length.

The window is cut into lanes, each of its own blocks, and the lanes take turns by batch. So on any number of ranks that
divides the lanes, a rank reads only its own. A lane is cut at random into pools, and each pool is sorted by length.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.randomness import Numbers, hashes, key_of, permutation, running_total, runs

POOL_BATCHES = 128  # where there are rows to spare
_PADDED_ONE_IN, _FEWEST_BATCHES, _MOST_BATCHES = 25, 32, 256  # for the least pool
_LEAST_POOLS = 24  # with few pools, each epoch would have much the same batches
_LEAST_BLOCKS_IN_A_LANE = 14  # and likewise with few blocks
_LANES = (1, 2, 4, 8, 16, 32, 64, 192, 384, 768, 1536, 3072)
_COST_BITS = 24


class BatchLimit(NamedTuple):
    rows: int
    budget: float | None  # in place of `rows`

    def batches_in(self, lengths: Numbers) -> int:
        """About."""
        if self.budget is None:
            return len(lengths) // self.rows
        return int(_costs(lengths, self.budget).sum() >> _COST_BITS)

    def least_pool(self, lengths: Numbers) -> int:
        """The batches that a pool needs for little padding, which falls in proportion and rises with the spread."""
        ranked = np.sort(lengths[:: len(lengths) // 4096 + 1])
        if not (longest := float(ranked[-1])):
            return _FEWEST_BATCHES
        if self.budget is None:
            spread = (longest - float(ranked[0])) * len(ranked) / math.fsum(ranked.tolist())
        else:  # the logarithm of longest over shortest, by sums that round alike on every machine
            spread = math.fsum((2 * np.diff(ranked := ranked[ranked > 0]) / (ranked[1:] + ranked[:-1])).tolist())
        return min(max(int(spread * _PADDED_ONE_IN / 2), _FEWEST_BATCHES), _MOST_BATCHES)

    def rows_in_a_batch(self, lengths: Numbers) -> int:
        """About, under a budget."""
        assert self.budget is not None
        return (len(lengths) << _COST_BITS) // max(int(_costs(lengths, self.budget).sum()), 1)


def _costs(lengths: Numbers, budget: float) -> Numbers:
    """Shares of the budget, as whole numbers, which add up alike on every machine."""
    costs: Numbers = (np.minimum(lengths / budget, 1) * (1 << _COST_BITS)).astype(np.int64)
    return costs


def bucketed(
    lengths: Numbers, blocks: Numbers, limit: BatchLimit, key: int | None, is_first: bool
) -> tuple[Numbers, Numbers]:
    """The rows' new order, and the size of each batch. With no `key`, each lane goes from long to short."""
    spare = len(lengths) % limit.rows  # an epoch's one short batch comes last
    count = len(lengths) - spare
    if not count:
        return np.arange(spare), np.array([spare])
    batches, blocks = limit.batches_in(lengths), hashes(blocks[:count], key or 0)
    least = limit.least_pool(lengths)
    pool = max(min(batches // _LEAST_POOLS, POOL_BATCHES) if is_first else POOL_BATCHES, least)
    by_block = np.argsort(blocks, kind="stable")
    block_count = 1 + int(np.count_nonzero(np.diff(blocks[by_block])))
    most = min(batches // least, block_count // _LEAST_BLOCKS_IN_A_LANE) if 2 * block_count < count else 1
    lanes = max(each for each in _LANES if each <= max(most, 1))
    orders, sizes = [], []
    for number, rows in enumerate(_in_parts(by_block, lanes, lengths, limit)):
        pools = 1 if key is None else max(batches // lanes // pool, 1)
        rows = np.sort(rows) if key is None else rows[permutation(len(rows), key_of(key, "pools", number))]
        ranked = [each[np.argsort(-lengths[each], kind="stable")] for each in _in_parts(rows, pools, lengths, limit)]
        orders += ranked
        sizes.append(np.concatenate([_batch_sizes(lengths[each], limit) for each in ranked]))
    if limit.budget is not None:
        sizes = [_halved(each, max(map(len, sizes))) for each in sizes]
    turns = [np.arange(len(s)) if key is None else permutation(len(s), key_of(key, n)) for n, s in enumerate(sizes)]
    turn_order, counts = np.argsort(np.concatenate(turns), kind="stable"), np.concatenate(sizes)
    order = np.concatenate(orders)[runs(running_total(counts)[turn_order], counts[turn_order])]
    counts = counts[turn_order]
    return np.append(order, np.arange(count, count + spare)), np.append(counts, spare) if spare else counts


def _in_parts(rows: Numbers, parts: int, lengths: Numbers, limit: BatchLimit) -> list[Numbers]:
    """Of about as many batches each. The first ones have more."""
    numbers = np.arange(parts + 1)
    if limit.budget is None:
        each, rest = divmod(len(rows) // limit.rows, parts)
        edges = (numbers * each + np.minimum(numbers, rest)) * limit.rows
    else:
        costs = running_total(_costs(lengths[rows], limit.budget) + 1)
        edges = np.append(np.searchsorted(costs, costs[-1] // parts * numbers[:-1]), len(rows))
    return [rows[start:stop] for start, stop in itertools.pairwise(edges.tolist()) if start < stop]


def _batch_sizes(falling: Numbers, limit: BatchLimit) -> Numbers:
    if limit.budget is None:
        return np.full(len(falling) // limit.rows, limit.rows)
    sizes, done = [], 0
    while left := len(falling) - done:
        longest = falling.item(done)
        sizes.append(left if left * longest <= limit.budget else max(int(limit.budget // longest), 1))
        done += sizes[-1]
    return np.array(sizes)


def _halved(sizes: Numbers, count: int) -> Numbers:
    """With its largest batches cut in two until there are so many, or the lanes would fall out of step."""
    largest = np.sort(np.argsort(-sizes, kind="stable")[: count - len(sizes)])
    largest = largest[sizes[largest] > 1]
    halves, sizes = sizes[largest] // 2, sizes.copy()
    sizes[largest] -= halves
    return np.insert(sizes, largest, halves)
