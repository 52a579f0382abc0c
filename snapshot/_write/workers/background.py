"""What runs beside a producer: the timers for its heartbeat and its flushes."""

import contextlib
import time
from collections.abc import Callable, Iterator

from snapshot._table.heartbeat import Heartbeat
from snapshot._ticker import Ticker
from snapshot._write.workers.chunk_writer import ChunkWriter
from snapshot._write.workers.stream import Stream
from snapshot.errors import StorageError

_FIRST_FLUSH = 0.1
_WORK_FOR_A_FLUSH = 8  # times its own cost, which thousands of columns make large however few the rows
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


def flushing(stream: Stream, current: Callable[[], ChunkWriter | None]) -> Ticker:
    """Flushes come soon at first, so that readers can start, and then ever less often up to `flush_interval`."""
    longest = stream.options.flush_interval * (1 - _COMMIT_ALLOWANCE)
    delay = min(_FIRST_FLUSH, longest)

    def tick() -> float:
        nonlocal delay
        chunk_writer, began = current(), time.thread_time()
        if chunk_writer and chunk_writer.flush(item_grace=delay * _COMMIT_ALLOWANCE / 2):
            delay = min(max(delay * 2, (time.thread_time() - began) * _WORK_FOR_A_FLUSH), longest)
        return delay

    return Ticker(tick, delay, stream.fail)
