"""The loops over one copy of a queue, and what becomes of the row that each has in hand when it is left.

A generator cannot tell `break` from an exception in the loop's body, so that row stays held. It is done once its thread
loops again or closes the queue without an exception, and is given out again if the thread or the queue is gone first.
The end of the program is no exception to that: its exit status cannot be known in time.
"""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from snapshot._share.claimant import Claimant
from snapshot.errors import SnapshotError


class _Hand:
    """It lasts as long as both a thread and a queue, or as a loop that the thread began."""

    closed_well = False


class _Loop:
    def __init__(self, claimant: Claimant, hand: _Hand) -> None:
        self.claimant, self.hand, self.is_left = claimant, weakref.ref(hand), False
        self._pid = os.getpid()

    def abandon(self) -> None:
        """When its hand has gone, or at exit."""
        if self._pid == os.getpid():  # a fork drops the other threads' hands
            self.claimant.abandon(last_is_done=False)


class Loops:
    """It takes no lock, since the garbage collector may close a loop at any point."""

    def __init__(self, is_closed: Callable[[], bool]) -> None:
        self._is_closed, self._closed = is_closed, False
        self._loops: weakref.WeakKeyDictionary[_Loop, weakref.finalize[Any, Any]] = weakref.WeakKeyDictionary()
        self._local = threading.local()

    def _own_hand(self) -> _Hand:
        hand: _Hand = vars(self._local).setdefault("hand", _Hand())
        return hand

    def _all(self) -> list[_Loop]:
        return [loop for reference in self._loops.keyrefs() if (loop := reference())]

    def rows(self, claimant: Claimant, on_end: Callable[[], None]) -> Iterator[Any]:
        hand = self._own_hand()
        for earlier in self._all():
            if earlier.is_left and earlier.hand() is hand:
                self._finish(earlier, last_is_done=True)
        loop = _Loop(claimant, hand)
        self._loops[loop] = weakref.finalize(hand, loop.abandon)
        try:
            for row in claimant.items():
                yield row
                if self._closed:
                    break
        except GeneratorExit:
            loop.is_left = True
            if self._closed:
                self._finish(loop, last_is_done=hand.closed_well)
            else:
                claimant.keep_only_last()
            raise
        except BaseException as error:
            with contextlib.suppress(SnapshotError):
                self._finish(loop, last_is_done=False)
            if not (isinstance(error, SnapshotError) and self._is_closed()):  # closing may have removed the folder
                raise
        else:
            self._finish(loop, last_is_done=True)
            on_end()

    def close(self, failed: bool) -> None:
        """Other threads may be in the middle of a row. Their loops end when they ask for the next."""
        hand = self._own_hand()
        self._closed, hand.closed_well = True, not failed
        with contextlib.ExitStack() as stack:
            for loop in self._all():
                is_own = loop.hand() is hand
                if loop.is_left or (failed and is_own):
                    stack.callback(self._finish, loop, last_is_done=is_own and not failed)

    def _finish(self, loop: _Loop, last_is_done: bool) -> None:
        finalizer = self._loops.pop(loop, None)
        if finalizer and finalizer.detach():
            try:
                loop.claimant.close(last_is_done)
            except SnapshotError:
                if not self._is_closed():
                    raise
