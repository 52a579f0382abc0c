"""Which source each position of a mixture draws on, and how many rows its lane has taken from that source before.

Position `p` is step `p // lanes` of lane `p % lanes`. A lane deals its steps down a balanced tree of weights, in
closed form, so any position is found at once. Each fork has another phase in each lane, spread evenly over the lanes.
"""

import bisect
import functools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from snapshot._read.plan.portions import WHOLE, portion, ratio_of
from snapshot._read.plan.randomness import Numbers, key_of, permutation
from snapshot._read.plan.sorting import grouped
from snapshot._read.plan.tally import Fork, lanes_by_count, merged

_STAGES_APART = 16  # what was taken before every so many stages is kept, so that looking back costs little
_RECENT = 4
_AT_ONCE = 1 << 18  # positions

# With many lanes a tree is large and slow to make, so a loop and whoever counts for it share theirs.
_trees: "weakref.WeakValueDictionary[object, _Tree]" = weakref.WeakValueDictionary()


class Stage(NamedTuple):
    first_row: int
    weights: tuple[tuple[str, int], ...]  # sorted by name, and all above 0


class Blend:
    """Sources are numbered by their place in `names`, which has no effect on the order."""

    def __init__(self, stages: list[Stage], names: list[str], lanes: int, key: int) -> None:
        self._stages, self.lanes, self._key = stages, lanes, key
        self._numbers = {name: number for number, name in enumerate(names)}
        self._firsts = [stage.first_row for stage in stages]
        self._tree = functools.lru_cache(_RECENT)(self._new_tree)
        self.taken = functools.lru_cache(_RECENT)(self._taken)
        self._recently_before: dict[int, Numbers] = {}  # by stage
        self._kept_before = {0: np.zeros((len(names), lanes), np.int64)}
        self._counts_before = [np.zeros(len(names), np.int64)]  # each stage, as far as they are known

    def __reduce__(self) -> tuple[object, ...]:
        known = self._counts_before
        return Blend, (self._stages, list(self._numbers), self.lanes, self._key), {"_counts_before": known}

    def _new_tree(self, number: int) -> "_Tree":
        first_row, weights = self._stages[number]
        sources = tuple((self._numbers[name], weight) for name, weight in weights)
        made_of = sources, self.lanes, key_of(self._key, "blend", first_row)
        return _trees.get(made_of) or _trees.setdefault(made_of, _Tree(*made_of))

    def _steps(self, number: int, position: int) -> Numbers:
        """How many steps each lane takes in a stage, up to a position."""
        (before, first), (depth, last) = divmod(self._firsts[number], self.lanes), divmod(position, self.lanes)
        steps = np.full(self.lanes, depth - before)
        steps[:last] += 1
        steps[:first] -= 1
        return steps

    def counts(self, position: int) -> Numbers:
        """`taken`, summed over the lanes, which costs far less."""
        number, known = bisect.bisect_right(self._firsts, position) - 1, list(self._counts_before)
        for stage in range(len(known) - 1, number):
            known.append(self._tree(stage).tallied(known[stage], self._steps(stage, self._firsts[stage + 1])))
        self._counts_before = known
        return self._tree(number).tallied(known[number], self._steps(number, position))

    def _taken_before(self, number: int) -> Numbers:
        known = self._kept_before | self._recently_before
        nearest = max(stage for stage in known if stage <= number)
        taken = known[nearest]
        for stage in range(nearest, number):
            taken = self._tree(stage).added_to(taken, self._steps(stage, self._firsts[stage + 1]))
            if (stage + 1) % _STAGES_APART == 0:
                self._kept_before[stage + 1] = taken
        if nearest < number:
            self._recently_before = dict([*self._recently_before.items(), (number, taken)][-_RECENT:])
        return taken

    def _taken(self, position: int) -> Numbers:
        """For each source and lane, the rows taken at the positions before this one."""
        number = bisect.bisect_right(self._firsts, position) - 1
        return self._tree(number).added_to(self._taken_before(number), self._steps(number, position))

    def taken_from(self, source: int, position: int) -> Numbers:
        """One source's line of `taken`, which costs less."""
        number = bisect.bisect_right(self._firsts, position) - 1
        taken: Numbers = self._taken_before(number)[source]
        return taken + self._tree(number).reaching(source, self._steps(number, position))

    def drawn_before(self, positions: Numbers, source: int) -> Numbers:
        """For positions that draw on a source: how often all lanes together did so before."""
        counts, todo = np.empty_like(positions), np.arange(len(positions))
        while len(todo):
            wanted = positions[todo]
            start = int(wanted.min())
            number = bisect.bisect_right(self._firsts, start) - 1
            stop = min(int(wanted.max()) + 1, start + _AT_ONCE, *self._firsts[number + 1 : number + 2])
            # With a line for each step of the lanes, as they lie from `start` on.
            lanes, lines = (
                (start + np.arange(min(self.lanes, stop - start))) % self.lanes,
                -((start - stop) // self.lanes),
            )
            steps = self._steps(number, start)[lanes] + np.arange(lines + 1)[:, None]
            draws = np.flatnonzero(np.diff(self._tree(number).reaching(source, steps, lanes), axis=0)) + start
            is_here = wanted < stop
            counts[todo[is_here]] = self.taken_from(source, start).sum() + draws.searchsorted(wanted[is_here])
            todo = todo[~is_here]
        return counts

    def pick(self, positions: Numbers) -> tuple[Numbers, Numbers]:
        """Each one's source, and its place in that source's own order, counted on through the source's epochs."""
        number = bisect.bisect_right(self._firsts, positions.max(initial=0)) - 1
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
            depths += self._taken_before(number)[sources, lanes]
        return sources, depths * self.lanes + lanes


class _Tree:
    """A node is the number of a fork, or for a leaf `~source`."""

    def __init__(self, sources: Sequence[tuple[int, int]], lanes: int, key: int) -> None:
        forks: list[tuple[int, int, int]] = []
        self._paths: dict[int, list[tuple[int, bool]]] = {}  # from each source up: a fork, and whether on its left

        def grow(some: Sequence[tuple[int, int]]) -> int:
            if len(some) == 1:
                self._paths[some[0][0]] = []
                return ~some[0][0]
            half = len(some) // 2
            ratio = ratio_of(sum(weight for _, weight in some[:half]), sum(weight for _, weight in some))
            forks.append((ratio, grow(some[:half]), grow(some[half:])))
            for place, (source, _) in enumerate(some):
                self._paths[source].append((len(forks) - 1, place < half))
            return len(forks) - 1

        self._root = grow(sources)
        self._ratios, self._lefts, self._rights = np.array(forks, np.int64).reshape(-1, 3).T
        self._children = np.stack([self._rights, self._lefts], 1)
        self._phases, self._forks = np.empty((len(forks), lanes), np.int32), list[Fork]()
        for number, phases in enumerate(self._phases):
            ranks = permutation(lanes, own := key_of(key, number))
            phases[:] = (ranks * WHOLE + own % WHOLE) // lanes
            self._forks.append(Fork(forks[number][0], ranks, own % WHOLE))

    def pick(self, steps: Numbers, lanes: Numbers) -> tuple[Numbers, Numbers]:
        nodes, counts = np.full(len(steps), self._root), steps.copy()
        while (is_open := nodes >= 0).any():
            open_ = slice(None) if is_open.all() else np.flatnonzero(is_open)
            forks, count = nodes[open_], counts[open_]
            ratio = self._ratios.take(forks), self._phases.take(forks * self._phases.shape[1] + lanes[open_])
            left = portion(count, *ratio)
            goes_left = portion(count + 1, *ratio) > left
            nodes[open_] = self._children.take(2 * forks + goes_left)
            counts[open_] = count - left + goes_left * (2 * left - count)  # `where` would mispredict half its branches
        return ~nodes, counts

    def reaching(self, source: int, steps: Numbers, lanes: Numbers | slice = slice(None)) -> Numbers:
        """How many of each lane's first `steps` go to a source."""
        for fork, is_left in reversed(self._paths.get(source, [])):
            left = portion(steps, self._ratios[fork], self._phases[fork, lanes])
            steps = left if is_left else steps - left
        return steps if source in self._paths else np.zeros_like(steps)

    def tallied(self, counts: Numbers, steps: Numbers) -> Numbers:
        """As `added_to`, for all lanes together."""
        counts, waiting = counts.copy(), [(self._root, lanes_by_count(steps))]
        while waiting:
            node, arrived = waiting.pop()
            if node < 0:
                counts[~node] += sum(lanes.times * lanes.size for lanes in arrived)
            else:
                left, right = self._forks[node].divide(merged(arrived))
                waiting += [(self._lefts[node], left), (self._rights[node], right)]
        return counts

    def added_to(self, taken: Numbers, steps: Numbers) -> Numbers:
        taken, waiting = taken.copy(), [(self._root, steps)]
        while waiting:
            node, count = waiting.pop()
            if node < 0:
                taken[~node] += count
            else:
                left = portion(count, self._ratios[node], self._phases[node])
                waiting += [(self._lefts[node], left), (self._rights[node], count - left)]
        return taken
