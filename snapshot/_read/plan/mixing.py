"""An epoch of a mixture."""

import bisect
import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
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
from snapshot._read.plan.stocking import SourceStocks
from snapshot._read.plan.weighting import Weights

_LEAST_WINDOW_BYTES, _MOST_WINDOW_BYTES = 1 << 20, 32 << 20  # what a rank takes from its sources at a time
_MOST_ROWS = 1 << 17  # of one rank in a window
_GROWTH, _AIM = 4, 0.9  # a window aims below its limit, so that few have to be tried again


class Mixing(NamedTuple):
    sources: Mapping[str, Shaped]
    growing: list[str]  # the others are not even counted until their first row is due
    stages: list[Stage]
    stop: int
    is_contiguous: bool
    has_even_passes: bool
    at_once: Callable[[Sequence[Callable[[], None]]], None]  # makes calls that may each ask a store for a layout
    banded: Container[str]
    weights: Callable[[str], Callable[[], Weights] | None] = lambda _: None  # of a source's rows


def blend_of(stages: list[Stage], names: list[str], settings: OrderSettings) -> Blend:
    return Blend(stages, names, settings.lanes, key_of(settings.seed, settings.epoch))


def window_room(shuffle_bytes: int, world_size: int) -> int:
    return min(max(shuffle_bytes // 8 // world_size, _LEAST_WINDOW_BYTES), _MOST_WINDOW_BYTES)


class MixtureOrder:
    """An `EpochOrder`. `partition` sizes its windows and its stocks."""

    def __init__(self, mixing: Mixing, settings: OrderSettings, partition: Partition) -> None:
        self._mixing, self._partition, self._lanes = mixing, partition, settings.lanes
        self._names, ranks = list(mixing.sources), partition.world_size
        self._blend = blend_of(mixing.stages, self._names, settings)
        self._room = window_room(settings.shuffle_bytes, ranks)
        self._orders: dict[int, SourceOrder] = {}
        for name, size in window_bytes(settings.shuffle_bytes, mixing.stages).items():
            key = key_of(settings.seed, settings.epoch, "source", name)
            how = ranks * mixing.is_contiguous, ranks, name in mixing.banded
            own = SourceSettings(settings.shuffle, key, size, self._lanes, *how)
            self._orders[self._names.index(name)] = SourceOrder(mixing.sources[name], own, mixing.weights(name))
        lanes, needed = partition.own_lanes(), self._blend.taken(mixing.stop)
        self._stocks = {n: SourceStocks(n, order, lanes, needed[n]) for n, order in self._orders.items()}
        self._passes: dict[int, EvenPasses | None] = {}
        self._growing = [source for source in self._orders if self._names[source] in mixing.growing]
        self._known, self._is_complete, self._wait = partition.start, False, Wait(0, 0)
        self._steps = 1  # of the next window

    def extent(self) -> tuple[int, bool]:
        """It reaches up to the first position whose source lacks its row."""
        end, seen = self._mixing.stop, {source: self._orders[source].layout().rows for source in self._growing}
        available = {source: self._orders[source].available() for source in self._growing}
        growing = self._growing = [source for source, count in available.items() if count < math.inf]
        counts = np.array([available[source] for source in growing], np.int64)
        depths = -((np.arange(self._lanes) - counts[:, None]) // self._lanes)

        def lacking(position: int) -> Numbers:
            return np.flatnonzero((self._blend.taken(position)[growing] > depths).any(1))

        low, step = self._known if growing else end, 1
        while low < end and not len(lacking(min(low + step, end))):
            low, step = min(low + step, end), step * 2
        while low < end and (step := step // 2):
            low += step * (low + step < end and not len(lacking(low + step)))
        if low < end:
            source = growing[int(lacking(low + 1)[0])]
            self._wait = Wait(source, seen[source] + 1)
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
            fullness = self._bytes_between(position, stop) / self._room / partition.stride
            self._steps = max(int(steps / max(fullness / _AIM, 1 / _GROWTH)), 1)
            if fullness <= 1 or steps == 1:
                return stop
        return None

    def _bytes_between(self, start: int, stop: int) -> float:
        before, after = (self._blend.taken(position).sum(1).tolist() for position in (start, stop))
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
        due = [(self._stocks[source], self._stocks[source].last_due(places)) for source, _, places in draws]
        self._mixing.at_once([functools.partial(each.stock_through, last) for each, last in due if last is not None])
        for source, mine, places in draws:
            for stock, some, at in self._stocks[source].find(places):
                some = mine if len(some) == len(mine) else mine[some]
                rows[some] = stock.rows[at]
                parts.append((stock, some, at))
        held = [stock for each in self._stocks.values() for stock in each.held]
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
            if int(self._blend.taken(stop)[source].max()) * self._lanes > layout.rows:
                is_even = self._mixing.has_even_passes and order.can_have_even_passes()
                passes = EvenPasses(self._blend, source, layout.rows, order.is_small()) if is_even else None
                self._passes[source] = passes
        return self._passes.get(source)

    def _release_before(self, position: int) -> None:
        taken, stages = self._blend.taken(position), self._mixing.stages
        current = dict(stages[bisect.bisect_right(stages, position, key=lambda stage: stage.first_row) - 1].weights)
        lanes = np.arange(self._lanes)
        for source, stocks in self._stocks.items():
            if self._names[source] not in current:
                stocks.release_all()
            passes = self._passes_of(source, position) if self._names[source] in current and position else None
            stocks.release_before(passes.next_places(position) if passes else taken[source] * self._lanes + lanes)
