"""Which source each position of a mixture draws on, and how many rows its lane has taken from that source before.

Position `p` is step `p // lanes` of lane `p % lanes`. A lane deals its steps down a balanced tree of weights, in
closed form, so any position is found at once. Each fork has another phase in each lane, spread evenly over the lanes.
"""

import bisect
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from snapshot._read.plan.portions import WHOLE, other_side, place_of, portion_for, ratio_of
from snapshot._read.plan.randomness import Numbers, key_of, permutation, runs
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.tally import Fork, Tally

_STAGES_APART = 16  # what was taken before every so many stages is kept, so that looking back costs little
_AT_ONCE = 1 << 18  # positions
_FEW_LANES = 4096  # to go through them all is quicker than a `Tally`

T = TypeVar("T")
Lanes: TypeAlias = Numbers | slice
_ALL = slice(None)


class Stage(NamedTuple):
    first_row: int
    weights: tuple[tuple[str, int], ...]  # sorted by name, and all above 0


class Draws(NamedTuple):
    taken: Numbers  # by each lane, before them
    positions: Numbers  # ascending
    depths: Numbers  # how many rows each one's lane had taken


class _Before(NamedTuple):
    """What was taken before a stage."""

    taken: Numbers  # by source and lane, in a type that just holds it
    counts: Numbers  # its sums
    most: Numbers  # and its greatest


class Blend:
    """Sources are numbered by their place in `names`, which has no effect on the order. Thread-safe."""

    def __init__(self, stages: list[Stage], names: list[str], lanes: int, key: int) -> None:
        self._stages, self.lanes, self._key = stages, lanes, key
        self._numbers = {name: number for number, name in enumerate(names)}
        self._firsts, none = [stage.first_row for stage in stages], np.zeros(len(names), np.int64)
        self._kept = {0: _Before(np.broadcast_to(np.int8(0), (len(names), lanes)), none, none)}
        recent = functools.lru_cache(_STAGES_APART if lanes <= _FEW_LANES else 2)
        self._tree, self._before = recent(self._new_tree), recent(self._taken_before)
        self.counts, self.most = recent(self._counts), recent(self._most)

    def __reduce__(self) -> tuple[object, ...]:
        made_of = self._stages, list(self._numbers), self.lanes, self._key
        return Blend, made_of, {"_kept": dict(self._kept)} if len(self._kept) > 1 else None

    def _new_tree(self, number: int) -> "_Tree":
        first_row, weights = self._stages[number]
        sources = [(self._numbers[name], weight) for name, weight in weights]
        return _Tree(sources, self.lanes, key_of(self._key, "blend", first_row))

    def _stage_before(self, position: int) -> int:
        return max(bisect.bisect_left(self._firsts, position) - 1, 0)

    def _steps(self, number: int, position: int) -> tuple[int, Numbers]:
        """How many steps the lanes take in a stage, up to a position, and how many more each takes."""
        (before, first), (depth, last) = divmod(self._firsts[number], self.lanes), divmod(position, self.lanes)
        more = np.zeros(self.lanes, np.int8)
        more[:last] += 1
        more[:first] -= 1
        return depth - before, more

    def _steps_of(self, number: int, position: int, lanes: Lanes = _ALL) -> Numbers:
        steps, more = self._steps(number, position)
        return more[lanes].astype(np.int64) + steps

    def _taken_before(self, number: int) -> _Before:
        if number in self._kept:
            return self._kept[number]
        for stage in range(len(self._kept) * _STAGES_APART, number, _STAGES_APART):  # which bounds the recursion
            self._before(stage)
        end = self._firsts[number]
        dealt = self._new_tree(number - 1).dealt(self._steps_of(number - 1, end))
        taken = _added(self._before(number - 1).taken, dealt, np.min_scalar_type(-2 - end // self.lanes))
        before = _Before(taken, taken.sum(1, np.int64), taken.max(1))
        return before if number % _STAGES_APART else self._kept.setdefault(number, before)

    def taken(self, position: int, lanes: Lanes = _ALL) -> Numbers:
        """For each source and each of these lanes, the rows taken at the positions before this one."""
        number = self._stage_before(position)
        dealt = self._tree(number).dealt(self._steps_of(number, position, lanes), lanes)
        return _added(self._before(number).taken[:, lanes], dealt)

    def taken_from(self, source: int, position: int) -> Numbers:
        """One source's line of `taken`, which costs less."""
        number = self._stage_before(position)
        taken: Numbers = self._before(number).taken[source]
        return taken + self._tree(number).reaching(source, self._steps_of(number, position))

    def _counts(self, position: int) -> Numbers:
        """`taken`, summed over the lanes."""
        number = self._stage_before(position)
        return _added(self._before(number).counts, self._tree(number).counts(*self._steps(number, position)))

    def _most(self, position: int) -> Numbers:
        """For each source, a count that no lane's is above."""
        number = self._stage_before(position)
        steps = -((self._firsts[number] - position) // self.lanes)
        return _added(self._before(number).most, self._tree(number).most(steps))

    def draws(self, source: int, start: int, stop: int) -> Draws:
        """Those on a source in [start, stop). They cost in proportion to their number, and to the lanes."""
        found, first = [], self._stage_before(start + 1)
        for number in range(first, max(self._stage_before(stop), first) + 1):
            base, tree, before = self._firsts[number], self._tree(number), self._before(number).taken[source]
            edges = max(start, base), min([stop, *self._firsts[number + 1 : number + 2]])
            low, high = tree.reaching(source, np.stack([self._steps_of(number, edge) for edge in edges]))
            depths, lanes = runs(low, high - low), np.repeat(np.arange(self.lanes), high - low)
            positions = base + tree.step_of(source, depths, lanes) * self.lanes + (lanes - base) % self.lanes
            order = np.argsort(positions)
            found.append(Draws(before + low, positions[order], (depths + before[lanes])[order]))
        taken, *columns = zip(*found, strict=True)
        return Draws(taken[0], *map(np.concatenate, columns))

    def drawn_before(self, positions: Numbers, source: int) -> Numbers:
        """For positions that draw on a source: how often all lanes together did so before."""
        counts, todo = np.empty_like(positions), np.arange(len(positions))
        while len(wanted := positions[todo]):
            start = int(wanted.min())
            is_here = wanted < (stop := min(int(wanted.max()) + 1, start + max(_AT_ONCE, 4 * self.lanes)))
            draws = self.draws(source, start, stop)
            counts[todo[is_here]], todo = (
                draws.taken.sum() + draws.positions.searchsorted(wanted[is_here]),
                todo[~is_here],
            )
        return counts

    def pick(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Each one's source, and its place in that source's own order, counted on through the source's epochs."""
        number = self._stage_before(int(positions.max(initial=0)) + 1)
        if (positions >= self._firsts[number]).all():
            return self._pick_in(number, positions)
        sources, places = np.empty_like(positions), np.empty_like(positions)
        for number, mine, _ in grouped(np.searchsorted(self._firsts, positions, "right") - 1):
            sources[mine], places[mine] = self._pick_in(number, positions[mine])
        return sources, places

    def _pick_in(self, number: int, positions: Numbers) -> tuple[Numbers, Numbers]:
        lanes = positions - positions // self.lanes * self.lanes  # NumPy's `%` is several times as slow
        sources, depths = self._tree(number).pick((positions - self._firsts[number]) // self.lanes, lanes)
        if number:
            depths += self._before(number).taken[sources, lanes]
        return sources, depths * self.lanes + lanes


def _added(table: Numbers, lines: Iterator[tuple[int, Any]], type_: Any = np.int64) -> Numbers:
    table = table.astype(type_, order="C")
    for source, counts in lines:
        table[source] += counts
    return table


class _Tree:
    def __init__(self, sources: Sequence[tuple[int, int]], lanes: int, key: int) -> None:
        self._forks: list[Fork] = []
        self._paths: dict[int, list[tuple[int, bool]]] = {}  # from each source up: a fork, and whether on its left
        self._phases = np.empty((len(sources) - 1, lanes), np.int32)
        self._root = self._grow(sources, key)
        self._ratios, lefts, rights, _ = np.array(self._forks, np.int64).reshape(-1, 4).T
        self._children = np.stack([rights, lefts], 1)

    def _grow(self, sources: Sequence[tuple[int, int]], key: int) -> int:
        if len(sources) == 1:
            self._paths[sources[0][0]] = []
            return ~sources[0][0]
        half, lanes = len(sources) // 2, self._phases.shape[1]
        ratio = ratio_of(sum(weight for _, weight in sources[:half]), sum(weight for _, weight in sources))
        left, right, number = self._grow(sources[:half], key), self._grow(sources[half:], key), len(self._forks)
        self._forks.append(Fork(ratio, left, right, (own := key_of(key, number)) % WHOLE))
        self._phases[number] = (permutation(lanes, own) * WHOLE + own % WHOLE) // lanes
        for place, (source, _) in enumerate(sources):
            self._paths[source].append((number, place < half))
        return number

    def pick(self, steps: Numbers, lanes: Numbers) -> tuple[Numbers, Numbers]:
        nodes, counts, portion = np.full(len(steps), self._root), steps.copy(), portion_for(steps)
        while (is_open := nodes >= 0).any():
            open_ = slice(None) if is_open.all() else np.flatnonzero(is_open)
            forks, count = nodes[open_], counts[open_]
            ratio = self._ratios.take(forks), self._phases.take(forks * self._phases.shape[1] + lanes[open_])
            left = portion(count, *ratio)
            goes_left = portion(count + 1, *ratio) > left
            nodes[open_] = self._children.take(2 * forks + goes_left)
            counts[open_] = count - left + goes_left * (2 * left - count)  # `where` would mispredict half its branches
        return ~nodes, counts

    def reaching(self, source: int, steps: Numbers) -> Numbers:
        """How many of each lane's first `steps` go to a source."""
        portion = portion_for(steps)
        for fork, is_left in reversed(self._paths.get(source, [])):
            left = portion(steps, self._forks[fork].ratio, self._phases[fork])
            steps = left if is_left else steps - left
        return steps if source in self._paths else np.zeros_like(steps)

    def step_of(self, source: int, depths: Numbers, lanes: Numbers) -> Numbers:
        """The inverse: at which of its steps a lane takes that row."""
        for fork, is_left in self._paths.get(source, []):
            side = self._forks[fork].ratio, self._phases[fork].take(lanes)
            depths = place_of(depths, *(side if is_left else other_side(*side)))
        return depths

    def _down(self, steps: T, divide: Callable[[int, T, int], tuple[T, T]]) -> Iterator[tuple[int, T]]:
        """What reaches each source. `divide` takes a fork's number, what reaches it, and its ratio."""
        waiting = [(self._root, steps)]
        while waiting:
            node, count = waiting.pop()
            if node < 0:
                yield ~node, count
            else:
                waiting += zip(self._forks[node][1:3], divide(node, count, self._forks[node].ratio), strict=True)

    def dealt(self, steps: Numbers, lanes: Lanes = _ALL) -> Iterator[tuple[int, Numbers]]:
        """`reaching`, for each source."""
        phases, portion = self._phases[:, lanes], portion_for(steps)
        return self._down(steps, lambda fork, count, ratio: (left := portion(count, ratio, phases[fork]), count - left))

    def most(self, steps: int) -> Iterator[tuple[int, int]]:
        """What a lane would take whose phases all favoured the source."""
        return self._down(steps, lambda _, count, ratio: (-(-count * ratio // WHOLE), count - count * ratio // WHOLE))

    def counts(self, steps: int, more: Numbers) -> Iterator[tuple[int, int]]:
        if self._forks and len(more) > _FEW_LANES:
            return self._tally.counts(steps, more)
        return ((source, counts.sum()) for source, counts in self.dealt(more.astype(np.int64) + steps))

    @functools.cached_property
    def _tally(self) -> Tally:
        return Tally(self._forks, self._phases)
