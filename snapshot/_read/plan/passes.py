"""Where in its source's order each draw of a mixture falls. A place counts on through the source's passes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.blend import Blend, Draws
from snapshot._read.plan.randomness import Numbers, runs

_FEW_DRAWS = 2048  # to list them is quicker than to search among them

_Point = tuple[int, int]  # a position, and the draws before it


class _Pass(NamedTuple):
    number: int
    start: int  # the position at which it begins
    depths: Numbers  # how many rows each lane had taken by then, in a type that just holds it
    least: int  # of those


class EvenPasses:
    """Every row once in each pass, though some lanes draw on the source a little more often than others.

    A lane takes the places whose number it is, modulo the lanes, which lie in few blocks. Once any lane has none left,
    the draws take all that are left in turn, and the next pass begins level. Nothing depends on later positions.
    """

    def __init__(self, blend: Blend, source: int, rows: int, is_small: bool) -> None:
        """After its first pass, a small source goes in turn throughout: it has too many passes to find each one."""
        self._blend, self._source, self._rows, self._is_small = blend, source, rows, is_small
        self._lanes = blend.lanes
        self._first = self._last = _Pass(0, 0, np.broadcast_to(np.int8(0), self._lanes), 0)

    def lowest_place(self, position: int, lanes: Numbers, taken: Numbers) -> int:
        """About the lowest that these lanes, which have taken so many rows, have yet to take."""
        drawn = int(self._blend.counts(position)[self._source])
        if self._is_small and drawn >= self._rows:
            return drawn
        current = self._pass_at(position, drawn // self._rows)
        firsts, room = self._places_in(current, lanes)
        return int((firsts + np.minimum(taken - current.depths[lanes], room) * self._lanes).min())

    def places(self, positions: Numbers, depths: Numbers, start: int, stop: int) -> Numbers:
        """For draws on this source in [start, stop), given how many its lane has made before each."""
        number, last = (int(self._blend.counts(position)[self._source]) // self._rows for position in (start, stop))
        places, lanes, most = np.empty_like(positions), positions % self._lanes, self._blend.most(stop)[self._source]
        while start < stop:
            mine = np.flatnonzero(positions >= start)  # those of later passes get their places later
            if self._is_small and number:
                places[mine] = self._blend.drawn_before(positions[mine], self._source)
                break
            current, number = self._pass_at(start, number), number + 1
            places[mine] = self._places_in(current, lanes[mine])[0]
            places[mine] += (depths[mine] - current.depths[lanes[mine]]) * self._lanes
            if number <= last or most - current.least > self._rows // self._lanes:
                late, left = self._left_over(current, stop)
                mine = mine[positions[mine] >= late[0]] if len(late) else late
                places[mine] = left.take(late.searchsorted(positions[mine]), mode="clip")
            start = stop if number > last else self._pass_at(stop, number).start
        return places

    def _places_in(self, current: _Pass, lanes: Numbers) -> tuple[Numbers, Numbers]:
        """The first that each of these lanes has, and how many."""
        offsets = (lanes - current.number * self._rows) % self._lanes
        return current.number * self._rows + offsets, -((offsets - self._rows) // self._lanes)

    def _left_over(self, current: _Pass, stop: int) -> tuple[Numbers, Numbers]:
        """Its draws before `stop`, from the first whose lane has no place left; and all the places left by then."""
        firsts, room = self._places_in(current, np.arange(self._lanes))
        most = current.depths + room
        taken, positions, depths = self._ending(current.number, current, stop, lambda taken: bool((taken > most).any()))
        lanes = positions % self._lanes
        first = int(np.append(depths >= most[lanes], True).argmax())
        counts = taken + np.bincount(lanes[:first], minlength=self._lanes) - current.depths
        return positions[first:], np.sort(np.repeat(firsts, room - counts) + runs(counts, room - counts) * self._lanes)

    def _pass_at(self, position: int, number: int) -> _Pass:
        """Which has begun by that position."""
        if number < self._last.number:
            self._last = self._first
        if number > self._last.number:
            self._ending(number - 1, self._last, position, lambda _: False)
        return self._last

    def _ending(self, number: int, since: _Pass, stop: int, is_late: Callable[[Numbers], bool]) -> Draws:
        """A pass's last draws before `stop`, from before the lanes' counts are late. Its end begins the next one."""
        total, high = (number + 1) * self._rows, (stop, int(self._blend.counts(stop)[self._source]))
        low, _ = self._narrowed(
            (since.start, since.number * self._rows), high, lambda taken: taken.sum() >= total or is_late(taken)
        )
        _, high = self._narrowed(low, high, lambda taken: taken.sum() >= total)
        taken, positions, depths = self._blend.draws(self._source, low[0], high[0])
        positions, depths = positions[: total - low[1]], depths[: total - low[1]]
        if high[1] >= total:
            after = taken + np.bincount(positions % self._lanes, minlength=self._lanes)
            after = after.astype(np.min_scalar_type(-1 - after.max()))
            self._last = _Pass(number + 1, int(positions[-1]) + 1, after, int(after.min()))
        return Draws(taken, positions, depths)

    def _narrowed(self, low: _Point, high: _Point, holds: Callable[[Numbers], bool]) -> tuple[_Point, _Point]:
        """To few draws, around where the lanes' counts come to be so."""
        while high[1] - low[1] > max(_FEW_DRAWS, self._lanes):
            taken = self._blend.taken_from(self._source, middle := (low[0] + high[0]) // 2)
            low, high = (low, (middle, int(taken.sum()))) if holds(taken) else ((middle, int(taken.sum())), high)
        return low, high
