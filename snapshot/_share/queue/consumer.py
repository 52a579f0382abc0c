"""One thread's way out of a queue, and the rows of the pass that it is in."""

import contextlib
import math
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from snapshot._format.decode import decode_rows
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.rows.stored import Stored
from snapshot._share.queue.monitors import ProducerMonitor
from snapshot._share.queue.runs import note_empty_pass
from snapshot._share.queue.state import QueueConfig, QueueState
from snapshot._table import ranges
from snapshot._table.group import GroupMember, GroupState
from snapshot._table.version import Version
from snapshot._table.waiting import Waiter
from snapshot.errors import WaitTimeoutError


class Consumer:
    """What lasts from one loop to the next."""

    def __init__(self, config: QueueConfig, number: int) -> None:
        self.state, self.number = QueueState(config), number  # of the pass that its next loop reads
        catalog = self.state.passes.catalog
        self.reader = BlockReader(Version(catalog, catalog.heads[config.save.lineage], follows=True, timeout=math.inf))
        self.producers = ProducerMonitor(self.state)


class Pass:
    """The item source of one loop."""

    step = 1

    def __init__(self, consumer: Consumer, is_closed: Callable[[], bool]) -> None:
        self._consumer, self._state, self._view = consumer, consumer.state, consumer.reader.version
        self._number, self._passes, self._is_closed = consumer.number, consumer.state.passes, is_closed
        self._waiter = Waiter(self._state.store, self._state.config.timeout)
        self.member = GroupMember(self._state.store, self._state.folder, GroupState(self._view.head.version, 0, {}))
        self.most = max(self._state.config.capacity / 2, 1)  # so that producers refill one half while the other is read
        self.ended = self._saw_close = False
        self._limit, self._quiet_since = 0, 0.0
        self._progress: object = None

    def limit(self) -> tuple[int, bool]:
        self._view.poll()
        rows, passes = self._view.rows, self._passes  # rows first: an end that comes later is at or after it
        passes.update()
        self.member.withheld = passes.early_rows(self._number)
        if self._number < passes.open:
            self._limit = passes.limits[self._number]
            return self._limit, True
        self._limit = rows
        return rows, self._view.complete and rows == self._view.rows

    def items(self, start: int, stop: int) -> Generator[Any]:
        self._waiter.progressed()
        with contextlib.closing(read_in_order(Stored(self._consumer.reader), start, stop)) as batches:
            for batch in batches:
                yield from decode_rows(batch)

    def pause(self, member: GroupMember, ended: bool) -> bool:
        consumer = self._consumer
        so_far = ranges.count(ranges.gaps(member.withheld, self._limit))
        progress = so_far, len(self._passes.open_ends()), member.state.done
        if progress != self._progress:
            self._progress, self._quiet_since = progress, self._state.store.clock.now()
            self._waiter.progressed()
        checking = self._waiter.is_time_to_check()
        if (ended or checking) and member.look_for_the_gone():
            return self._wait("a consumer that may be dead")
        if ended and self._may_be_given_back(member) and not self._is_closed():
            return self._wait("the other consumers to take their rows of this pass")
        self.ended = ended
        if ended:
            consumer.producers.pass_is_over()
            was_ended = self._number < self._passes.open  # and not cut off, as its queue was finished
            if was_ended and so_far == self._passes.rows_through(self._number - 1) and not self.is_removed():
                note_empty_pass(self._state.store, self._number)
        if ended or self._saw_close:
            return False
        if self._is_closed():
            self._saw_close = True
            return True  # closing flushes, so look once more
        rows = self._view.rows
        error = self._view.catalog.stopped_short(self._view.head.save.lineage)
        if error and self.limit() == (rows, False) and not member.free(rows):
            raise error
        if checking:
            self._view.catalog.manifest.check_still_there()
            consumer.producers.check(self._state.store.clock.now() - self._quiet_since)
        return self._wait("rows, or for end()", consumer.producers.describe())

    def _wait(self, what: str, cause: str = "") -> bool:
        what = f"{what}, in the queue at {self._state.store.url}" + (f": {cause}" if cause else "")
        try:
            return self._waiter.pause(what)
        except WaitTimeoutError:
            raise WaitTimeoutError(
                f"No progress for {self._state.config.timeout:g} s while waiting for {what}. The next loop goes on in "
                "the same pass; raise the queue's timeout to wait longer."
            ) from None

    def _may_be_given_back(self, member: GroupMember) -> bool:
        """Such rows would turn up in our next pass. A consumer that stalls keeps only the row in its hand."""
        ours = ranges.gaps(member.withheld, self._limit)
        held = (start for start, stop in member.state.held.values() if stop - start > 1)
        return any(low <= start < high for start in held for low, high in ours) or bool(member.free(self._limit))

    def is_removed(self) -> bool:
        return self._state.config.is_removed()

    def recorded(self, member: GroupMember) -> None:
        """Free the chunks whose last unread rows our record has marked as done."""
        start, stop = member.newly_done
        if start < stop:
            self._view.poll()
            starts = self._view.starts
            low, high = next(run for run in member.state.done if run[0] <= start < run[1])
            first = max(np.searchsorted(starts, start, "right") - 1, np.searchsorted(starts, low))
            after = min(np.searchsorted(starts, stop), np.searchsorted(starts, high, "right") - 1)
            store = self._state.store
            store.each(store.delete, [file.decode() for file in self._view.chunks["file"][first:after].tolist()])
