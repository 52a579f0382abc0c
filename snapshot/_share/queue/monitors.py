"""Why a queue is not moving: each side watches the other's heartbeats, and says what it finds."""

from collections.abc import Iterable

from snapshot._notices import notice
from snapshot._share.queue.passes import Passes, describe_stream
from snapshot._share.queue.roster import describe_process, read_roster
from snapshot._share.queue.state import QueueState
from snapshot._table.group import LEASE
from snapshot._table.heartbeat import Pulse, Pulses, Watch

_SAY_NOBODY_AFTER = 5.0
_NAMES_SHOWN = 5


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
                fate = "is dead" if verdict == "dead" else f"has been silent for {LEASE:g} s, and may be dead"
                self.dead[who] = f"({describe_process(pulse.process)}) {fate}"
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
        self._dead: set[str] = set()  # what to say of those that have not ended this pass
        self._missing: list[str] = []
        self._said: set[str] = set()

    def check(self, waited: float) -> None:
        passes, liveness, url = self._passes, self._liveness, self._store.url
        liveness.check(self._pulses.members())
        self._dead, self._missing = set(liveness.dead.values()), []
        if passes.producers > 1:
            copies = {name: describe_stream(self._store, name).producer for name in (*liveness.alive, *liveness.dead)}
            missing = {copy: self._missing_in(copy) for copy in set(copies.values())}
            ended = {call.producer for call, _ in passes.ends if not missing.get(call.producer)}
            self._dead = {fate for stream, fate in liveness.dead.items() if copies[stream] not in ended}
            self._missing = sorted(name for names in missing.values() for name in names)
        for fate in sorted(self._dead - self._said):
            self._said.add(fate)
            notice(f"a producer of the queue at {url} {fate}; the pass waits until another calls end() for it")
        if not liveness.alive and not self._dead and waited >= _SAY_NOBODY_AFTER and "nobody" not in self._said:
            self._said.add("nobody")
            notice(f"no producer is alive at the queue at {url}; waiting until one comes and calls end()")

    def _missing_in(self, copy: str) -> list[str]:
        return [name for name, number in read_roster(self._store, copy) if number <= self._passes.open]

    def describe(self) -> str:
        """As of the last `check`."""
        passes, missing, facts = self._passes, self._missing, []
        ended = len(passes.open_ends())
        if passes.producers > 1:
            facts.append(f"{ended} of its {passes.producers} producers have ended this pass")
            if missing:
                more = f" and {len(missing) - _NAMES_SHOWN:,} more" * (len(missing) > _NAMES_SHOWN)
                facts.append(f"missing: {', '.join(missing[:_NAMES_SHOWN])}{more}")
            if (unknown := passes.producers - ended - len(missing)) > 0:
                facts.append(f"{unknown} more must yet begin")
                if ended:
                    facts.append("a thread counts once, so if it stands for several, give each a queue.producer()")
        if self._dead:
            facts.append(f"a producer {min(self._dead)}")
        elif not self._liveness.alive:
            facts.append("no producer is alive")
        return "; ".join(facts) or "its producer is alive"

    def pass_is_over(self) -> None:
        """Those who were blamed for it are not blamed again, in this run or the next."""
        for stream in self._liveness.dead:
            self._pulses.remove(stream)
        self._liveness.dead, self._dead, self._missing = {}, set(), []
