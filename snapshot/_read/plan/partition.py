"""Which positions of an order go to one rank."""

import math
from dataclasses import dataclass

import numpy as np

from snapshot._read.plan.randomness import Numbers


@dataclass(frozen=True)
class Partition:
    """From `start`, each step is the next `batch * world_size` positions, and each rank has its slice of them.

    With a `stride`, it is only every so many steps: those of one of the rank's worker processes.
    """

    batch: int
    rank: int
    world_size: int
    remainder: str
    shuffled: bool
    start: int = 0
    stride: int = 1
    in_turn: bool = False  # a padded last step is dealt rank after rank, so that all its repeats come last
    lanes: int = 0  # of the order, if it has any
    regroups: bool = False  # any step that needs it; in format 1, only one that is a multiple of the lanes

    @property
    def step(self) -> int:
        return self.batch * self.world_size

    @property
    def period(self) -> int:
        return self.step * self.stride

    @property
    def takes_rows_as_they_come(self) -> bool:
        """One reader of the stored order can: no step's split depends on what follows."""
        return not self.shuffled and self.world_size == self.stride == 1 and self.remainder != "mask"

    @property
    def is_regrouped(self) -> bool:
        """Whether a rank's slice of each step would wander over the lanes, so that it gets other rows of the step."""
        if not self.lanes or not self.lanes % self.step:
            return False
        return self.world_size > 1 if self.regroups else not self.step % self.lanes

    def columns(self) -> tuple[int, int]:
        """The width of a strip, and of a column. See `_regrouped`."""
        width = math.gcd(self.lanes, self.step)
        if width == self.lanes or not self.is_regrouped:
            return self.lanes, 1
        # Narrow columns share more blocks with their neighbours, and wide ones more lanes.
        column = math.gcd(width, self.batch, 1 << max(self.batch.bit_length() - 5, 0))
        return width, column if self.batch < column * self.lanes // width else 1  # or it has a part of every strip

    def own_lanes(self) -> Numbers:
        """Those that this rank's full steps draw on."""
        steps = self.start + np.arange(self.lanes // math.gcd(self.lanes, self.period)) * self.period
        mine = (steps[:, None] + self.rank * self.batch + np.arange(self.batch)).ravel()
        return np.unique((self._regrouped(mine) if self.is_regrouped else mine) % self.lanes)

    def by_lane(self, positions: Numbers, rows: int) -> Numbers:
        """The position whose row each of these gets, which is in the same step. A short last step stays as it is."""
        if not self.is_regrouped:
            return positions
        if not self.regroups:
            moved = self._regrouped(positions)
        else:  # each batch rises, so that a window's end cuts it in two
            batches, slots = np.divmod(positions - self.start, self.batch)
            batches, which = np.unique(batches, return_inverse=True)
            moved = np.sort(self._regrouped(self.start + batches[:, None] * self.batch + np.arange(self.batch)))
            moved = moved[which, slots]
        return np.where((self.start <= positions) & (positions < self.end_of_step(rows) - self.step), moved, positions)

    def _regrouped(self, positions: Numbers) -> Numbers:
        """The lanes, and each step, are cut into strips of one width, and a strip into columns.

        A step is dealt column by column, each in the order of its lanes. So a rank keeps to nearly the same lanes.
        """
        width, column = self.columns()
        strips, in_a_step = self.lanes // width, self.step // width
        slots = (positions - self.start) % self.step
        first = (positions - slots) // width % strips
        # The step has `times` of each strip of lanes, and one more of the `more` that follow its first.
        number, (times, more) = slots // column % in_a_step, divmod(in_a_step, strips)
        wrapped = np.maximum(first + more - strips, 0)
        strip, turn = np.zeros_like(slots), np.zeros_like(slots)
        for count, each in (
            (wrapped, times + 1),
            (first - wrapped, times),
            (more - wrapped, times + 1),
            (strips, times),
        ):
            if each:
                turn = np.where(number >= 0, number % each, turn)
            strip += np.where(number >= count * each, count, number.clip(0) // max(each, 1))
            number = number - count * each
        within = slots // (column * in_a_step) * column + slots % column
        moved: Numbers = positions - slots + ((strip - first) % strips + turn * strips) * width + within
        return moved

    def dealt(self, start: int, stop: int, rows: int) -> Numbers:
        """The positions in [start, stop) whose rows this rank gets, in that order."""
        if not self.is_regrouped:
            return self.positions(start, stop, rows)
        mine = self.by_lane(self.positions(self.end_of_step(start) - self.step, self.end_of_step(stop - 1), rows), rows)
        kept: Numbers = mine[(start <= mine) & (mine < stop)]
        return kept

    def end_of_step(self, position: int) -> int:
        """Where the step that holds this position ends, if it is a full one."""
        return position + self.step - (position - self.start) % self.step

    def batches(self, rows: int) -> int:
        """How many this rank gets from a dataset of this many rows."""
        full = max(rows - self.start, 0) // self.step
        return -(-full // self.stride) + bool(len(self._last_share(rows)) or self.padding(rows) is not None)

    def is_uneven(self, rows: int) -> bool:
        """Whether some ranks get a batch more than others."""
        return self.remainder == "keep" and 0 < self._left_over(rows) < self.world_size

    def positions(self, start: int, stop: int, rows: int) -> Numbers:
        """This rank's positions in [start, stop). `rows` is all there are, or at least reaches the end of a step."""
        period = self.period
        first = self.start + (start - self.start) // period * period
        steps = np.arange(first, min(stop, rows - self.step + 1), period) + self.rank * self.batch
        last = self._last_share(rows)
        mine = (steps[:, None] + np.arange(self.batch if len(steps) else 0)).ravel()
        if last.start < stop:
            mine = np.append(mine, np.arange(last.start, last.stop))
        return mine[np.searchsorted(mine, start) : np.searchsorted(mine, stop)]

    def padded_rows(self, rows: int) -> int:
        """How many repeats make this rank's last batch as long as every other rank's, or with "mask", full."""
        left, mine = self._left_over(rows), len(self._last_share(rows))
        return self._padded_size(left) - mine if left and self.remainder in ("pad", "mask") else 0

    def _padded_size(self, left: int) -> int:
        return self.batch if self.remainder == "mask" else -(-left // self.world_size)

    def padding(self, rows: int) -> int | None:
        """The position that this rank repeats."""
        if not self.padded_rows(rows):
            return None
        left, last = self._left_over(rows), self._last_share(rows)
        step_before = rows - left - self.step
        if step_before >= 0:  # the rank has that row's block at hand
            return step_before + self.rank * self.batch
        return (last.stop if last else self.rank) % rows

    def _left_over(self, rows: int) -> int:
        """The rows of the short last step, if that is one of these steps."""
        full, left = divmod(max(rows - self.start, 0), self.step)
        return 0 if self.remainder == "drop" or full % self.stride else left

    def _last_share(self, rows: int) -> range:
        left = self._left_over(rows)

        def edge(rank: int) -> int:
            if self.in_turn:
                return min(rank * self._padded_size(left), left)
            if self.shuffled:  # these are the rows of the rank's own lanes
                return -(-rank * left // self.world_size)
            return rank * (left // self.world_size) + min(rank, left % self.world_size)

        return range(rows - left + edge(self.rank), rows - left + edge(self.rank + 1))
