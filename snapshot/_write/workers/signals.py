"""Ctrl-C and SIGTERM. The first is raised at a moment when that loses no rows; a second ends the process at once."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from snapshot._notices import notice

_DEFAULTS = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_SAME_SIGNAL_WITHIN = 0.1  # `timeout` and some launchers send it both to the process and to its group
_SLOW_STOP = 2.0


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled like Ctrl-C."""


class _Delay(threading.local):
    """Handlers run on the main thread, so they see only that thread's."""

    wanted = False
    interrupt: type[KeyboardInterrupt] | None = None


_delay = _Delay()


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Within `stopping_on_signals`, a first signal waits for the end of this block."""
    outer, _delay.wanted = _delay.wanted, True
    try:
        yield
    finally:
        _delay.wanted = outer
        if not outer and (interrupt := _delay.interrupt):
            _delay.interrupt = None
            raise interrupt


class _Handler:
    def __init__(self, supervised: bool) -> None:
        self._supervised, self._pid = supervised, os.getpid()
        self._first: tuple[int, float] | None = None
        self.reminder = threading.Timer(
            _SLOW_STOP, notice, ["stopping once the work in hand is stored. Send the signal again to end at once."]
        )
        self.reminder.daemon = True

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._first is None:
            self._first = number, time.monotonic()
            if not self._supervised and os.getpid() == self._pid:  # `map` may have forked
                self.reminder.start()
                self._first = number, time.monotonic()  # on a busy machine that took a while
            interrupt = Terminated if number == signal.SIGTERM else KeyboardInterrupt
            if not _delay.wanted:
                raise interrupt
            _delay.interrupt = interrupt
        elif not self._supervised and not self._repeats_the_first(number):
            if number == signal.SIGINT and hasattr(sys, "ps1"):  # a notebook or a prompt must outlive its save
                raise KeyboardInterrupt
            os._exit(128 + number)  # unwinding would wait for the store again

    def _repeats_the_first(self, number: int) -> bool:
        assert self._first is not None
        return number == self._first[0] and time.monotonic() - self._first[1] < _SAME_SIGNAL_WITHIN


@contextlib.contextmanager
def stopping_on_signals(supervised: bool = False) -> Iterator[None]:
    """Take the signals that the program has no handler for.

    A `supervised` process ignores all but the first: its parent repeats them, and kills it if it takes too long.
    """
    on_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, default in _DEFAULTS.items() if on_main and signal.getsignal(number) == default]
    handler = _Handler(supervised)
    try:
        for number in taken:
            signal.signal(number, handler)
        yield
    except Terminated:
        if signal.SIGTERM in taken:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise
    finally:
        handler.reminder.cancel()
        for number in taken:
            if signal.getsignal(number) is handler:
                signal.signal(number, _DEFAULTS[number])  # type: ignore[arg-type]
