"""The one owner of a loader's position: where each loop starts, and how far it has come."""

import contextlib
import copy
import dataclasses
import itertools
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._notices import notice
from snapshot._read.exclusion import check_exclude
from snapshot._read.failures import Failures, GoingOn
from snapshot._read.feed import Feed, Place
from snapshot._read.fetch.axes import show_axes
from snapshot._read.fetch.executor import Execution
from snapshot._read.fetch.mapping import Runs, formatted
from snapshot._read.locating import located
from snapshot._read.measures import check_measures
from snapshot._read.options import LoaderOptions
from snapshot._read.plan.partition import Partition
from snapshot._read.plan.spans import Picks
from snapshot._read.plan.state import parse_state, stored_form
from snapshot.errors import InvalidArgumentError

Read = Callable[["Cursor", Place], Runs]

_MOST_ROWS_TO_COUNT = 1 << 25  # in batches under a budget


@dataclasses.dataclass(slots=True, eq=False)
class Loop:
    """One loop over a loader, which may be yet to begin. Only a cursor changes it."""

    start: Place
    is_chosen: bool = False  # by `seek`, `skip`, `set_epoch` or a state
    reached: Place | None = None  # at its first batch
    position: int = 0  # from then on
    is_open: bool = False
    is_a_for_loop: bool = False  # while it is open
    inner: "Loop | None" = None  # the last that ran while this one was open

    def __reduce__(self) -> tuple[Any, ...]:
        return Loop, (self.start, self.is_chosen, self.reached, self.position)

    @property
    def place(self) -> Place:
        return self.reached._replace(position=self.position) if self.reached else self.start

    @property
    def has_one_batch(self) -> bool:
        return self.reached is not None and self.reached.position == self.position

    @property
    def is_a_look(self) -> bool:
        """One batch, as from `next(iter(loader))`. A `for` loop that is still at its first is none."""
        return self.has_one_batch and not self.is_a_for_loop


class Cursor:
    """Picklable. `loop` is the one that gave the last batch, or that will give the next."""

    def __init__(self, feed: Feed) -> None:
        check_exclude(feed.options.exclude, feed.named_sources())
        check_measures(feed.named_sources(), feed.options.length, feed.options.weights)
        self.feed, self.loop, self.failures = feed, Loop(Place(0)), Failures()
        self._marks: dict[int, Loop] = {}
        self._was_restored = self._has_fixed_ranks = False
        snapshots = [version.id for rows in feed.sources() for version in rows.versions()]
        options = feed.options
        self._agreement = options.launch.agreement(*snapshots, options.shuffle, options.seed, options.partition.batch)

    @property
    def options(self) -> LoaderOptions:
        return self.feed.options

    @property
    def epoch(self) -> int:
        return self.loop.start.epoch + self.is_over(self.loop)

    def change(self, **options: Any) -> None:
        """For the options that a state does not depend on."""
        self.feed = self.feed.with_options(dataclasses.replace(self.options, **options))

    def end_with(self, remainder: str, in_turn: bool = False) -> None:
        """The last step that a framework needs. One that is masked stays so."""
        partition = self.options.partition
        remainder = "mask" if partition.remainder == "mask" else remainder
        self.change(partition=dataclasses.replace(partition, remainder=remainder, in_turn=in_turn or partition.in_turn))

    def fork(self, loop: Loop) -> "Cursor":
        """Another cursor, which leaves this one where it is."""
        forked = copy.copy(self)
        forked.go_to(loop)
        return forked

    def find_ranks(self) -> None:
        """Some launchers make the process group after the program has made its loaders."""
        if not self._has_fixed_ranks and (ranks := self.options.launch.ranks_now()):
            self._become(*ranks)

    def fix_ranks(self, rank: int, world_size: int, batch: int | None = None) -> None:
        """To those of whoever runs the loops, who knows better than the launcher."""
        self._has_fixed_ranks = True
        self._become(rank, world_size, batch)

    def _become(self, rank: int, world_size: int, batch: int | None = None) -> None:
        """Between loops, as if by saving the state and loading it on that rank."""
        old = self.options.partition
        partition = dataclasses.replace(old, rank=rank, world_size=world_size, batch=batch or old.batch)
        if partition == old:
            return
        loop, feed = self.next_loop(), self.feed.with_options(self.options.with_partition(partition))
        if loop.start.lanes or self._was_restored:
            feed, start = feed.restored(self.feed.state(loop.start))
        else:
            start = Place(loop.start.epoch, loop.start.position + loop.start.skipped * old.world_size)
        self.feed = feed
        self.go_to(Loop(start, loop.is_chosen))

    def batches(self) -> int:
        self.find_ranks()
        rows = self.feed.length()
        if (batches := self.batches_after(0)) is not None:
            return batches
        if rows > _MOST_ROWS_TO_COUNT:
            raise TypeError(f"With batch_budget, counting the batches of {rows:,} rows would take too long.")
        batches = self.feed.waited(self.feed.by_length(Place(self.epoch)).batches())
        return Partition.batches(*self._dealt(self.options.partition, batches))  # with a budget, its `batch` is 1

    def batches_after(self, position: int) -> int | None:
        """How many this rank has yet to get in an epoch, if that is known without reading."""
        rows = self.feed.known_length()
        if rows is None or (position < rows and self.options.has_a_budget):
            return None
        partition, count = self._dealt(dataclasses.replace(self.options.partition, start=position), rows)
        return partition.batches(count) if position < rows else 0

    def _dealt(self, partition: Partition, rows: int) -> tuple[Partition, int]:
        """What the ranks are dealt, and how many of them: rows or, with `length`, whole batches."""
        if not self.options.length:
            return partition, rows
        count = rows // partition.batch if partition.remainder == "drop" else -(-rows // partition.batch)
        return dataclasses.replace(partition, batch=1, start=partition.start // partition.batch, shuffled=False), count

    def is_over(self, loop: Loop) -> bool:
        """Whether it has given this rank's last batch. Its caller need not ask for another to learn that."""
        return loop.reached is not None and self.batches_after(loop.position) == 0

    def place(self, loop: Loop) -> Place:
        """A mixture stays at its end, so that a run can be made longer."""
        has_passed = not self.feed.is_mixed and not loop.is_open and self.is_over(loop)
        return Place(loop.start.epoch + 1) if has_passed else loop.place

    def go_to(self, loop: Loop) -> None:
        self.loop, self._marks = loop, {}

    def is_moved(self) -> bool:
        """Whether the next loop starts at a place that the caller has chosen."""
        return self.loop.is_chosen and self._costs_nothing(self.loop, None)

    def set_epoch(self, epoch: int) -> None:
        loop, after_break = self.loop, self.options.after_break
        goes_on = loop.is_open or after_break == "continue" or self._costs_nothing(loop, after_break)
        if epoch != loop.start.epoch or self.is_over(loop) or not goes_on:
            self.go_to(Loop(Place(epoch), True))

    def seek(self, position: int) -> None:
        self.find_ranks()
        rows, ranks = self.feed.known_length(), self.options.partition.world_size
        if position > (2**61 if rows is None else rows):
            raise InvalidArgumentError(
                f"position must be at most the epoch's {rows or 2**61:,} rows, not {position:,}."
            )
        if self.options.contiguous and position % ranks and position != rows:
            raise InvalidArgumentError(
                f"With contiguous=True, each of the {ranks} ranks has come equally far, so position must be a multiple "
                f"of {ranks}, not {position:,}."
            )
        self.go_to(Loop(self.place(self.loop)._replace(position=position, skipped=0), True))

    def skip(self, rows: int) -> None:
        if rows and self.options.has_a_budget:
            raise InvalidArgumentError(
                "With batch_budget, each rank gets another number of rows, so skip names no step. Use seek or a state."
            )
        self.find_ranks()
        loop, partition = self.loop, self.options.partition
        place = Place(self.epoch) if not loop.is_open and self.is_over(loop) else loop.place
        offset = self._first_step(place.epoch, rows * partition.world_size)
        steps, skipped = divmod(rows - offset // partition.world_size, partition.batch)
        position = offset + min(steps, 2**61 // partition.step) * partition.step
        self.go_to(Loop(place._replace(position=position, skipped=skipped), True))

    def _first_step(self, epoch: int, position: int) -> int:
        """From where the steps up to a position count: after a resume with another global batch, not from 0."""
        start = self.loop.start
        offset = start.position % self.options.partition.step if epoch == start.epoch else 0
        return offset if offset <= position else 0

    def locate(self, start: int, stop: int) -> pa.Table:
        self.find_ranks()
        place, partition = self.place(self.loop), self.options.partition
        first = self.loop.start.position if place.epoch == self.loop.start.epoch else 0
        # Steps before `first` may have had another size, so this one's must move no row among their positions.
        earlier = partition = dataclasses.replace(partition, start=first)
        if self.options.contiguous and (first % partition.step or place.lanes not in (None, partition.step)):
            earlier = dataclasses.replace(partition, start=0, batch=1)
        cut = min(max(start, first), stop)
        parts = [(earlier, start, cut)] * (start < cut) + [(partition, cut, stop)] * (cut < stop or start == stop)
        picks = Picks.joined([self.feed.picks_between(place, *part) for part in parts])
        return located(self.feed.named_sources(), picks, start + np.arange(len(picks.rows)))

    def mark(self, step: int) -> None:
        """For callers that take batches before they train on them: this is the place before that step of theirs."""
        self._marks = dict([*self._marks.items(), (step, dataclasses.replace(self.loop))][-2:])

    def before(self, step: int) -> Loop:
        return self._marks.get(step, self.loop)

    def state(self, loop: Loop) -> dict[str, Any]:
        return stored_form(self.feed.state(loop.place), self.feed.is_mixed)

    def restore(self, stored: object, may_pass_the_end: bool = True, stride: int = 1) -> None:
        """If it raises, nothing has changed."""
        self.find_ranks()
        state = parse_state(stored, self.feed.is_mixed)
        feed, place = self.feed.restored(state, stride)
        rows = feed.known_length()
        if may_pass_the_end and place.position and rows is not None and rows - place.position < state.least_step:
            place = Place(place.epoch + 1)
        deleted = feed.deletions.count()
        if deleted not in (0, self.feed.deletions.count()) and not self.options.partition.rank:
            were = "row was" if deleted == 1 else "rows were"
            notice(f"{deleted:,} {were} deleted since this state's version, and will be left out")
        self.feed, self._was_restored = feed, True
        self.go_to(Loop(place, True))

    def next_loop(self) -> Loop:
        loop, after_break = self.loop, self.options.after_break
        if loop.is_open and loop.inner:
            loop = loop.inner
        elif loop.is_open:  # one inside another is a whole pass
            after_break = after_break or "restart"
        return self.loop_after(loop, after_break)

    def loop_after(self, loop: Loop, after_break: str | None) -> Loop:
        if self._costs_nothing(loop, after_break):
            return Loop(loop.start, loop.is_chosen)
        after_break = after_break or ("continue" if self.feed.is_mixed else "next" if self.options.shuffle else None)
        if after_break == "next" or self.is_over(loop):
            return Loop(Place(loop.start.epoch + 1))
        return Loop(loop.place if after_break == "continue" else Place(loop.start.epoch))

    def _costs_nothing(self, loop: Loop, after_break: str | None) -> bool:
        return loop.reached is None or (loop.is_a_look and after_break in (None, "restart") and not self.is_over(loop))

    def execute(self, place: Place, stride: int = 1) -> Execution:
        partition = dataclasses.replace(self.options.partition, start=place.position, stride=stride)
        feed = self.feed
        if stride > 1 and self.options.length:
            raise InvalidArgumentError(
                "With length, a DataLoader's workers cannot take turns. Use snapshot.torch.DataLoader, or no workers."
            )
        self._warn_if_uneven(partition, rows := feed.known_length())
        yield from feed.execute(place, partition)
        if rows is None:
            self._warn_if_uneven(partition, feed.known_length())

    def _warn_if_uneven(self, partition: Partition, rows: int | None) -> None:
        if not rows or partition.remainder != "keep" or partition.world_size == 1:
            return
        if self.options.has_a_budget or Partition.is_uneven(*self._dealt(partition, rows)):
            warnings.warn(
                f"With {rows:,} rows on {partition.world_size} ranks, some ranks get one batch more than others, which "
                'hangs a job that synchronises at each step. remainder="pad", "mask" or "drop" makes the counts equal.',
                stacklevel=3,
            )

    def read(self, place: Place, stride: int = 1) -> Runs:
        return formatted(self.execute(place, stride), self.options.formatter, place.epoch, self.options.threads)

    def check_ranks(self) -> None:
        """Before a loop. A state has the same versions on every rank."""
        self.find_ranks()
        self.options.launch.check()
        if self.options.partition.world_size > 1 and not self._was_restored:
            self._agreement.check(version for rows in self.feed.sources() for version in rows.versions())

    def going_on(self, begin: Callable[[Loop | None], Generator[Any]]) -> Iterator[Any]:
        """A loop that survives an error in `map`. Until its next batch, the state is that before the failed one."""

        def rest(after: Place, shown: Loop) -> Generator[Any]:
            yield from begin(Loop(after) if self.loop is shown else None)

        def after_an_error() -> Generator[Any] | None:
            after, self.failures.raised_before = self.failures.raised_before, None
            return after and rest(after, self.loop)

        return GoingOn(begin(None), after_an_error) if self.options.formatter.map else begin(None)

    def _settled(self, read: Read, place: Place) -> Runs:
        show_axes(self.options.formatter, self.feed.sources())
        runs = read(self, place)
        return self.failures.settled(runs, self.feed, place) if self.options.formatter.map else runs

    def run(self, read: Read, loop: Loop | None = None) -> Generator[Any]:
        """A loop's items. It takes the cursor at its first batch, and follows wherever that is moved."""
        self.check_ranks()
        outer, loop = self.loop, loop or self.next_loop()
        self.loop, loop.is_open, loop.is_a_for_loop = loop, True, self.options.launch.is_in_a_for_loop()
        try:
            while True:
                with contextlib.closing(self._settled(read, loop.start)) as runs:
                    for run in runs:
                        items = run if loop.reached else self._begin(loop, run)
                        for loop.position, item in items:
                            yield item
                            if self.loop is not loop and self._follow(loop):
                                break
                        else:
                            continue
                        break
                    else:
                        self._end(loop)
                        return
        finally:
            loop.is_open = loop.is_a_for_loop = False
            # A look whose iterator was kept holds the cursor only against another look.
            is_inner = outer is not loop and outer.is_open and (loop.is_a_look or not outer.is_a_look)
            if is_inner and (self.loop is loop or not self.loop.is_chosen):
                outer.inner, self.loop = outer.inner if loop.is_a_look else self.loop, outer

    def _begin(self, loop: Loop, run: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        if first := list(itertools.islice(run, 1)):
            loop.reached = Place(loop.start.epoch, first[0][0], 0, self.feed.settings(loop.start).lanes)
        return itertools.chain(first, run)

    def _follow(self, loop: Loop) -> bool:
        """Take the cursor back for a loop. True if that must now start again, where the cursor has been moved."""
        is_moved, other, self.loop = self.is_moved(), self.loop, loop
        if is_moved and other.start is not loop.start:
            loop.start, loop.is_chosen, loop.reached, loop.inner = other.start, True, None, None
            return True
        loop.inner = other
        return False

    def _end(self, loop: Loop) -> None:
        if not self.feed.is_mixed or not (length := self.feed.known_length()):
            self.loop = Loop(Place(loop.start.epoch + 1))
            return
        place = loop.place
        is_dropped = self.options.partition.remainder == "drop" and place.position  # a longer run gives those rows
        loop.position = place.position if is_dropped else length
        loop.reached = loop.reached or Place(place.epoch, 0, 0, self.feed.settings(place).lanes)
