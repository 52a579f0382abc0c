"""`snapshot.Queue`: its speed beside `multiprocessing.Queue`, and its memory and disk over many rows."""

import contextlib
import multiprocessing
import os
import threading
import time

import psutil

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures

LARGE_CAPACITY, ROWS_MOVED = 100_000, 300_000
SMALL_CAPACITY, ROWS_CARRIED, PASSES = 1000, 1_000_000, 3
_SAMPLES_IN_A_PASS = 50


def _row(number):
    return {"id": number, "text": "a small row"}


def _produce(queue, count, ready=None):
    if ready:
        ready.wait()
    for number in range(count):
        queue.put(_row(number))
    if hasattr(queue, "end"):
        queue.end()
    else:
        queue.put(None)


def _checked(rows, count):
    """Yields the number of each row."""
    number = -1
    for number, row in enumerate(rows):
        require(row == _row(number), "the queue gave a wrong row")
        yield number
    require(number + 1 == count, f"the queue gave {number + 1} rows, not {count}")


@measures(Target("Small rows between two processes, against `multiprocessing.Queue`", "at least", 1))
def between_processes(run, folder):
    count = run.scaled(ROWS_MOVED)
    ours, theirs = (in_fresh_process(move_rows, path, count) for path in (folder / "queue", None))
    yield ours / theirs, f"{ours:,.0f} and {theirs:,.0f} rows a second, at a capacity of {LARGE_CAPACITY:,}"


def move_rows(path, count):
    """Rows a second, through our queue at `path`, or else through the standard library's."""
    context = multiprocessing.get_context("spawn")
    queue = snapshot.Queue(path, capacity=LARGE_CAPACITY) if path else context.Queue(LARGE_CAPACITY)
    ready = context.Barrier(2)
    producer = context.Process(target=_produce, args=(queue, count, ready))
    with contextlib.closing(queue):
        producer.start()
        ready.wait()  # neither pays for starting the process
        began = time.perf_counter()
        moved = sum(1 for _ in _checked(queue if path else iter(queue.get, None), count))
        rate = moved / (time.perf_counter() - began)
        producer.join()
    return rate


@measures(
    Target("A million rows through a queue of 1,000: memory in the third pass against the first", "at most", 1.2),
    Target("The same for the space that its chunks take", "at most", 2),
)
def three_passes(run, folder):
    count = run.scaled(ROWS_CARRIED / PASSES, _SAMPLES_IN_A_PASS)
    first, *_, last = in_fresh_process(carry_rows, folder / "queue", count)
    yield last["memory"] / first["memory"], f"{first['memory'] / 1e6:.0f} MB and {last['memory'] / 1e6:.0f} MB"
    yield last["chunks"] / first["chunks"], f"at most {first['chunks']:,} and {last['chunks']:,} bytes"


def carry_rows(path, count):
    """The most memory and chunk space that were seen in each pass."""
    peaks, process = [], psutil.Process()
    with contextlib.closing(snapshot.Queue(path, capacity=SMALL_CAPACITY)) as queue:
        for _ in range(PASSES):
            producer = threading.Thread(target=_produce, args=(queue, count))
            producer.start()
            samples = [
                (process.memory_info().rss, _bytes_under(f"{path}/streams"))
                for number in _checked(queue, count)
                if number % (count // _SAMPLES_IN_A_PASS) == 0
            ]
            producer.join()
            memory, chunks = map(max, zip(*samples, strict=True))
            peaks.append({"memory": memory, "chunks": chunks})
    return peaks


def _bytes_under(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # the queue frees chunks meanwhile
                total += os.path.getsize(f"{parent}/{name}")
    return total
