"""Timed passes over a loader, each in a fork: imports are done, but no client, connection or cache is left over."""

import contextlib
import functools
import math
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import RUNS

_TURNS = "SNAPSHOT_BENCHMARK_TURNS"


class Timing(NamedTuple):
    rate: float  # a second, from the call that opens the data
    cpu_rate: float  # for a second of this process's CPU
    first: float  # seconds until the first batch


def time_pass(amounts, limit=math.inf):
    """`amounts` is a generator that opens the data, and yields how much each batch holds."""
    began, cpu, first, total = time.perf_counter(), _cpu_seconds(), None, 0
    for amount in amounts:
        total, seconds = total + amount, time.perf_counter() - began
        first = first or seconds
        if seconds - first > limit:
            break
    return Timing(total / (time.perf_counter() - began), total / (_cpu_seconds() - cpu), first)


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def forked(call):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child():
        sender.send(call())
        os._exit(0)  # a pass that was cut short may have left threads that never end

    process = context.Process(target=child)
    process.start()
    sender.close()
    with contextlib.closing(receiver):
        result = receiver.recv()
    process.join()
    return result


def median_passes(*calls):
    """For each call, the median of each of its figures. They take turns."""
    rounds = []
    for number in range(RUNS + 1):
        with _turn(number):  # the first only waits for other processes to be ready
            rounds += [[forked(call) for call in calls]] if number else []
    return [list(map(statistics.median, zip(*passes, strict=True))) for passes in zip(*rounds, strict=True)]


def in_turns(calls, env=None):
    """Each is a Python, a function and its arguments. Their `median_passes` alternate, as shared cores drift."""

    def run(folder, place, call):
        try:
            turns = {_TURNS: f"{place} {len(calls)} {folder}"}
            return in_fresh_process(*call[1:], python=call[0], env=turns | (env or {}))
        finally:  # or the others would wait for one that failed
            for number in range(RUNS + 1):
                Path(folder, f"{number}-{place}").touch()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(functools.partial(run, folder), range(len(calls)), calls))


@contextlib.contextmanager
def _turn(number):
    if _TURNS not in os.environ:
        yield
        return
    place, count, folder = os.environ[_TURNS].split(" ", 2)
    while len(os.listdir(folder)) < number * int(count) + int(place):
        time.sleep(0.05)
    yield
    Path(folder, f"{number}-{place}").touch()
