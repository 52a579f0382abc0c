"""Time, chance and concurrency, behind one object that a simulation can replace."""

import random
import secrets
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
