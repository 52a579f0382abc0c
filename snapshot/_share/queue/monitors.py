"""Why a queue is not moving: each side watches the other's heartbeats, and says what it finds."""

from collections.abc import Iterable

from snapshot._notices import notice
from snapshot._share.queue.passes import describe_stream
from snapshot._share.queue.roster import describe_process, read_roster
from snapshot._share.queue.state import QueueState
from snapshot._table.group import LEASE
from snapshot._table.heartbeat import Pulses, Watch

_SAY_NOBODY_AFTER = 5.0
_NAMES_SHOWN = 5


class _Monitor:
    def __init__(self, pulses: Pulses) -> None:
        self._pulses, self._watch, self._store = pulses, Watch(pulses), pulses.store
        self._alive: set[str] = set()
        self._dead: dict[str, str] = {}  # with what to say of each
        self._said: set[str] = set()

    def _look_at(self, names: Iterable[str]) -> None:
        """Sort the holders of heartbeats into the living and the dead."""
        self._alive, self._dead = set(), {}

        def judge(who: str) -> None:
            verdict, _ = self._watch.judge(who, LEASE)
            if verdict not in ("dead", "silent"):
                self._alive.add(who)
            elif (pulse := self._pulses.read(who)) and pulse.process:
                fate = "is dead" if verdict == "dead" else f"has been silent for {LEASE:g} s, and may be dead"
                self._dead[who] = f"({describe_process(pulse.process)}) {fate}"

        self._store.each(judge, list(names))

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            notice(text)


class ConsumerMonitor(_Monitor):
    """For a producer that finds the queue full."""

    def __init__(self, state: QueueState) -> None:
        super().__init__(state.consumer_pulses)
        self._state = state

    def describe(self) -> str:
        self._look_at(self._state.held())
        if self._alive:
            return "its consumers are alive, but take no rows"
        return f"its consumer {min(self._dead.values())}" if self._dead else "no consumer is reading"

    def report(self, waited: float) -> None:
        cause = self.describe()
        if not self._alive and (self._dead or waited >= _SAY_NOBODY_AFTER):
            self._say_once(f"the queue at {self._store.url} is full and {cause}; put waits until one reads")


class ProducerMonitor(_Monitor):
    """For a consumer that has read all there is of the open pass."""

    def __init__(self, state: QueueState) -> None:
        super().__init__(Pulses.of_save(state.store, state.config.save.id))
        self._passes = state.passes
        self._blamed: set[str] = set()  # what to say of the dead that have not ended this pass
        self._missing: list[str] = []

    def check(self, waited: float) -> None:
        passes, url = self._passes, self._store.url
        self._look_at(self._pulses.members())
        self._blamed, self._missing = set(self._dead.values()), []
        if passes.producers > 1:
            copies = {name: describe_stream(self._store, name).producer for name in (*self._alive, *self._dead)}
            missing = {copy: self._missing_in(copy) for copy in set(copies.values())}
            ended = {call.producer for call, _ in passes.ends if not missing.get(call.producer)}
            self._blamed = {fate for stream, fate in self._dead.items() if copies[stream] not in ended}
            self._missing = sorted(name for names in missing.values() for name in names)
        for fate in sorted(self._blamed):
            self._say_once(f"a producer of the queue at {url} {fate}; the pass waits until another calls end() for it")
        if not self._alive and not self._blamed and waited >= _SAY_NOBODY_AFTER:
            self._say_once(f"no producer is alive at the queue at {url}; waiting until one comes and calls end()")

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
        if self._blamed:
            facts.append(f"a producer {min(self._blamed)}")
        elif not self._alive:
            facts.append("no producer is alive")
        return "; ".join(facts) or "its producer is alive"

    def pass_is_over(self) -> None:
        """Those who were blamed for it are not blamed again, in this run or the next."""
        for stream in self._dead:
            self._pulses.remove(stream)
        self._dead, self._blamed, self._missing = {}, set(), []
