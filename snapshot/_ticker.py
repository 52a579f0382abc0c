"""A call repeated on a thread."""

import threading
from collections.abc import Callable
from typing import Self


class Ticker:
    """Calls `tick` on a thread, again and again, while in its block. `tick` returns how long to wait next."""

    def __init__(self, tick: Callable[[], float], first: float, on_error: Callable[[Exception], object]) -> None:
        self._tick, self._delay, self._on_error = tick, first, on_error
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="snapshot-timer", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if not self.is_current():
            self._thread.join()

    def is_current(self) -> bool:
        """Whether the caller is on its thread."""
        return threading.current_thread() is self._thread

    def _run(self) -> None:
        try:
            while not self._stop.wait(self._delay):
                self._delay = self._tick()
        except Exception as error:
            self._on_error(error)
