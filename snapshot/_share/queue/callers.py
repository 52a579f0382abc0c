"""The threads that produce through one copy of a queue, and the pass that each has reached."""

import threading
import traceback
from dataclasses import dataclass

from snapshot._share.queue.passes import EndCall
from snapshot._table.records import PassEnd

_PROCESS_POOLS = {"multiprocessing.pool", "concurrent.futures.process", "joblib.externals.loky.process_executor"}


@dataclass(eq=False)
class Caller:
    thread: threading.Thread
    is_owner: bool  # the main thread, or the one that made this copy
    earliest: int = 0  # the pass of its next row or end, unless the open one is later
    stream: int = 0  # the one that it last put rows into, named by its earliest pass
    is_putting: bool = False  # since its last end
    has_put: bool = False
    has_ended: bool = False
    unsettled: EndCall | None = None  # an end that raised, and may have been recorded all the same


class _Local(threading.local):
    caller: Caller | None = None


class Callers:
    """A thread that calls `end()` is a producer. An owner that puts nothing ends for the threads that never do.

    Only `local` is thread-safe.
    """

    def __init__(self, creator: threading.Thread) -> None:
        self._owners = creator, threading.main_thread()
        self.local = _Local()
        self._all: list[Caller] = []
        self._threads_that_put = 0
        self._helpers_pass = 0

    def enter(self) -> Caller:
        caller = self.local.caller
        if caller is None:
            thread = threading.current_thread()
            caller = self.local.caller = Caller(thread, thread in self._owners, self._helpers_pass)
            # A helper that has exited still shows that there are rows for the owner to end.
            last_helper = [other for other in self._helpers() if other.is_putting][-1:]
            self._all = [other for other in self._all if other.thread.is_alive() or other in last_helper] + [caller]
        return caller

    def _helpers(self) -> list[Caller]:
        return [caller for caller in self._all if not caller.has_ended]

    def begin_putting(self, caller: Caller, stream: int) -> None:
        self._threads_that_put += not caller.has_put
        caller.stream, caller.has_put, caller.is_putting = stream, True, True

    def has_rows_to_end(self, caller: Caller) -> bool:
        return caller.has_put or any(helper.is_putting for helper in self._helpers())

    def describe_end(self, caller: Caller, producer: str, earliest: int, open_pass: int) -> PassEnd:
        others = [other for other in self._all if other is not caller and other.thread.is_alive()]
        ended_too = self._ended_with(caller)
        known = {*self._owners, *(other.thread for other in self._all)}
        return PassEnd(
            producer,
            "",
            earliest,
            has_put=self.has_rows_to_end(caller) if caller.is_owner else caller.has_put,
            threads=self._threads_that_put,
            awaited=any(other.has_put and other.earliest <= open_pass and other not in ended_too for other in others),
            more_may_come=any(t not in known and not t.name.startswith("snapshot-") for t in threading.enumerate()),
            in_pool=any(frame.f_globals.get("__name__") in _PROCESS_POOLS for frame, _ in traceback.walk_stack(None)),
        )

    def _ended_with(self, caller: Caller) -> list[Caller]:
        helpers = self._helpers() if caller.is_owner and not caller.has_put else []
        return helpers if self._helpers_pass or any(helper.is_putting for helper in helpers) else []

    def ended(self, caller: Caller, end: PassEnd) -> None:
        helpers = self._ended_with(caller)
        for each in (caller, *helpers):
            each.earliest, each.is_putting = max(each.earliest, end.earliest + 1), False
        if helpers:
            self._helpers_pass = caller.earliest
        caller.stream, caller.has_ended, caller.unsettled = 0, True, None

    def streams_in_use(self) -> set[int]:
        return {caller.stream for caller in self._all if caller.thread.is_alive()}
