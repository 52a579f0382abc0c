"""Timed passes over a loader, each in a fork: imports are done, but no client, connection or cache is left over."""

import contextlib
import math
import multiprocessing
import os
import resource
import statistics
import time
from typing import NamedTuple

from tests.benchmarks.run import RUNS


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
    rounds = [[forked(call) for call in calls] for _ in range(RUNS)]
    return [list(map(statistics.median, zip(*passes, strict=True))) for passes in zip(*rounds, strict=True)]
