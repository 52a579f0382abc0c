"""What runs beside a producer: timers, and the signals that stop it."""

import concurrent.futures.thread  # noqa: F401  Its exit hook must be registered before ours, to run after them.
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from snapshot._protocol.heartbeat import Heartbeat
from snapshot._ticker import Ticker
from snapshot._write.batcher import Batcher
from snapshot._write.stream import Stream
from snapshot.errors import StorageError

_FIRST_FLUSH = 0.1
_COMMIT_ALLOWANCE = 0.2  # of flush_interval, for the commit itself and for an item to end


@contextlib.contextmanager
def beating(heartbeat: Heartbeat, stream: Stream | None = None) -> Iterator[None]:
    def tick() -> float:
        with contextlib.suppress(StorageError):  # a missed beat costs at most a takeover
            heartbeat.beat(**(stream.totals if stream else {}))
        return heartbeat.interval

    try:
        heartbeat.beat()
        with Ticker(tick, heartbeat.interval, lambda _: None):
            yield
    finally:
        heartbeat.leave()


def flushing(stream: Stream, current: Callable[[], Batcher | None]) -> Ticker:
    """Flushes come soon at first, so that readers can start, and then ever less often up to `flush_interval`."""
    longest = stream.settings.flush_interval * (1 - _COMMIT_ALLOWANCE)
    delay = min(_FIRST_FLUSH, longest)

    def tick() -> float:
        nonlocal delay
        batcher = current()
        if batcher and batcher.flush(item_grace=delay * _COMMIT_ALLOWANCE / 2):
            delay = min(delay * 2, longest)
        return delay

    return Ticker(tick, delay, lambda error: setattr(stream, "error", stream.error or error))


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled like Ctrl-C."""


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[Callable[[], None]]:
    """Raise `Terminated` on the first SIGTERM, unless the program has a handler. The call it gives holds that off."""
    armed = True

    def disarm() -> None:
        nonlocal armed
        armed = False

    def handle(number: int, frame: FrameType | None) -> None:
        if armed:
            disarm()
            raise Terminated

    ours = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if ours:
        signal.signal(signal.SIGTERM, handle)
    try:
        yield disarm
    except Terminated:
        if ours:
            raise SystemExit(128 + signal.SIGTERM) from None
        raise
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def before_exit(call: Callable[[], object]) -> None:
    """Like `atexit.register`, but while thread pools still take work."""
    with contextlib.suppress(RuntimeError):  # the interpreter is exiting already
        threading._register_atexit(call)  # type: ignore[attr-defined]
