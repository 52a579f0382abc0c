"""An epoch of a mixture."""

import bisect
import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.blend import Blend, Stage
from snapshot._read.plan.orders import OrderSettings, Shaped
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.passes import EvenPasses
from snapshot._read.plan.randomness import Numbers, key_of
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.source_order import SourceOrder, SourceSettings
from snapshot._read.plan.spans import Picks, Stocked, Wait
from snapshot._read.plan.stages import no_rows, window_bytes
from snapshot._read.plan.state import Regrouping
from snapshot._read.plan.stocking import SourceStocks
from snapshot._read.plan.weighting import Weights

_LEAST_WINDOW_BYTES, _MOST_WINDOW_BYTES = 1 << 20, 32 << 20  # what a rank takes from its sources at a time
_MOST_ROWS = 1 << 17  # of one rank in a window
ENDLESS = 2**60
_GROWTH, _AIM = 4, 0.9  # a window aims below its limit, so that few have to be tried again


class Mixing(NamedTuple):
    sources: Mapping[str, Shaped]
    growing: list[str]  # the others are not even counted until their first row is due
    stages: list[Stage]
    blend: Blend
    regroupings: Sequence[Regrouping]
    stop: int
    is_contiguous: bool
    has_even_passes: bool
    at_once: Callable[[Sequence[Callable[[], None]]], None]  # makes calls that may each ask a store for a layout
    banded: Container[str]
    weights: Callable[[str], Callable[[], Weights] | None]  # of a source's rows


def window_room(shuffle_bytes: int, world_size: int) -> int:
    return min(max(shuffle_bytes // 8 // world_size, _LEAST_WINDOW_BYTES), _MOST_WINDOW_BYTES)


class MixtureOrder:
    """An `EpochOrder`. `partition` sizes its windows and its stocks."""

    def __init__(self, mixing: Mixing, settings: OrderSettings, partition: Partition) -> None:
        self._mixing, self._partition, self._lanes = mixing, partition, settings.lanes
        self._names, ranks = list(mixing.sources), partition.world_size
        self._blend, self._room = mixing.blend, window_room(settings.shuffle_bytes, ranks)
        self._orders: dict[int, SourceOrder] = {}
        for name, size in window_bytes(settings.shuffle_bytes, mixing.stages).items():
            key = key_of(settings.seed, settings.epoch, "source", name)
            source, how = (
                self._names.index(name),
                (ranks, name in mixing.banded, mixing.regroupings, mixing.weights(name)),
            )
            own = SourceSettings(settings.shuffle, key, size, self._lanes, ranks * mixing.is_contiguous, *how)
            self._orders[source] = SourceOrder(mixing.sources[name], own, partial(self._blend.taken_from, source))
        lanes = self._own_lanes = partition.own_lanes()
        is_own = np.bincount(lanes, minlength=self._lanes) > 0
        self._stocks = {n: SourceStocks(n, order, lanes, is_own) for n, order in self._orders.items()}
        self._taken = lru_cache(4)(partial(self._blend.taken, lanes=lanes))
        stages = [stage for stage in mixing.stages if stage.first_row < mixing.stop]
        self._ends = [*(stage.first_row for stage in stages[1:]), mixing.stop]
        self._last_stages = {name: number for number, stage in enumerate(stages) for name, _ in stage.weights}
        self._passes: dict[int, EvenPasses | None] = {}
        self._growing = [source for source in self._orders if self._names[source] in mixing.growing]
        self._known, self._is_complete, self._wait = partition.start, False, Wait(0, 0)
        self._steps = 1  # of the next window

    def extent(self) -> tuple[int, bool]:
        """It reaches up to the first position whose source lacks its row."""
        end, seen = self._mixing.stop, {source: self._orders[source].layout().rows for source in self._growing}
        available = {source: self._orders[source].available() for source in self._growing}
        growing = self._growing = [source for source, count in available.items() if count < math.inf]

        def lacks(source: int, position: int) -> bool:
            if self._blend.most(position)[source] * self._lanes <= available[source]:
                return False
            lasts = (self._blend.taken_from(source, position) - 1) * self._lanes + np.arange(self._lanes)
            return bool(lasts.max() >= available[source])

        def any_lacks(position: int) -> bool:
            return any(lacks(source, min(position, end)) for source in growing)

        low, step = self._known if growing else end, 1
        while low < end and not any_lacks(low + step):
            low, step = low + step, step * 2
        if low < end:
            low += bisect.bisect_left(range(low + 1, low + step), True, key=any_lacks)
            self._wait = next(Wait(source, seen[source] + 1) for source in growing if lacks(source, low + 1))
        self._known, self._is_complete = min(low, end), low >= end
        return self._known, self._is_complete

    def wait(self) -> Wait:
        return self._wait

    def end_of_window(self, position: int) -> int | None:
        """Windows only pace the reading: whole steps, and more each time, until they fill a rank's room."""
        partition = self._partition
        end = self._known if self._is_complete else partition.end_of_step(self._known) - partition.step
        while position < end:
            steps = min(self._steps, max(_MOST_ROWS // partition.batch, 1), -((position - end) // partition.period))
            stop = min(position + steps * partition.period, end)
            if steps == 1:  # whatever it weighs, so the first batch waits for no count over all the lanes
                self._steps = max(self._steps, _GROWTH)
                return stop
            fullness = self._bytes_between(position, stop) / self._room / partition.stride
            self._steps = max(int(steps / max(fullness / _AIM, 1 / _GROWTH)), 1)
            if fullness <= 1:
                return stop
        return None

    def _bytes_between(self, start: int, stop: int) -> float:
        before, after = (self._blend.counts(position).tolist() for position in (start, stop))
        drawn = (source for source in self._orders if before[source] < after[source])
        return sum(self._orders[n].bytes_between(before[n], after[n], self._partition.rank) for n in drawn)

    def pick(self, positions: Numbers) -> Picks:
        (sources, draws), rows = self._draws(positions), np.empty_like(positions)
        for source, mine, places in draws:
            rows[mine] = self._orders[source].rows_of(places)
        return Picks.of(rows, sources, positions)

    def pick_to_read(self, positions: Numbers) -> tuple[Picks, Stocked]:
        rows, parts = np.empty_like(positions), []
        self._release_before(int(positions.min()))
        sources, draws = self._draws(positions)
        stage, due = bisect.bisect_right(self._ends, positions.max()), []
        for source, _, places in draws:
            if (last := self._stocks[source].last_due(places)) is not None:
                is_last = self._last_stages[self._names[source]] <= stage  # later ones are not worked out for this
                needed = self._taken(self._ends[stage])[source] if is_last else np.full(len(self._own_lanes), ENDLESS)
                due.append(partial(self._stocks[source].stock_through, last, needed))
        self._mixing.at_once(due)
        for source, mine, places in draws:
            for stock, some, at in self._stocks[source].find(places):
                some = mine if len(some) == len(mine) else mine[some]
                rows[some] = stock.rows[at]
                parts.append((stock, some, at))
        held = [stock for each in self._stocks.values() for stock in each.stocks()]
        return Picks.of(rows, sources, positions), Stocked(list(dict.fromkeys([*held, *(p[0] for p in parts)])), parts)

    def _draws(self, positions: Numbers) -> tuple[Numbers, list[tuple[int, Numbers, Numbers]]]:
        """Each one's source. And for each source, which of the positions draw on it, and their places in its order."""
        (sources, places), start, stop = self._blend.pick(positions), int(positions.min()), int(positions.max()) + 1
        draws = []
        for source, mine, _ in grouped(sources):
            own, passes = places[mine], self._passes_of(source, stop)
            own = passes.places(positions[mine], own // self._lanes, start, stop) if passes else own
            draws.append((source, mine, own))
        return sources, draws

    def _passes_of(self, source: int, stop: int) -> EvenPasses | None:
        """None while each lane takes its own places anyway, as it does until one comes to the source's end."""
        if source not in self._passes:
            order, layout = self._orders[source], self._orders[source].layout()
            if not layout.complete:
                return None
            if not layout.rows:
                raise no_rows(self._names[source])
            if self._blend.most(stop)[source] * self._lanes > layout.rows:
                is_even = self._mixing.has_even_passes and order.can_have_even_passes()
                passes = EvenPasses(self._blend, source, layout.rows, order.is_small()) if is_even else None
                self._passes[source] = passes
        return self._passes.get(source)

    def _release_before(self, position: int) -> None:
        taken, lanes = self._taken(position), self._own_lanes
        current = dict(self._mixing.stages[bisect.bisect_right(self._ends, position)].weights)
        for source, lowest in enumerate((taken * self._lanes + lanes).min(1).tolist()):
            if self._names[source] in current:
                passes = self._passes_of(source, position) if position else None
                lowest = passes.lowest_place(position, lanes, taken[source]) if passes else lowest
                self._stocks[source].release_before(lowest)
            elif source in self._stocks:
                self._stocks[source].release_all()
