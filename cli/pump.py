"""Sends rows in groups, for speed, and yet never holds one back while the next is awaited."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_LONGEST_HOLD = 0.02
_GROUP_BYTES, _MOST_ROWS = 1 << 20, 4096


class Pump:
    """An iterator does not say when it is about to wait, so a timer sends whatever has gathered.

    `send` writes a group and returns its size in bytes. `check` raises if there is no point in going on.
    """

    def __init__(self, send: Callable[[list[Any]], int], check: Callable[[], None]) -> None:
        self._send, self._check = send, check
        self._held: list[Any] = []
        self._group_rows = 1
        self._failure: Exception | None = None
        self._sending, self._ended = threading.Lock(), threading.Event()

    def run(self, rows: Iterable[Any]) -> None:
        held = self._held
        try:
            with self._timer():
                for row in rows:
                    held.append(row)
                    if len(held) >= self._group_rows:
                        self._send_held()
                        if self._failure:
                            break
        except _Woken:
            pass
        except Exception:
            self._send_held()  # the rows before an error come first
            raise
        self._send_held()
        if self._failure:
            raise self._failure

    def _send_held(self) -> None:
        with self._sending:
            if self._failure:
                return
            try:
                if group := self._held[:]:
                    del self._held[: len(group)]
                    fitting = len(group) * _GROUP_BYTES // max(self._send(group), 1)
                    self._group_rows = max(min(fitting, self._group_rows * 4, _MOST_ROWS), 1)
                else:
                    self._check()
            except Exception as error:
                self._failure, self._group_rows = error, 0

    @contextlib.contextmanager
    def _timer(self) -> Iterator[None]:
        """When it fails, it wakes the caller, whose next row may be hours away.

        It does so with SIGPIPE, which Python otherwise ignores, so that one that comes late does no harm.
        """
        caller = threading.current_thread()

        def wake(*_: object) -> None:
            if self._failure and not self._ended.is_set():
                self._ended.set()
                raise _Woken

        def tick() -> None:
            while not self._ended.wait(_LONGEST_HOLD):
                self._send_held()
                if self._failure and caller.ident:
                    signal.pthread_kill(caller.ident, signal.SIGPIPE)

        with contextlib.ExitStack() as stack:
            if caller is threading.main_thread():
                stack.callback(signal.signal, signal.SIGPIPE, signal.signal(signal.SIGPIPE, wake))
            stack.callback(self._ended.set)
            # It is not joined: after Ctrl-C it may be stuck on a full pipe.
            threading.Thread(target=tick, name="snapshot-flush", daemon=True).start()
            yield


class _Woken(BaseException):
    """Not an `Exception`, so that no retry on the way swallows it."""
