"""Runs `map` on an engine's workers for a source that only one reader can walk through."""

import collections
import contextvars
import pickle
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, NamedTuple

from snapshot._notices import Warnings, collecting, warn
from snapshot._table.observations import Touched
from snapshot._table.records import Position
from snapshot._write.engines.engine import Cluster, Engine, WaitNotice
from snapshot._write.engines.pickling import dump
from snapshot._write.engines.remote_pool import RemotePool
from snapshot._write.workers.calls import NOTHING, Call
from snapshot._write.workers.deaths import WorkerDied, are_too_many, blame
from snapshot._write.workers.in_flight import InFlight
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.outcomes import HeldOutcome, Outcome, Raised
from snapshot.errors import InvalidArgumentError

_BUNDLE_SECONDS = 0.05
_CONCURRENT_BUNDLE_SECONDS = 5.0  # long, as a worker has idle places while the last calls of a bundle end
_BUNDLE_BYTES = 4 << 20
_MOST_IN_A_BUNDLE = 1024  # for each call that a worker makes at once
_LOOK_EVERY = 0.01
_RESIZE_EVERY = 1.0
_NOWHERE = Position(0)


class _Mapped(NamedTuple):
    outcomes: list[HeldOutcome]
    seconds: float
    warnings: Warnings
    touched: list[Touched]


def map_bundle(transform: Transform, payloads: list[bytes | None]) -> _Mapped:
    began, outcomes = time.monotonic(), list[HeldOutcome]()
    calls = (Call(_NOWHERE, _NOWHERE, NOTHING if payload is None else pickle.loads(payload)) for payload in payloads)

    def keep(_: Call, outcome: Outcome) -> None:
        outcomes.append(HeldOutcome.of(outcome))

    with collecting({}) as warnings:
        if transform.is_concurrent:
            with InFlight(transform, len(payloads), lambda: None) as in_flight:
                in_flight.start(calls, keep)
                in_flight.drain()
        else:
            for call in calls:
                keep(call, iter(()) if call.payload is NOTHING else transform(call.payload))
    seconds = time.monotonic() - began
    if transform.observer is None:
        return _Mapped(outcomes, seconds, warnings, [])
    with transform.observer.taking_news() as touched:
        return _Mapped(outcomes, seconds, warnings, touched)


@dataclass
class _Bundle:
    calls: list[Call]
    future: Future[Any]
    deaths: tuple[str, ...] = ()


class ParallelMap:
    """The source is read on the caller's thread, and outcomes are handed over on another, even while it blocks."""

    def __init__(self, engine: Engine, workers: int, elastic: bool, transform: Transform, max_errors: int) -> None:
        self._engine, self._workers, self._elastic, self._transform = engine, workers, elastic, transform
        self._max_errors = max_errors

    def __call__(self, calls: Iterator[Call], emit: Callable[[Call, Outcome], None], check: Callable[[], None]) -> None:
        if not (self._transform.is_concurrent and self._engine.can_reserve):
            return _MapRun(self._engine, self._workers, self._elastic, self._transform, emit, check).read(calls)
        pool = RemotePool(self._engine, self._workers, self._elastic, self._transform)

        def check_both() -> None:
            check()
            pool.check()

        pickled = (call if call.payload is NOTHING else call._replace(payload=_pickled(call.payload)) for call in calls)
        with InFlight(self._transform, self._max_errors, check_both, pool=pool) as in_flight:
            in_flight.start(pickled, emit)
            in_flight.drain()
        return None


class _MapRun:
    def __init__(
        self,
        engine: Engine,
        workers: int,
        elastic: bool,
        transform: Transform,
        emit: Callable[[Call, Outcome], None],
        check: Callable[[], None],
    ) -> None:
        self._engine, self._workers, self._emit, self._check = engine, workers, emit, check
        self._growing = engine if elastic and isinstance(engine, Cluster) else None
        self._resized = time.monotonic()
        self._waiting_notice = WaitNotice(engine, lambda: isinstance(engine, Cluster) and not engine.slots())
        self._changed = threading.Condition()
        self._waiting: list[Call] = []
        self._waiting_bytes = 0
        self._bundles: collections.deque[_Bundle] = collections.deque()
        self._observer = transform.observer
        self._bundle_size = self._at_once = at_once = transform.at_once
        self._bundle_seconds = _BUNDLE_SECONDS if at_once == 1 else _CONCURRENT_BUNDLE_SECONDS
        self._read_all = self._stopped = False
        self._error: BaseException | None = None

    def read(self, calls: Iterator[Call]) -> None:
        context = contextvars.copy_context()  # so that warnings go where the caller's do
        collector = threading.Thread(target=context.run, args=[self._collect], name="snapshot-collect", daemon=True)
        collector.start()
        try:
            try:
                for call in calls:
                    self._offer(call._replace(payload=None if call.payload is NOTHING else _pickled(call.payload)))
                    if self._error:
                        break
            except Exception:
                self._finish(collector)  # the items before the source's error count, and so do their errors
                raise
            self._finish(collector)
        finally:
            self._stopped = True
            collector.join()
            for bundle in self._bundles:
                self._engine.withdraw(bundle.future)

    def _finish(self, collector: threading.Thread) -> None:
        self._read_all = True
        collector.join()
        if self._error:
            raise self._error

    def _offer(self, call: Call) -> None:
        with self._changed:
            self._waiting.append(call)
            self._waiting_bytes += len(call.payload or b"")
            while self._is_full() and not self._error and not self._send():
                self._changed.wait()

    def _is_full(self) -> bool:
        count = len(self._waiting)
        return count >= self._bundle_size or (self._waiting_bytes >= _BUNDLE_BYTES and count >= self._at_once)

    def _send(self) -> bool:
        running = sum(not bundle.future.done() for bundle in list(self._bundles))
        most = self._workers * (2 if self._at_once == 1 else 1)  # a pool of processes cannot take back what it queued
        if not self._waiting or running >= most or len(self._bundles) >= 8 * self._workers:
            return False
        self._bundles.append(self._submit(self._waiting))
        self._waiting, self._waiting_bytes = [], 0
        self._changed.notify()
        return True

    def _submit(self, calls: list[Call], deaths: tuple[str, ...] = ()) -> _Bundle:
        return _Bundle(calls, self._engine.submit(map_bundle, [call.payload for call in calls]), deaths)

    def _collect(self) -> None:
        try:
            while not self._stopped:
                self._check()
                self._waiting_notice.check()
                self._resize()
                with self._changed:
                    if self._is_full() or len(self._bundles) < self._workers:
                        self._send()
                    if not self._bundles:
                        if self._read_all and not self._waiting:
                            return
                        self._changed.wait(_LOOK_EVERY)
                        continue
                if wait([self._bundles[0].future], _LOOK_EVERY).done:
                    self._hand_over(self._bundles[0])
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _resize(self) -> None:
        """Use the workers that have joined, and ask for as many again while the source is quicker than they are."""
        if self._growing and time.monotonic() - self._resized >= _RESIZE_EVERY:
            running = sum(not bundle.future.done() for bundle in list(self._bundles))
            behind = running > self._workers
            self._workers = max(self._growing.slots(), 1)
            self._growing.ask_for(2 * self._workers if behind else 0)
            self._resized = time.monotonic()

    def _hand_over(self, bundle: _Bundle) -> None:
        again = []
        try:
            outcomes, seconds, warnings, touched = bundle.future.result()
        except WorkerDied as death:
            again = self._after_death(bundle, (*bundle.deaths, str(death)))
        else:
            if self._observer:
                self._observer.add_news(touched)
            for kind, message in warnings.items():
                warn(kind, message)
            fitting = int(len(outcomes) * self._bundle_seconds / max(seconds, 1e-6))
            most = min(2 * self._bundle_size, _MOST_IN_A_BUNDLE * self._at_once)
            self._bundle_size = max(min(fitting, most), self._at_once)
            for call, held in zip(bundle.calls, outcomes, strict=True):
                self._emit(call, held.outcome())
        with self._changed:
            self._bundles.popleft()
            self._bundles.extendleft(reversed(again))

    def _after_death(self, bundle: _Bundle, deaths: tuple[str, ...]) -> list[_Bundle]:
        """Halve the bundle until the item to blame stands alone."""
        calls, half = bundle.calls, len(bundle.calls) // 2
        if half:
            return [self._submit(calls[:half]), self._submit(calls[half:])]
        if not are_too_many(deaths):
            return [self._submit(calls, deaths)]
        self._emit(calls[0], iter([Raised("SaveFailedError", blame(deaths), None, fatal=True)]))
        return []


def _pickled(item: Any) -> bytes:
    try:
        return pickle.dumps(item, pickle.HIGHEST_PROTOCOL) if type(item) in (int, str, bytes) else dump(item)
    except Exception as error:
        raise InvalidArgumentError(
            f"An item cannot be sent to the workers ({error}). Yield plain values, or leave out `workers`."
        ) from None
