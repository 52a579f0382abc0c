"""Time, chance and concurrency, behind one object that a simulation can replace."""

import functools
import os
import random
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

PARALLEL_REQUESTS = 32
_chance = random.SystemRandom()  # jobs seed `random`, which would make their workers act in step


class Clock:
    def now(self) -> float:
        """Seconds on a clock that means nothing to other processes."""
        return time.monotonic()

    def date(self) -> float:
        """Seconds since 1970. For display only: no decision may rest on it."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def random(self) -> float:
        return _chance.random()

    def token(self) -> str:
        return secrets.token_hex(8)

    def parallel(self, call: Callable[[A], B], items: Sequence[A]) -> list[B]:
        with ThreadPoolExecutor(min(len(items), PARALLEL_REQUESTS), "snapshot-request") as pool:
            return list(pool.map(call, items))

    def process(self) -> str:
        """A name for this process that no other has, on any machine."""
        import psutil

        return f"{_machine()}/{os.getpid()}/{psutil.Process().create_time():.0f}"

    def is_gone(self, process: str) -> bool:
        """True only for a process of this machine that has surely ended."""
        import psutil

        machine, pid, started = process.rsplit("/", 2)
        if machine != _machine():
            return False
        try:
            found = psutil.Process(int(pid))
            return found.status() == psutil.STATUS_ZOMBIE or abs(found.create_time() - float(started)) > 2
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


@functools.cache
def _machine() -> str:
    """Containers may share a host name, yet see different processes."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{socket.gethostname()}:{boot.read(8)}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()
