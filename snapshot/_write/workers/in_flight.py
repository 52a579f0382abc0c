"""Keeps many calls of `map` going at once, and hands over their outcomes in order."""

import collections
import contextvars
import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from snapshot._write.workers.calls import NOTHING, Call
from snapshot._write.workers.mapping import Check, Transform, own_copy
from snapshot._write.workers.outcomes import HeldOutcome, Outcome, Raised
from snapshot._write.workers.signals import undisturbed
from snapshot._write.workers.threads import MapThreads

MOST_BYTES_WAITING = 128 << 20  # of outcomes that are behind a slow call
_BYTES_OF_A_CALL = 2048
_CHECK_EVERY = 0.05

Emit = Callable[[Call, Outcome], None]


class Pool(Protocol):
    def submit(self, payload: Any) -> Future[HeldOutcome]: ...

    def close(self) -> None: ...


class SizedPool(Pool, Protocol):
    @property
    def at_once(self) -> int: ...


class _Unbuilt:
    """Stands in for the pool of a class that could not be built."""

    def __init__(self, error: Raised) -> None:
        self._error = error

    def submit(self, payload: Any) -> Future[HeldOutcome]:
        return _finished(HeldOutcome([self._error]))

    def close(self) -> None:
        pass


def _finished(held: HeldOutcome) -> Future[HeldOutcome]:
    future = Future[HeldOutcome]()
    future.set_result(held)
    return future


def pool_for(transform: Transform) -> Pool:
    function = transform.build()
    if isinstance(function, Raised):
        return _Unbuilt(function)
    if not transform.is_async:
        return MapThreads(transform, function)
    from snapshot._write.workers.tasks import TaskPool

    return TaskPool(transform, function)


@dataclass
class _Started:
    call: Call
    future: Future[HeldOutcome] | None = None  # once it has ended
    size: int = 0
    errors: int = 0


@dataclass(eq=False)
class _Sequence:
    """Calls whose outcomes must be handed over in order."""

    emit: Emit
    end: Callable[[], None]
    started: collections.deque[_Started] = field(default_factory=collections.deque)
    running: int = 0
    is_whole: bool = False  # all its calls have been started


class InFlight:
    """The source is read on the caller's thread, and outcomes are handed over on another, even while it blocks.

    A sequence begins as soon as the one before leaves room. If it ends first it is handed over first, so a slow call
    keeps only its own sequence from being stored. On leaving the block, the calls that still run are cancelled.
    """

    def __init__(
        self,
        transform: Transform,
        max_errors: int,
        check: Check,
        on_error: Callable[[], object] = lambda: None,
        pool: SizedPool | None = None,
    ) -> None:
        """The calls are made in this process, unless a `pool` is given."""
        self._transform, self._max_errors, self._check, self._on_error = transform, max_errors, check, on_error
        self._pool: Pool | None = pool
        self._places = pool or transform
        lock = threading.RLock()
        self._room, self._ready = threading.Condition(lock), threading.Condition(lock)
        self._sequences: list[_Sequence] = []
        self._running = self._ended = 0
        self._bytes_waiting = self._errors_waiting = 0
        self._is_handing_over = self._is_closed = False
        self._error: BaseException | None = None
        context = contextvars.copy_context()  # so that warnings go where the caller's do
        self._collector = threading.Thread(target=context.run, args=[self._collect], name="snapshot-collect")
        self._collector.daemon = True

    def __enter__(self) -> Self:
        self._collector.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with undisturbed():
            with self._ready:
                self._is_closed = True
                self._ready.notify()
            if self._pool:
                self._pool.close()
            self._collector.join()
        if self._error and not error:
            raise self._error

    def start(self, calls: Iterable[Call], emit: Emit, end: Callable[[], None] = lambda: None) -> None:
        """Returns once all have been started, and there is room for another. `end` follows the last `emit`."""
        sequence = _Sequence(emit, end)
        with self._ready:
            self._sequences.append(sequence)
        try:
            for call in calls:
                self._wait_until(self._has_room)
                self._start(sequence, call)
        except Exception:
            self.drain()  # the items before the source's error count, and so do their errors
            raise
        with self._ready:
            sequence.is_whole = True
            self._ready.notify()
        self._wait_until(self._has_room)

    def drain(self) -> None:
        """Wait until every call that was started is handed over."""
        self._wait_until(
            lambda: not (self._is_handing_over or any(each.started or each.is_whole for each in self._sequences))
        )

    def _has_room(self) -> bool:
        # Calls queue, so that none waits for the source or for a claim. But not at first: other workers need some too.
        at_once = self._places.at_once
        return self._running < at_once + min(self._ended, at_once) and not self._is_held_back()

    def _is_held_back(self) -> bool:
        return self._bytes_waiting > MOST_BYTES_WAITING or self._will_fail()

    def _will_fail(self) -> bool:
        return self._errors_waiting > self._max_errors

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        with self._room:
            while True:
                if self._error:
                    raise self._error
                self._check()
                if condition():
                    return
                self._room.wait(_CHECK_EVERY)

    def _start(self, sequence: _Sequence, call: Call) -> None:
        self._pool = self._pool or pool_for(self._transform)
        started = _Started(call._replace(payload=None))
        with self._ready:
            sequence.started.append(started)
            sequence.running += 1
            self._running += 1
        future = _finished(HeldOutcome()) if call.payload is NOTHING else self._pool.submit(own_copy(call.payload))
        future.add_done_callback(functools.partial(self._note_end, sequence, started))

    def _note_end(self, sequence: _Sequence, started: _Started, future: Future[HeldOutcome]) -> None:
        with self._ready:
            if self._is_closed:
                return
            if not future.cancelled() and not future.exception():
                held = future.result()
                started.size = held.size + _BYTES_OF_A_CALL
                started.errors = sum(self._max_errors + 1 if error.fatal else 1 for error in held.errors)
            started.future = future
            sequence.running -= 1
            self._running, self._ended = self._running - 1, self._ended + 1
            self._bytes_waiting += started.size
            self._errors_waiting += started.errors
            self._ready.notify()
            self._room.notify()

    def _collect(self) -> None:
        try:
            while self._hand_over():
                pass
        except BaseException as error:
            with self._room:
                self._error = error
                self._room.notify()
            self._on_error()

    def _hand_over(self) -> bool:
        with self._ready:
            while not (sequence := self._next_ready()):
                if self._is_closed:
                    return False
                self._ready.wait()
            ended = []
            while sequence.started and sequence.started[0].future:
                ended.append(sequence.started.popleft())
            if is_last := sequence.is_whole and not sequence.started:
                self._sequences.remove(sequence)
            self._is_handing_over = True
        for started in ended:
            assert started.future is not None
            sequence.emit(started.call, started.future.result().outcome())
        if is_last:
            sequence.end()
        with self._room:
            self._is_handing_over = False
            self._bytes_waiting -= sum(started.size for started in ended)
            self._errors_waiting -= sum(started.errors for started in ended)
            self._room.notify()
        return True

    def _next_ready(self) -> _Sequence | None:
        """Where the save is about to fail, it first stores all that comes before the item to blame."""
        for number, sequence in enumerate(self._sequences[:1] if self._will_fail() else self._sequences):
            if sequence.is_whole and not sequence.running:
                return sequence
            if (not number or self._is_closed) and sequence.started and sequence.started[0].future:
                return sequence
        return None
