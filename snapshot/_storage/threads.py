"""Threads for calls that may never return. Unlike an executor's, they do not keep the process from ending."""

import contextvars
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_idle: list["SimpleQueue[ThreadCall[Any]]"] = []
os.register_at_fork(after_in_child=_idle.clear)


class ThreadCall(Generic[T]):
    """A function that runs on another thread, so that its caller can take signals, or stop waiting."""

    _value: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._function, self._context = function, contextvars.copy_context()
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        try:
            _idle.pop().put(self)
        except IndexError:
            self._start_thread()

    def _start_thread(self) -> None:
        inbox: SimpleQueue[ThreadCall[Any]] = SimpleQueue()
        inbox.put(self)
        try:
            threading.Thread(target=_serve, args=(inbox,), name="snapshot-store", daemon=True).start()
        except RuntimeError:  # Python 3.12 starts no threads at exit, which is when an open Writer is flushed
            self.run(then=lambda: None)

    def run(self, then: Callable[[], object]) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        then()
        self._running.release()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended. After that, only `result` may be called."""
        return self._running.acquire(timeout=seconds)

    def result(self) -> T:
        error, self._error = self._error, None
        if error is None:
            return self._value
        try:
            raise error
        finally:
            del error  # its traceback holds this frame, and the cycle would keep a chunk in memory


def _serve(inbox: "SimpleQueue[ThreadCall[Any]]") -> None:
    while True:
        inbox.get().run(then=lambda: _idle.append(inbox))  # before its caller wakes, and makes the next call
