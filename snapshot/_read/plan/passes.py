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
        self._last = _Pass(0, 0, np.broadcast_to(np.int8(0), self._lanes), 0)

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
            if self._is_small and number:
                later = np.flatnonzero(positions >= start)
                places[later] = self._blend.drawn_before(positions[later], self._source)
                break
            current, number = self._pass_at(start, number), number + 1
            end = stop if number > last else self._pass_at(stop, number).start
            mine = np.flatnonzero((start <= positions) & (positions < end))
            firsts, _ = self._places_in(current, lanes[mine])
            places[mine] = firsts + (depths[mine] - current.depths[lanes[mine]]) * self._lanes
            if most - current.least > self._rows // self._lanes and (over := self._left_over(current, end)):
                late, left = mine[positions[mine] >= over[0]], over[1]
                turns = self._blend.drawn_before(positions[late], self._source)
                places[late] = left[turns - (number * self._rows - len(left))]
            start = end
        return places

    def _places_in(self, current: _Pass, lanes: Numbers) -> tuple[Numbers, Numbers]:
        """The first that each of these lanes has, and how many."""
        offsets = (lanes - current.number * self._rows) % self._lanes
        return current.number * self._rows + offsets, -((offsets - self._rows) // self._lanes)

    def _left_over(self, current: _Pass, stop: int) -> tuple[int, Numbers] | None:
        """The first position whose lane has no place left, and all the places that are left by then."""
        firsts, room = self._places_in(current, np.arange(self._lanes))
        most = current.depths + room
        if (self._blend.taken_from(self._source, stop) <= most).all():
            return None
        step, _, after = self._first_step(lambda taken: bool((taken > most).any()), current.start, stop)
        first = step + int(np.roll(after > most, -(step % self._lanes)).argmax())
        counts = self._blend.taken_from(self._source, first) - current.depths
        return first, np.sort(np.repeat(firsts, room - counts) + runs(counts, room - counts) * self._lanes)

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

    def _pass_at(self, position: int, number: int) -> _Pass:
        """Which has begun by that position."""
        if number != (last := self._last).number:
            start = number and self._reaching(number * self._rows, last.start if number > last.number else 0, position)
            depths = self._blend.taken_from(self._source, start)
            self._last = _Pass(number, start, depths.astype(np.min_scalar_type(-1 - depths.max())), depths.min())
        return self._last
