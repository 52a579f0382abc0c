"""The loops over one copy of a queue, and what becomes of the row that each has in hand when it is left.

A generator cannot tell `break` from an exception in the loop's body. A `with` block around the queue can, so inside
one the row stays held until the thread's next loop, or until the block is left.
"""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from snapshot._share.claimant import Claimant
from snapshot.errors import SnapshotError

_MOST_LEFT = 32  # each has a thread that keeps its row held


class _Loop:
    def __init__(self, claimant: Claimant) -> None:
        self.claimant, self.thread, self.is_left = claimant, threading.current_thread(), False
        self.at_exit = weakref.finalize(claimant, _abandon, claimant)


def _abandon(claimant: Claimant) -> None:
    """A loop that is still open at exit is closed too late to use the store."""
    claimant.abandon(last_is_done=not hasattr(sys, "last_value"))  # set by an exception that nothing caught


class Loops:
    """It takes no lock, since the garbage collector may close a loop at any point."""

    def __init__(self, is_closed: Callable[[], bool]) -> None:
        self._is_closed = is_closed
        self._loops: dict[_Loop, None] = {}  # oldest first
        self.in_block = False
        self._closed = self._failed = False

    def rows(self, claimant: Claimant, on_end: Callable[[], None]) -> Iterator[Any]:
        left = [loop for loop in list(self._loops) if loop.is_left]
        for index, earlier in enumerate(reversed(left)):
            if earlier.thread is threading.current_thread() or index >= _MOST_LEFT:
                self._finish(earlier, last_is_done=True)
        loop = _Loop(claimant)
        self._loops[loop] = None
        try:
            for row in claimant.items():
                yield row
                if self._closed:
                    break
        except GeneratorExit:
            self._leave(loop)
            raise
        except BaseException as error:
            with contextlib.suppress(SnapshotError):
                self._finish(loop, last_is_done=False)
            if not (isinstance(error, SnapshotError) and self._is_closed()):  # closing may have removed the folder
                raise
        else:
            self._finish(loop, last_is_done=True)
            on_end()

    def _leave(self, loop: _Loop) -> None:
        loop.is_left = True
        if self.in_block and not self._closed:
            loop.claimant.keep_only_last()
        else:
            self._finish(loop, last_is_done=not self._failed)

    def close(self, failed: bool) -> None:
        """Other threads may be in the middle of a row. Their loops end when they ask for the next."""
        self._closed, self._failed = True, failed
        with contextlib.ExitStack() as stack:
            for loop in list(self._loops):
                if loop.is_left or (failed and loop.thread is threading.current_thread()):
                    stack.callback(self._finish, loop, last_is_done=not failed)

    def _finish(self, loop: _Loop, last_is_done: bool) -> None:
        self._loops.pop(loop, None)
        if loop.at_exit.detach():
            try:
                loop.claimant.close(last_is_done)
            except SnapshotError:
                if not self._is_closed():
                    raise
