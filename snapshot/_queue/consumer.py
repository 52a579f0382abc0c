"""One loop over a queue: the rows of one pass."""

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from snapshot._format.decode import decode_rows
from snapshot._protocol.group import GroupMember
from snapshot._queue.state import QueueState
from snapshot._read.scan import scan
from snapshot._table.blocks import BlockReader
from snapshot._table.waiting import Waiter


class Pass:
    step = 1

    def __init__(
        self, state: QueueState, reader: BlockReader, number: int, capacity: float, is_closed: Callable[[], bool]
    ) -> None:
        self._state, self._reader, self._view = state, reader, reader.view
        self._number, self._is_closed = number, is_closed
        self._waiter = Waiter(state.store, self._view.timeout)
        self.most = max(capacity / 2, 1)  # so that producers refill one half while the other is read
        self.ended = self._saw_close = False

    def limit(self) -> tuple[int, bool]:
        self._view.poll()
        rows = self._view.rows  # read first: an end that is published later is at or after it
        ends = self._state.pass_ends(self._view.catalog)
        if self._number < len(ends):
            return ends[self._number], True
        return rows, self._view.complete and rows == self._view.rows

    def items(self, start: int, stop: int) -> Generator[Any]:
        self._waiter.progressed()
        with contextlib.closing(scan(self._reader, None, start, stop)) as batches:
            for batch in batches:
                if batch is not None:
                    yield from decode_rows(batch)

    def pause(self, member: GroupMember, ended: bool) -> bool:
        checking = self._waiter.is_time_to_check()
        if (ended or checking) and member.look_for_the_gone():
            return self._waiter.pause("a consumer that may be dead")
        if ended and self._may_be_given_back(member) and not self._is_closed():
            return self._waiter.pause("the other consumers to take their rows of this pass")
        self.ended = ended
        if ended or self._saw_close:
            return False
        if self._is_closed():
            self._saw_close = True
            return True  # closing flushes, so look once more
        rows = self._view.rows
        error = self._view.catalog.stopped_short(self._view.head.save.lineage)
        if error and self.limit() == (rows, False) and not member.has_free(rows):
            raise error
        if checking:
            self._view.catalog.manifest.check_still_there()
        return self._waiter.pause(f"rows, or for end(), in the queue at {self._state.store.url}")

    def _may_be_given_back(self, member: GroupMember) -> bool:
        """Such rows would turn up in our next pass. A consumer that stalls keeps only the row in its hand."""
        end, _ = self.limit()
        return any(stop - start > 1 for start, stop in member.state.held.values() if start < end) or member.has_free(
            end
        )

    def is_removed(self) -> bool:
        return self._state.is_removed()

    def recorded(self, member: GroupMember) -> None:
        """Free the chunks that our record has left behind."""
        if member.newly_done[0] < member.newly_done[1]:
            self._view.poll()
            first, stop = np.searchsorted(self._view.starts[1:], member.newly_done, "right")
            store = self._state.store
            store.each(store.delete, [file.decode() for file in self._view.chunks["file"][first:stop].tolist()])
