"""Time, chance and concurrency, behind one object that a simulation can replace."""

import functools
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from snapshot._storage import limits

A = TypeVar("A")
B = TypeVar("B")

PARALLEL_REQUESTS = 32
RANGES_AT_ONCE = 128  # of one loop: a shuffle asks for single blocks, and each waits a round trip
# Without this mark, a process's name ends with a date. Release 0.1 takes a marked name for another machine's.
_TICKS = ":ticks"
_UNKNOWN = "0"
_chance = random.SystemRandom()  # jobs seed `random`, which would make their workers act in step


class Clock:
    def now(self) -> float:
        """Seconds on a clock that is never set, and means nothing to other machines."""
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
        left = threading.Event()
        with ThreadPoolExecutor(min(len(items), PARALLEL_REQUESTS), "snapshot-request") as pool, limits.until(left):
            try:
                return list(pool.map(limits.inherited(call), items))
            finally:
                left.set()  # after an error or a signal, the pool must not wait for a frozen store

    def process(self) -> str:
        """A name for this process that no other has, on any machine."""
        return f"{_machine()}{_TICKS}/{os.getpid()}/{_started(os.getpid())}"

    def is_here(self, process: str) -> bool:
        """Whether a process is one of this machine's."""
        return process.rsplit("/", 2)[0].removesuffix(_TICKS) == _machine()

    def is_gone(self, process: str) -> bool:
        """True only for a process of this machine that has surely ended."""
        import psutil

        if not self.is_here(process):
            return False
        machine, pid, started = process.rsplit("/", 2)
        try:
            if psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)
        return machine.endswith(_TICKS) and _started(int(pid)) not in (started, _UNKNOWN)


def _started(pid: int) -> str:
    """Ticks from boot to the start of a process. psutil gives a date, which moves when the clock is set."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[19].decode()
    except (OSError, IndexError):
        return _UNKNOWN


@functools.cache
def _machine() -> str:
    """Containers may share a host name, yet see different processes."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{socket.gethostname()}:{boot.read(8)}:{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return socket.gethostname()
