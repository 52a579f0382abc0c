"""A loader's loops: where each starts, and how far the newest has come."""

import contextlib
import dataclasses
import itertools
import warnings
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from snapshot._notices import notice
from snapshot._read.loading.formats import Origin
from snapshot._read.loading.mapping import mapped_on_threads
from snapshot._read.loading.options import LoaderOptions
from snapshot._read.loading.ranks import running_ranks
from snapshot._read.loading.schedule import Cursor, Schedule
from snapshot._read.loading.steps import Steps
from snapshot._read.loading.windows import Waiting
from snapshot._read.plan.partition import Partition

Runs = Generator[Iterator[tuple[int, Any]]]  # of items, each with the position after it


class _Begun(NamedTuple):
    cursor: Cursor  # which the loop moves
    start: Cursor
    before: Cursor  # whose place it took


class Epochs:
    """Picklable. `cursor` is that of the newest loop, or of the next."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.cursor = self.start_of(0)
        self._newest: _Begun | None = None
        self._under_way: dict[int, Cursor] = {}  # by `id`, those of the loops that have been neither ended nor left
        self._restarted: tuple[int, int] = (0, 0)  # an epoch, and how often it was started again after a break
        self._has_said_it_repeats = False
        self._was_restored = self._has_fixed_ranks = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_under_way": {}}

    @property
    def options(self) -> LoaderOptions:
        return self.schedule.options

    @property
    def epoch(self) -> int:
        return self.cursor.epoch + self.is_over(self.cursor)

    def find_ranks(self) -> None:
        """Some launchers make the process group after the program has made its loaders."""
        if self.options.is_auto_ranked and not self._has_fixed_ranks and (ranks := running_ranks()):
            self._move_to(*ranks)

    def fix_ranks(self, rank: int, world_size: int, batch: int | None = None) -> None:
        """To a framework's, which knows better than the process group."""
        self._has_fixed_ranks = True
        self._move_to(rank, world_size, batch)

    def _move_to(self, rank: int, world_size: int, batch: int | None = None) -> None:
        """Become another rank, between loops, as if by saving the state and loading it there."""
        old = self.options.partition
        partition = dataclasses.replace(old, rank=rank, world_size=world_size, batch=batch or old.batch)
        if partition == old:
            return
        start = self.next_start()
        state = self.schedule.state(start) if start.resumes or self._was_restored else None
        self.schedule.options = self.options.with_partition(partition)
        self.cursor = self.schedule.restore(state).cursor if state else self.start_of(start.epoch)

    def change(self, **options: Any) -> None:
        """For the options that a state does not depend on."""
        self.schedule.options = dataclasses.replace(self.options, **options)

    def start_of(self, epoch: int) -> Cursor:
        return Cursor(epoch, self.options.partition.step)

    def is_over(self, cursor: Cursor) -> bool:
        """Whether its loop has received this rank's last batch. The loop need not ask for another to learn that."""
        return not cursor.resumes and cursor.position > 0 and self.batches_after(cursor) == 0

    def batches_after(self, cursor: Cursor) -> int | None:
        """How many this rank has yet to get in that epoch, if its length is known."""
        rows = self.schedule.known_length()
        return (
            None if rows is None else dataclasses.replace(self.options.partition, start=cursor.position).batches(rows)
        )

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.cursor.epoch or self.is_over(self.cursor):
            self.cursor = self.start_of(epoch)

    def skip(self, rows: int) -> None:
        self.find_ranks()
        partition = self.options.partition
        steps, skipped = divmod(rows, partition.batch)
        position = min(steps, 2**61 // partition.step) * partition.step
        self.cursor = Cursor(self.epoch, partition.step, position, skipped, resumes=True)

    def batches(self) -> int:
        self.find_ranks()
        return self.options.partition.batches(self.schedule.length())

    def state(self) -> dict[str, Any]:
        return self.schedule.state(self.cursor)

    def restore(self, state: dict[str, Any]) -> None:
        self.find_ranks()
        cursor, least_step = self.schedule.restore(state)
        rows = self.schedule.known_length()
        if cursor.position and rows is not None and rows - cursor.position < least_step:
            cursor = self.start_of(cursor.epoch + 1)
        self.cursor, self._was_restored = cursor, True

    def next_start(self) -> Cursor:
        """Where a new loop would start. A look at one batch does not cost a resumed job its place."""
        if (look := self.look()) and look.start.resumes:
            return dataclasses.replace(look.start)
        return self.start_after(self.cursor, self.options.after_break)

    def look(self) -> _Begun | None:
        """The newest loop, if it has taken one batch of several, and is not meant to count."""
        newest, cursor = self._newest, self.cursor
        if newest is None or newest.cursor is not cursor or self.options.after_break != "restart":
            return None
        has_one = 0 < cursor.position - newest.start.position <= self.options.partition.step
        return newest if has_one and not self.is_over(cursor) else None

    def start_after(self, cursor: Cursor, after_break: str) -> Cursor:
        if cursor.resumes:
            return dataclasses.replace(cursor)
        if self.is_over(cursor) or (cursor.position and after_break == "next"):
            return self.start_of(cursor.epoch + 1)
        if cursor.position and after_break == "continue":
            return dataclasses.replace(cursor, resumes=True)
        return self.start_of(cursor.epoch)

    def begin(self) -> Cursor:
        self.find_ranks()
        if self.options.is_rank_left_out:
            _warn_if_one_of_several()
        left, self.cursor = self.cursor, self.next_start()
        self._newest = _Begun(self.cursor, dataclasses.replace(self.cursor), left)
        if self.cursor.epoch == left.epoch and not self.cursor.resumes and left.position > self.options.partition.step:
            self._note_restart(left.epoch)
        return self.cursor

    def _note_restart(self, epoch: int) -> None:
        self._restarted = epoch, 1 + self._restarted[1] * (self._restarted[0] == epoch)
        if self._restarted[1] >= 2 and self.options.shuffle and not self._has_said_it_repeats:
            self._has_said_it_repeats = True
            notice(
                f"epoch {epoch} was cut short twice and starts again, so this loader repeats the same rows; pass "
                'after_break="next" for a new order each time, or after_break="continue" to go on where it stopped'
            )

    def loop(self) -> Generator[Any]:
        cursor = self.begin()
        return self.deliver(cursor, self.items(self.steps(cursor), cursor.epoch))

    def steps(self, cursor: Cursor, stride: int = 1) -> Generator[Steps | Waiting]:
        partition = dataclasses.replace(self.options.partition, start=cursor.position, stride=stride)
        rows, skipped = self.schedule.known_length(), cursor.skipped
        _warn_if_uneven(partition, rows)
        with contextlib.closing(self.schedule.steps(cursor, partition)) as read:
            for steps in read:
                if skipped and isinstance(steps, Steps):
                    yield from _without_first_rows(steps, skipped, partition)
                    skipped = 0
                else:
                    yield steps
        if rows is None:
            _warn_if_uneven(partition, self.schedule.known_length())

    def items(self, read: Generator[Steps | Waiting], epoch: int, stride: int = 1) -> Runs:
        formatter, period = self.options.formatter, self.options.partition.step * stride
        with contextlib.closing(read):
            if formatter.map:
                yield from mapped_on_threads(read, formatter, epoch, period, self.options.threads)
                return
            for steps in read:
                if isinstance(steps, Steps):
                    origin = Origin(epoch, steps.numbers, steps.padding)
                    items = formatter.items(steps.batch, steps.row_type, steps.private, origin)
                    yield zip(steps.ends(period), items, strict=True)

    def deliver(self, cursor: Cursor, runs: Runs) -> Generator[Any]:
        with self._noting_as_under_way(cursor), contextlib.closing(runs):
            items = itertools.chain.from_iterable(runs)
            for cursor.position, item in itertools.islice(items, 1):
                cursor.resumes, cursor.skipped = False, 0
                yield item
            for cursor.position, item in items:
                yield item
        if self.cursor is cursor:
            length = self.schedule.known_length()
            if self.schedule.stays_at_the_end and length:
                is_dropped = self.options.partition.remainder == "drop" and cursor.position  # a longer run gives them
                cursor.position, cursor.resumes, cursor.skipped = cursor.position if is_dropped else length, False, 0
            else:
                self.cursor = self.start_of(cursor.epoch + 1)

    @contextlib.contextmanager
    def _noting_as_under_way(self, cursor: Cursor) -> Iterator[None]:
        """After a look from inside another loop, the state and the epoch are again those of that loop."""
        self._under_way[id(cursor)] = cursor
        try:
            yield
        except GeneratorExit:
            look = self.look() if self.cursor is cursor and len(self._under_way) > 1 else None
            if look and id(look.before) in self._under_way:
                self.cursor, self._restarted = look.before, (0, 0)
            raise
        finally:
            self._under_way.pop(id(cursor), None)


def _without_first_rows(steps: Steps, rows: int, partition: Partition) -> Iterator[Steps]:
    """Only its first batch gets shorter."""
    batch, count = partition.batch, len(steps.numbers)
    edge = min(steps.start + partition.step * partition.stride, steps.stop)
    if rows < count:
        yield steps.cut(rows, batch, steps.start, edge)
    if batch < count:
        yield steps.cut(batch, count, edge, steps.stop)


def _warn_if_one_of_several() -> None:
    if (ranks := running_ranks()) and ranks[1] > 1:
        warnings.warn(
            f"This loader was made before its process became one of {ranks[1]} ranks, and each reads the same rows. "
            'Pass rank="auto" to split the rows among them, or rank=0, world_size=1 to read them all on each.',
            stacklevel=5,
        )


def _warn_if_uneven(partition: Partition, rows: int | None) -> None:
    if rows and partition.is_uneven(rows):
        warnings.warn(
            f"With {rows:,} rows on {partition.world_size} ranks, some ranks get one batch more than others, which "
            'hangs a job that synchronises at each step. remainder="pad", "mask" or "drop" makes the counts equal.',
            stacklevel=3,
        )
