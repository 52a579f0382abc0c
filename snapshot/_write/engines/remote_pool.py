"""Calls of a concurrent `map` on an engine's workers, each of which gets an item as soon as it has a place free."""

import collections
import contextlib
import contextvars
import itertools
import secrets
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from snapshot._notices import warn
from snapshot._write.engines.engine import Cluster, Engine, Function, Reserved, WaitNotice
from snapshot._write.engines.resident import Delivery, Opening, close_resident, exchange, open_resident
from snapshot._write.workers.deaths import WorkerDied, are_too_many, blame
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.outcomes import HeldOutcome, Raised
from snapshot.errors import SaveFailedError

_LOOK_EVERY = 1.0
_IDLE_ON_A_CLUSTER = 10.0  # then a worker is given back, as the source itself may be waiting for one
_PATIENCE = 120.0
_TIME_TO_CANCEL = 2.0


@dataclass(eq=False)
class _Item:
    number: int
    payload: bytes
    company: int  # the most calls that its worker may have at once
    future: Future[HeldOutcome] = field(default_factory=Future)
    deaths: list[str] = field(default_factory=list)  # of workers that had nothing else


class RemotePool:
    """A thread for each worker takes items from one queue."""

    def __init__(self, engine: Engine, workers: int, elastic: bool, transform: Transform) -> None:
        self._engine, self._transform, self._elastic = engine, transform, elastic
        self._is_shared = isinstance(engine, Cluster)
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._waiting: collections.deque[_Item] = collections.deque()
        self._numbers = itertools.count()
        self._threads: list[threading.Thread] = []
        self._reserved: set[Reserved] = set()
        self._error: BaseException | None = None
        self._has_begun, self._resized = False, time.monotonic()
        self._notice = WaitNotice(engine, lambda: not self._has_begun)
        self._context = contextvars.copy_context()  # so that warnings go where the caller's do
        self._grow_to(workers)

    @property
    def at_once(self) -> int:
        return len(self._threads) * self._transform.at_once

    def submit(self, payload: bytes) -> Future[HeldOutcome]:
        item = _Item(next(self._numbers), payload, self._transform.at_once)
        with self._changed:
            self._waiting.append(item)
            self._changed.notify_all()
        return item.future

    def check(self) -> None:
        """Raises what broke a worker. An elastic pool takes those that have joined, and asks for more if it lags."""
        if self._error:
            raise self._error
        self._notice.check()
        if self._elastic and isinstance(self._engine, Cluster) and time.monotonic() - self._resized >= _LOOK_EVERY:
            slots = self._engine.slots()
            self._grow_to(slots + bool(self._waiting))
            self._engine.ask_for(2 * max(slots, 1) if self._waiting else 0)
            self._resized = time.monotonic()

    def close(self) -> None:
        """The calls that still run are cancelled."""
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
        deadline = time.monotonic() + _TIME_TO_CANCEL
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        for worker in list(self._reserved):
            self._give_back(worker)

    def _grow_to(self, count: int) -> None:
        while len(self._threads) < count:
            run = self._context.copy().run
            self._threads.append(threading.Thread(target=run, args=[self._serve], name="snapshot-feed", daemon=True))
            self._threads[-1].start()

    def _serve(self) -> None:
        failed_starts: list[str] = []
        try:
            while self._wait_for_items(None):
                if (worker := self._engine.reserve()) is None:
                    self._closed.wait(_LOOK_EVERY)
                    continue
                self._reserved.add(worker)
                try:
                    self._feed(worker)
                    failed_starts.clear()
                except WorkerDied as death:
                    failed_starts.append(str(death))
                    if are_too_many(failed_starts):
                        raise SaveFailedError(f"Workers kept dying ({death}) before they took an item.") from None
                finally:
                    self._give_back(worker)
        except BaseException as error:
            self._error = error

    def _give_back(self, worker: Reserved) -> None:
        with contextlib.suppress(KeyError):
            self._reserved.remove(worker)
            worker.close()

    def _wait_for_items(self, seconds: float | None) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed.is_set(), seconds)
            return bool(self._waiting) and not self._closed.is_set()

    def _feed(self, worker: Reserved) -> None:
        """Until it is no longer needed, or dies. A death before it has begun is raised."""
        name, running = secrets.token_hex(8), dict[int, _Item]()
        opened = worker.submit(open_resident, Opening(name, _PATIENCE if self._is_shared else None))
        while not wait([opened], _LOOK_EVERY / 4).done:  # a cluster may never have room for it
            if self._closed.is_set():
                return
            worker.check()
        opened.result()
        self._has_begun = True
        try:
            while not self._closed.is_set():
                if not running and not self._wait_for_items(_IDLE_ON_A_CLUSTER if self._is_shared else None):
                    break
                self._exchange(worker, name, running)
        except WorkerDied as death:
            self._after_death(list(running.values()), str(death))
        except BaseException:
            _close(worker, name)
            raise
        else:
            _close(worker, name)

    def _exchange(self, worker: Reserved, name: str, running: dict[int, _Item]) -> None:
        payloads = {}
        with self._changed:
            room = min((item.company for item in running.values()), default=self._transform.at_once)
            while self._waiting and len(running) < (room := min(room, self._waiting[0].company)):
                item = self._waiting.popleft()
                running[item.number], payloads[item.number] = item, item.payload
        if not running:  # another worker was quicker
            return
        outcomes, warnings, touched = _call(worker, exchange, Delivery(name, payloads))
        if self._transform.observer:
            self._transform.observer.add_news(touched)
        for kind, message in warnings.items():
            warn(kind, message)
        for number, held in outcomes.items():
            running.pop(number).future.set_result(held)

    def _after_death(self, items: list[_Item], death: str) -> None:
        """Halve their company until the item to blame stands alone."""
        if len(items) == 1:
            items[0].deaths.append(death)
            if are_too_many(items[0].deaths):
                error = Raised("SaveFailedError", blame(items[0].deaths), None, fatal=True)
                return items[0].future.set_result(HeldOutcome([error]))
        for item in items:
            item.company = max(len(items) // 2, 1)
        with self._changed:
            self._waiting = collections.deque(sorted([*items, *self._waiting], key=lambda item: item.number))
            self._changed.notify_all()
        return None


def _call(worker: Reserved, function: Function, argument: Any) -> Any:
    future = worker.submit(function, argument)
    while not wait([future], _LOOK_EVERY).done:
        worker.check()
    return future.result()


def _close(worker: Reserved, name: str) -> None:
    with contextlib.suppress(Exception):  # the engine may be gone
        wait([worker.submit(close_resident, name)], _TIME_TO_CANCEL)
