"""Why a queue is not moving: each side watches the other's heartbeats, and says what it finds."""

import math
from collections.abc import Iterable

from snapshot._notices import notice
from snapshot._share.queue.passes import Passes, describe_stream
from snapshot._share.queue.state import QueueState
from snapshot._table.group import LEASE
from snapshot._table.heartbeat import Pulse, Pulses, Watch
from snapshot._table.manifest import Manifest

_SAY_NOBODY_AFTER = 5.0
# How long a pass stands still before one producer is taken for several: if all who may come are known, and if not.
_SHORT_WAIT, _LONG_WAIT = 2.0, 15.0


class _Liveness:
    """Sorts the holders of heartbeats into the living and the dead."""

    def __init__(self, pulses: Pulses) -> None:
        self._pulses, self._watch = pulses, Watch(pulses)
        self.alive: set[str] = set()
        self.dead: dict[str, str] = {}  # with what to say of each

    def check(self, names: Iterable[str]) -> None:
        def judge(who: str) -> tuple[Pulse | None, str]:
            verdict, _ = self._watch.judge(who, LEASE)
            return self._pulses.read(who) if verdict in ("dead", "silent") else None, verdict

        names = list(names)
        self.alive, self.dead = set(), {}
        for who, (pulse, verdict) in zip(names, self._pulses.store.each(judge, names), strict=True):
            if pulse and pulse.process:
                machine, pid, _ = pulse.process.rsplit("/", 2)
                fate = "is dead" if verdict == "dead" else f"has been silent for {LEASE:g} s, and may be dead"
                self.dead[who] = f"(process {pid} on {machine.partition(':')[0]}) {fate}"
            elif verdict not in ("dead", "silent"):
                self.alive.add(who)


class ConsumerMonitor:
    """For a producer that finds the queue full."""

    def __init__(self, state: QueueState) -> None:
        self._state, self._liveness = state, _Liveness(state.consumer_pulses)
        self._said: set[str] = set()

    def describe(self) -> str:
        self._liveness.check(self._state.held())
        if self._liveness.alive:
            return "its consumers are alive, but take no rows"
        return f"its consumer {min(self._liveness.dead.values())}" if self._liveness.dead else "no consumer is reading"

    def report(self, waited: float) -> None:
        cause = self.describe()
        is_stuck = not self._liveness.alive and (self._liveness.dead or waited >= _SAY_NOBODY_AFTER)
        if is_stuck and cause not in self._said:
            self._said.add(cause)
            notice(f"the queue at {self._state.store.url} is full and {cause}; put waits until one reads")


class ProducerMonitor:
    """For a consumer that has read all there is of the open pass."""

    def __init__(self, state: QueueState, passes: Passes) -> None:
        self._state, self._passes, self._store = state, passes, state.store
        self._pulses = Pulses.of_save(state.store, state.config.save.id)
        self._liveness = _Liveness(self._pulses)
        self._alive: set[str] = set()
        self._dead: dict[str, str] = {}  # of those that have not ended this pass
        self._said: set[str] = set()

    def check(self, waited: float) -> None:
        self._liveness.check(self._pulses.members())
        self._alive = {self._producer_of(stream) for stream in self._liveness.alive}
        ended = {end.call.producer for end in self._passes.ends}
        dead = {self._producer_of(stream): fate for stream, fate in self._liveness.dead.items()}
        self._dead = {producer: fate for producer, fate in dead.items() if producer not in ended}
        url = self._store.url
        for fate in sorted(set(self._dead.values()) - self._said):
            self._said.add(fate)
            notice(f"a producer of the queue at {url} {fate}; the pass waits until another calls end() for it")
        if not self._alive and not self._dead and waited >= _SAY_NOBODY_AFTER and "nobody" not in self._said:
            self._said.add("nobody")
            notice(f"no producer is alive at the queue at {url}; waiting until one comes and calls end()")

    def _producer_of(self, stream: str) -> str:
        return describe_stream(self._store, stream).producer if self._passes.producers > 1 else stream

    def describe(self) -> str:
        """As of the last `check`."""
        passes, facts = self._passes, []
        if passes.producers > 1:
            facts.append(f"{len(passes.open_ends())} of its {passes.producers} producers have ended this pass")
        if passes.producers_ahead():
            facts.append("a thread or copy that has ended it counts only once")
        if self._dead:
            facts.append(f"a producer {min(self._dead.values())}")
        elif not self._alive:
            facts.append("no producer is alive")
        return "; ".join(facts) or "its producer is alive"

    def pass_is_over(self) -> None:
        """Those who were blamed for it are not blamed again, in this run or the next."""
        for stream in self._liveness.dead:
            self._pulses.remove(stream)
        self._liveness.dead, self._dead = {}, {}

    def settle(self, waited: float, own: str | None) -> None:
        """Go by the number of `end()` calls where fewer callers evidently stand for the producers.

        `own` is the producer of the consumer's own queue, if that was never copied.
        """
        ahead = self._passes.producers_ahead()
        found = {p for p in ahead if waited >= min(self._as_several_threads(p, own), self._as_ending_for_others(p))}
        if ahead and waited >= self._as_pool_of_processes():
            found = {end.call.producer for end in self._passes.ends}
        if not found:
            return
        manifest = Manifest.reopen(self._store, self._state.config.snapshot)  # other threads poll the consumer's
        if sum(self._passes.ignore_place_of(producer, manifest) for producer in sorted(found)):
            notice(
                f"the queue at {self._store.url} has producers={self._passes.producers}, but fewer call end(), so its "
                "passes go by the number of calls. To keep each producer's rows in their own pass, give each its own "
                "copy of the queue"
            )

    def _as_pool_of_processes(self) -> float:
        """Its workers have each run several tasks on one copy, and none is at work on the open pass."""
        ends, at_work = self._passes.ends, self._passes.producers_at_work()
        last = {end.call.producer: end.rows for end in ends}
        if not ends or not all(end.call.in_pool for end in ends) or not {*self._alive, *self._dead} <= last.keys():
            return math.inf
        return math.inf if any(stop > last.get(producer, 0) for producer, stop in at_work.items()) else _LONG_WAIT

    def _as_several_threads(self, producer: str, own: str | None) -> float:
        """A pool of fewer threads than producers, or a loop that plays each in turn."""
        ends, at_work = self._passes.ends, self._passes.producers_at_work()
        if not ends or {*self._alive, *self._dead, *at_work, *(end.call.producer for end in ends)} != {producer}:
            return math.inf
        last = ends[-1]
        if last.call.awaited or at_work.get(producer, 0) > last.rows or not (last.call.threads > 1 or producer == own):
            return math.inf
        return _LONG_WAIT if last.call.more_may_come else _SHORT_WAIT

    def _as_ending_for_others(self, producer: str) -> float:
        """Ends that come after all the rows of producers who did not end them."""
        passes, at_work = self._passes, self._passes.producers_at_work()
        ends = passes.ends[: passes.producers]
        if len(ends) < passes.producers or max(at_work.values(), default=0) > ends[-1].rows:
            return math.inf
        unended = at_work.keys() - {end.call.producer for end in ends if end.call.has_put}
        if not unended & self._alive and len(unended) + len(passes.open_ends()) >= passes.producers:
            return _SHORT_WAIT
        never_put = not any(end.call.has_put for end in ends if end.call.producer == producer)
        if not (unended and never_put):
            return math.inf
        return _LONG_WAIT if unended & self._alive else _SHORT_WAIT
