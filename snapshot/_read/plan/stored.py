"""The orders that follow the stored one, and so can start before the save ends."""

import bisect

import numpy as np

from snapshot._read.plan.layout import Layout, clipped, in_runs, row_at_weight, share
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._read.plan.window import ShuffledWindow, Window

_FIRST_READ_BYTES, _GROWTH = 1 << 20, 4
_FEWEST_LIVE_ROWS, _FEWEST_LIVE_STEPS = 32, 2


class _Scale:
    """Finds how far a weight of rows reaches."""

    def __init__(self, layout: Layout, shuffle_bytes: int) -> None:
        self.layout, self._before = layout, running_total(layout.weights(shuffle_bytes))

    def reach(self, start: int, weight: int) -> int | None:
        """The row that lies `weight` after row `start`, or None if it is not there yet."""
        starts, before = self.layout.starts, self._before
        chunk = int(np.searchsorted(starts, start, "right")) - 1
        inside = share(before[chunk + 1] - before[chunk], start - starts[chunk], starts[chunk + 1] - starts[chunk])
        mark = int(before[chunk] + inside) + weight
        return int(row_at_weight(starts, before, np.asarray(mark))) if mark < before[-1] else None


class StoredOrder:
    """No shuffle. Its windows only pace the reading: each is several times the last, up to `most_bytes`.

    `row_bytes` is the most that a row takes, where that is known. A layout's sizes count columns that are not read.
    """

    def __init__(self, most_bytes: int, first_bytes: int = _FIRST_READ_BYTES, row_bytes: int | None = None) -> None:
        self._most_bytes, self._bytes, self._row_bytes = most_bytes, first_bytes, row_bytes
        self._scale: _Scale | None = None

    def window_at(self, position: int, layout: Layout) -> Window:
        if self._scale is None or self._scale.layout is not layout:
            self._scale = _Scale(layout, self._most_bytes)
        chunk = int(np.searchsorted(layout.starts, position, "right")) - 1
        block = int(layout.sizes[chunk] // layout.block_counts[chunk])  # it is read whole in any case
        self._bytes = max(self._bytes, min(block + block // 2, self._most_bytes))
        stop = self._scale.reach(position, self._bytes)
        if stop is not None and self._row_bytes:
            stop = min(max(stop, position + self._bytes // self._row_bytes), layout.rows)
        self._bytes = min(_GROWTH * self._bytes, self._most_bytes)
        return Window(position, layout.rows if stop is None else max(stop, position + 1))


class LiveShuffle:
    """Windows in stored order, each half as long as all before it, until they fill the buffer.

    No window depends on rows that come after it, so ranks agree however much of the save each has seen.
    """

    def __init__(self, epoch_key: int, shuffle_bytes: int, lanes: int, coarse: bool = False) -> None:
        self._key, self._bytes, self._lanes, self._is_coarse = epoch_key, shuffle_bytes, lanes, coarse
        self._fewest_rows = max(_FEWEST_LIVE_STEPS, -(-_FEWEST_LIVE_ROWS // lanes)) * lanes
        self._cuts = [0]
        self._scale: _Scale | None = None

    def window_at(self, position: int, layout: Layout) -> Window | None:
        if self.decided(layout, position) <= position:
            return None
        after = bisect.bisect_right(self._cuts, position)
        start, stop = self._cuts[after - 1 : after + 1]
        blocks = _blocks_between(in_runs(layout, self._bytes), start, stop)
        is_coarse = self._is_coarse or layout.rows_span_blocks
        return ShuffledWindow(start, stop, blocks, self._lanes, self._key, False, is_coarse)

    def decided(self, layout: Layout, position: int) -> int:
        """How many positions have their rows by now. It looks no further than the window of `position`."""
        if self._scale is None or self._scale.layout is not layout:
            self._scale = _Scale(layout, self._bytes)
        while self._cuts[-1] <= position and self._cuts[-1] < layout.rows:
            stop = self._stop_of(self._cuts[-1], self._scale)
            if stop > layout.rows and not layout.complete:
                break
            self._cuts.append(min(stop, layout.rows))
        return self._cuts[-1]

    def _stop_of(self, start: int, scale: _Scale) -> int:
        rows = max(self._fewest_rows, start // 2 // self._lanes * self._lanes)
        full = scale.reach(start, self._bytes)
        if full is not None:
            rows = min(rows, max((full - start) // self._lanes, 1) * self._lanes)
        return start + rows


def _blocks_between(layout: Layout, start: int, stop: int) -> Numbers:
    chunks = np.arange(np.searchsorted(layout.starts, start, "right") - 1, np.searchsorted(layout.starts, stop))
    return clipped(layout.blocks_of(chunks), start, stop)
