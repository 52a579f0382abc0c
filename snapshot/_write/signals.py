"""Ctrl-C and SIGTERM, raised as exceptions at moments when that loses no rows."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled like Ctrl-C."""


class _Delay(threading.local):
    """Handlers run on the main thread, so they see only that thread's."""

    wanted = False
    interrupt: type[KeyboardInterrupt] | None = None


_delay = _Delay()


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Within `stopping_on_signals`, a first signal waits for the end of this block. A second Ctrl-C does not."""
    outer, _delay.wanted = _delay.wanted, True
    try:
        yield
    finally:
        _delay.wanted = outer
        if not outer and (interrupt := _delay.interrupt):
            _delay.interrupt = None
            raise interrupt


def _raise_or_delay(interrupt: type[KeyboardInterrupt]) -> None:
    if not _delay.wanted or _delay.interrupt:
        raise interrupt
    _delay.interrupt = interrupt


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[Callable[[], None]]:
    """Take the signals that the program has no handler for. The call it gives has SIGTERM ignored from then on."""
    armed = True

    def disarm() -> None:
        nonlocal armed
        armed = False

    def on_sigterm(number: int, frame: FrameType | None) -> None:
        if armed:
            disarm()
            _raise_or_delay(Terminated)

    with (
        _handling(signal.SIGINT, signal.default_int_handler, lambda *_: _raise_or_delay(KeyboardInterrupt)),
        _handling(signal.SIGTERM, signal.SIG_DFL, on_sigterm) as ours,
    ):
        try:
            yield disarm
        except Terminated:
            if ours:
                raise SystemExit(128 + signal.SIGTERM) from None
            raise


_Handler = Callable[[int, FrameType | None], object]


@contextlib.contextmanager
def _handling(number: int, default: _Handler | signal.Handlers, handler: _Handler) -> Iterator[bool]:
    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(number) == default
    if ours:
        signal.signal(number, handler)
    try:
        yield ours
    finally:
        if ours and signal.getsignal(number) is handler:
            signal.signal(number, default)
