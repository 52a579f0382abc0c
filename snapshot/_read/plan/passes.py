"""Where in its source's order each draw of a mixture falls. A place counts on through the source's passes."""

import bisect
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.blend import Blend
from snapshot._read.plan.randomness import Numbers, runs


class _Pass(NamedTuple):
    number: int
    start: int  # the position at which it begins
    depths: Numbers  # how many rows each lane had taken by then
    firsts: Numbers  # each lane's first place in it
    room: Numbers  # and how many places the lane has


class EvenPasses:
    """Every row once in each pass, though some lanes draw on the source a little more often than others.

    A lane takes the places whose number it is, modulo the lanes, which lie in few blocks. Once any lane has none left,
    the draws take all that are left in turn, and the next pass begins level. Nothing depends on later positions.
    """

    def __init__(self, blend: Blend, source: int, rows: int, is_small: bool) -> None:
        """After its first pass, a small source goes in turn throughout: it has too many passes to find each one."""
        self._blend, self._source, self._rows, self._is_small = blend, source, rows, is_small
        self._lanes = blend.lanes
        self._last = self._pass(0, 0)

    def next_places(self, position: int) -> Numbers:
        """For each lane, about the lowest place that it has yet to take."""
        taken = self._blend.taken(position)[self._source]
        if self._is_small and taken.sum() >= self._rows:
            return np.full(self._lanes, taken.sum())
        current = self._pass_at(position, taken)
        places: Numbers = current.firsts + np.minimum(taken - current.depths, current.room) * self._lanes
        return places

    def places(self, positions: Numbers, depths: Numbers, start: int, stop: int) -> Numbers:
        """For draws on this source in [start, stop), given how many its lane has made before each."""
        taken, at_stop = (self._blend.taken(position)[self._source] for position in (start, stop))
        places, lanes = np.empty_like(positions), positions % self._lanes
        while start < stop:
            if self._is_small and taken.sum() >= self._rows:
                later = np.flatnonzero(positions >= start)
                places[later] = self._blend.drawn_before(positions[later], self._source)
                break
            current, end, taken_at_end = self._pass_at(start, taken), stop, at_stop
            if at_stop.sum() >= (current.number + 1) * self._rows:
                end = self._reaching((current.number + 1) * self._rows, start, stop)
                self._last = self._pass(current.number + 1, end)
                taken_at_end = self._last.depths
            mine = np.flatnonzero((start <= positions) & (positions < end))
            places[mine] = (current.firsts - current.depths * self._lanes)[lanes[mine]] + depths[mine] * self._lanes
            if (taken_at_end - current.depths > current.room).any():
                first, left = self._left_over(current, end)
                late = mine[positions[mine] >= first]
                before = (current.number + 1) * self._rows - len(left)
                places[late] = left[self._blend.drawn_before(positions[late], self._source) - before]
            start, taken = end, taken_at_end
        return places

    def _left_over(self, current: _Pass, stop: int) -> tuple[int, Numbers]:
        """The first position whose lane has no place left, and all the places that are left by then."""

        most = current.depths + current.room
        step, _, after = self._first_step(lambda taken: bool((taken > most).any()), current.start, stop)
        first = step + int(np.roll(after > most, -(step % self._lanes)).argmax())
        counts = self._blend.taken_from(self._source, first) - current.depths
        left = current.room - counts
        return first, np.sort(np.repeat(current.firsts, left) + runs(counts, left) * self._lanes)

    def _reaching(self, count: int, start: int, stop: int) -> int:
        """The first position with so many draws before it."""
        step, before, after = self._first_step(lambda taken: bool(taken.sum() >= count), start, stop)
        draws = np.flatnonzero(np.roll(after - before, -(step % self._lanes)))
        return step + int(draws[count - before.sum() - 1]) + 1

    def _first_step(self, holds: Callable[[Numbers], bool], start: int, stop: int) -> tuple[int, Numbers, Numbers]:
        """Of the steps from `start`, the first after which the lanes' counts are so; and those before and after it."""
        taken, steps = functools.partial(self._blend.taken_from, self._source), range(start, stop, self._lanes)
        step = steps[bisect.bisect_left(steps, True, key=lambda step: holds(taken(step + self._lanes)))]
        return step, taken(step), taken(step + self._lanes)

    def _pass_at(self, position: int, taken: Numbers) -> _Pass:
        number, last = int(taken.sum()) // self._rows, self._last
        if number != last.number:
            start = number and self._reaching(number * self._rows, last.start if number > last.number else 0, position)
            self._last = self._pass(number, start)
        return self._last

    def _pass(self, number: int, start: int) -> _Pass:
        lanes, base = np.arange(self._lanes), number * self._rows
        offsets = (lanes - base) % self._lanes
        depths = self._blend.taken_from(self._source, start) if start else np.zeros_like(lanes)
        return _Pass(number, start, depths, base + offsets, -((offsets - self._rows) // self._lanes))
