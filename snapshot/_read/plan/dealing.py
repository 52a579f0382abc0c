"""An order dealt to one rank, in batches of one size."""

from collections.abc import Iterator

import numpy as np

from snapshot._read.plan.orders import EpochOrder
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.spans import NO_LIMIT, Picks, RankSpan, Wait


def deal(
    order: EpochOrder, partition: Partition, skipped: int = 0, end: int | None = None
) -> Iterator[RankSpan | Wait]:
    """From `partition.start` to the position `end`, without the rank's first `skipped` rows."""
    (known, is_complete), position, is_eager = order.extent(), partition.start, partition.takes_rows_as_they_come
    dealt = 0  # to this rank, with those that it skips
    while (position < known or not is_complete) and (end is None or position < end):
        window_end = order.end_of_window(position) if position < known else None
        stop = position if window_end is None else window_end
        if not is_complete and not is_eager:  # whether a step is the short last one decides who gets its rows
            stop = min(stop, partition.end_of_step(known) - partition.step)
        if stop <= position or (partition.shuffled and stop != window_end):
            yield order.wait()._replace(if_it_fails=_short_batch(partition, dealt, known) if is_eager else None)
            known, is_complete = order.extent()
            continue
        stop = stop if end is None else min(stop, end)
        positions = np.arange(position, stop) if is_eager else partition.dealt(position, stop, known)
        repeats = partition.padded_rows(known) if is_complete and stop == known else 0
        if repeats:
            positions = np.append(positions, partition.by_lane(np.full(repeats, partition.padding(known)), known))
        first, dealt, position = max(dealt, skipped), dealt + len(positions), stop
        if first < dealt:
            picks, stocked = order.pick_to_read(positions[first - dealt :])
            del positions  # with tiny rows, these arrays outweigh the rows
            if repeats:
                picks = picks._replace(is_repeat=np.arange(first, dealt) >= dealt - repeats)
            yield _span(partition, picks, first, known)._replace(stocked=stocked)
            del picks, stocked
    if skipped < dealt and (last := _short_batch(partition, dealt, known)):
        yield last


def _span(partition: Partition, picks: Picks, dealt: int, known: int) -> RankSpan:
    """`dealt` rows came before these."""
    steps, rest = divmod(dealt, partition.batch)
    ends, period = range(partition.batch - rest, len(picks.rows) + 1, partition.batch), partition.period
    after = partition.start + (steps + 1) * period
    limit = known if partition.stride == 1 else NO_LIMIT  # a worker's position is that of its next turn
    return RankSpan(picks, ends, range(after, after + len(ends) * period, period), limit)


def _short_batch(partition: Partition, dealt: int, known: int) -> RankSpan | None:
    if not dealt % partition.batch or partition.remainder == "drop":
        return None
    after = partition.start + -(-dealt // partition.batch) * partition.period
    return _span(partition, Picks.of(np.empty(0, np.int64)), dealt, known)._replace(
        ends=range(1), positions=np.array([after])
    )
