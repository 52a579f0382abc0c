"""An order whose batches have rows of like length, and its dealing. Nothing in it depends on the ranks."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.bucketing import POOL_BATCHES, BatchLimit, bucketed
from snapshot._read.plan.orders import EpochOrder, Shaped, decided
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.randomness import Numbers, key_of, running_total, runs
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.spans import NO_LIMIT, Picks, RankSpan, Wait

# A block at either end of a window is read for two. So the order beneath has many windows to one of these.
INNER_WINDOWS = 16
_SAMPLE_ROWS, _MOST_ROWS = 256, 1 << 22
_FIRST_BATCHES, _GROWTH = 32, 4  # of a window that may have to wait for a save


class LengthSettings(NamedTuple):
    limit: BatchLimit
    key: int | None  # None without a shuffle
    window_bytes: int
    may_grow: bool  # then nothing depends on how many rows there will be
    is_even: bool  # all the rows are known, and are cut into windows of one size
    kept_window: tuple[int, int] | None  # which a state was in; a mixture's `stop` may have cut it


class LengthWindow(NamedTuple):
    picks: Picks
    edges: Numbers  # the position of each batch, and then the window's end
    row_bytes: int
    too_long: Numbers  # the picks that are over the budget


@dataclasses.dataclass
class Planned:
    """What has been worked out for an epoch. Any thread may set a field."""

    sizes: tuple[int, int] | None = None  # of the first window, and of a full one
    window: LengthWindow | None = None  # the last
    batches: int | None = None


@dataclasses.dataclass
class LengthOrder:
    """Each window of another order, sorted. Its generators give a `Wait` wherever a running save lacks rows."""

    make_inner: Callable[[], EpochOrder]
    sources: Sequence[Shaped]
    lengths_of: Callable[[Picks], Numbers]
    settings: LengthSettings
    planned: Planned

    @functools.cached_property
    def inner(self) -> EpochOrder:
        return self.make_inner()

    def bounds(self, position: int) -> Generator[Wait, None, tuple[int, int]]:
        """Of a position's window, if the epoch does not end before."""
        low, high = self.settings.kept_window or (0, 0)
        if low <= position < high:
            return low, high
        size, full = self.planned.sizes = self.planned.sizes or (yield from self._sizes())
        start = 0
        while size < full and start + size <= position:
            start, size = start + size, min(size * _GROWTH, full)
        start += (position - start) // size * size
        return (max(start, high), start + size) if position >= high else (start, min(start + size, low))

    def _sizes(self) -> Generator[Wait, None, tuple[int, int]]:
        limit, _, window_bytes, may_grow, is_even, _ = self.settings
        if not (known := (yield from decided(self.inner, _SAMPLE_ROWS))):
            return limit.rows, limit.rows
        sample, batch = self.inner.pick(np.arange(known)), limit.rows
        lengths = self.lengths_of(sample)
        if limit.budget is not None:
            batch = min(limit.rows_in_a_batch(lengths), _MOST_ROWS // POOL_BATCHES)
        least = max(POOL_BATCHES, 2 * limit.least_pool(lengths)) * batch
        full = max(min(window_bytes // self._places(sample)[1], _MOST_ROWS), least, _SAMPLE_ROWS)
        count = self.inner.extent()[0]
        full = -(-count // -(-count // full)) if is_even else full
        first = min(max(_FIRST_BATCHES * batch, _SAMPLE_ROWS), full) if may_grow else full
        return -(-first // limit.rows) * limit.rows, -(-full // limit.rows) * limit.rows

    def window_at(self, position: int) -> Generator[Wait, None, LengthWindow | None]:
        """None past the epoch's end."""
        if (last := self.planned.window) and last.edges[0] <= position < last.edges[-1]:
            return last
        start, stop = yield from self.bounds(position)
        if position >= (stop := (yield from decided(self.inner, stop))):
            return None
        limit, key = self.settings[:2]
        picks = self.inner.pick(np.arange(start, stop))
        lengths, (blocks, row_bytes) = self.lengths_of(picks), self._places(picks)
        order, sizes = bucketed(lengths, blocks, limit, None if key is None else key_of(key, start), not start)
        too_long = np.flatnonzero(lengths[order] > (limit.budget or np.inf))
        window = self.planned.window = LengthWindow(
            picks.take(order), start + running_total(sizes), row_bytes, too_long
        )
        return window

    def _places(self, picks: Picks) -> tuple[Numbers, int]:
        """A number for each one's block, and their mean size."""
        blocks, size = np.empty_like(picks.rows), 0
        for source, mine, _ in grouped(picks.sources):
            layout, rows = self.sources[source].layout(), picks.rows[mine]
            counts = np.bincount(np.searchsorted(layout.starts, rows, "right") - 1)
            chunks = np.flatnonzero(counts)
            size += int((layout.sizes[chunks] * counts[chunks] // np.diff(layout.starts)[chunks]).sum())
            firsts = layout.blocks_of(chunks)["first"]
            blocks[mine] = firsts[np.searchsorted(firsts, rows, "right") - 1] + (key_of(source) >> 2)
        return blocks, max(size // len(picks.rows), 1)

    def between(self, start: int, stop: int) -> Generator[Wait, None, Picks]:
        found = [Picks.of(np.empty(0, np.int64))]
        while start < stop and (window := (yield from self.window_at(start))):
            found.append(window.picks.cut(start - window.edges[0], stop - window.edges[0]))
            start = int(window.edges[-1])
        return Picks.joined(found)

    def batches(self) -> Generator[Wait, None, int]:
        """Of all ranks. It plans the whole epoch."""
        if self.planned.batches is None:
            count = position = 0
            while window := (yield from self.window_at(position)):
                count, position = count + len(window.edges) - 1, int(window.edges[-1])
            self.planned.batches = count
        return self.planned.batches


def deal_batches(
    order: LengthOrder, partition: Partition, skipped: int, refuse: Callable[[Picks], None]
) -> Iterator[RankSpan | Wait]:
    """Each step is the next batch for each rank. `refuse` gets the rows that are over the budget."""
    held, edges, is_last = Picks.of(np.empty(0, np.int64)), np.array([partition.start]), False
    ranks, size, row_bytes = partition.world_size, order.settings.limit.rows, 1
    while not is_last:
        if window := (yield from order.window_at(int(edges[-1]))):
            refuse(window.picks.take(window.too_long[window.too_long >= edges[-1] - window.edges[0]]))
            held, row_bytes = (
                Picks.joined([held, window.picks.cut(edges[-1] - window.edges[0], None)]),
                window.row_bytes,
            )
            edges = np.append(edges, window.edges[window.edges > edges[-1]])
        known, is_complete = order.inner.extent()
        is_last, count = (is_complete and edges[-1] >= known) or not window, len(edges) - 1
        if partition.remainder == "drop":  # a step waits, so that the last one can end the epoch
            steps = (count - bool(count and known % size)) // ranks if is_last else max(count // ranks - 1, 0)
        else:
            steps = -(-count // ranks) if is_last else count // ranks
        if steps:
            span = _own_batches(held, edges, steps, partition, is_last)
            if skipped and len(span.ends):
                skipped = min(skipped, span.ends[0] - 1)
                span = span._replace(picks=span.picks.cut(skipped, None), ends=np.asarray(span.ends) - skipped)
            skipped, room = 0, order.settings.window_bytes * 5 // 4 // ranks
            yield from _in_parts(span, -(-len(span.picks.rows) * row_bytes // max(room, 1)))
        if not is_last:
            held, edges = held.cut(edges[steps * ranks] - edges[0], None), edges[steps * ranks :]


def _own_batches(held: Picks, edges: Numbers, steps: int, partition: Partition, is_last: bool) -> RankSpan:
    ranks, count, fills = partition.world_size, len(edges) - 1, partition.remainder in ("pad", "mask")
    firsts = np.arange(steps) * ranks
    own, positions = firsts + partition.rank, edges[np.minimum(firsts + ranks, count)]
    positions[-1] = edges[-1] if is_last else positions[-1]
    if has_none := own[-1] >= count:
        own[-1] = firsts[-1] + partition.rank % (count - firsts[-1])
        own, positions = (own, positions) if fills else (own[:-1], positions[:-1])
    sizes = edges[own + 1] - edges[own]
    places = runs(edges[own] - edges[0], sizes)
    real = len(places) - (sizes[-1] if has_none and fills else 0)
    if is_last and fills and (ranks > 1 or partition.remainder == "mask") and sizes[-1] < partition.batch:
        places = np.append(places, np.resize(places[-sizes[-1] :], partition.batch - sizes[-1]))
        sizes[-1] = partition.batch
    picks = held.take(places)._replace(is_repeat=np.arange(len(places)) >= real)
    return RankSpan(picks, np.cumsum(sizes), positions, NO_LIMIT)


def _in_parts(span: RankSpan, parts: int) -> Iterator[RankSpan]:
    """Of whole batches."""
    edges, step = np.append(0, span.ends), max(-(-len(span.ends) // max(parts, 1)), 1)
    for first in range(0, len(span.ends), step):
        own = edges[first : first + step + 1]
        yield RankSpan(
            span.picks.cut(own[0], own[-1]), own[1:] - own[0], span.positions[first : first + step], span.limit
        )
