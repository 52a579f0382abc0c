"""Heartbeats: the only files that are ever rewritten. A wrong verdict from one costs time, never a row."""

import contextlib
from typing import Any, Literal

from msgspec.structs import replace

from snapshot._storage.store import Store
from snapshot._table.records import Count, Record, read_record, seal
from snapshot.errors import CorruptError, StorageError

BEATS_IN_A_LEASE = 4
SUPERVISOR_PREFIX = "supervisor-"


class Pulse(Record, frozen=True):
    beat: Count
    date: float
    lease: float
    process: str | None = None
    supervisor: str | None = None  # the process that will say how this one died
    death: str | None = None
    rows: Count = 0
    chunks: Count = 0
    size: Count = 0
    uptime: float | None = None  # `Clock.now` on its machine
    worked: dict[int, Count] | None = None  # split number -> the units that it has got through, published or not


class Pulses:
    """The heartbeats in one folder. One that is missing belongs to a process that has left."""

    def __init__(self, store: Store, folder: str) -> None:
        self.store, self._folder = store, folder

    @staticmethod
    def of_save(store: Store, save: str) -> "Pulses":
        return Pulses(store, f"splits/{save}/alive")

    def name(self, who: str) -> str:
        return f"{self._folder}/{who}.json"

    def read(self, who: str) -> Pulse | None:
        try:
            return read_record(self.store, self.name(who), Pulse)
        except CorruptError:  # they are not synced, so a power cut can leave one empty
            return None

    def write(self, who: str, pulse: Pulse) -> None:
        self.store.put(self.name(who), [seal(self.name(who), who, pulse)], durable=False)

    def members(self) -> list[str]:
        return sorted(
            name.removesuffix(".json") for name in self.store.children(self._folder) if name.endswith(".json")
        )

    def all(self) -> dict[str, Pulse]:
        members = self.members() if self.store.backend.can_list else []
        return {who: pulse for who, pulse in zip(members, self.store.each(self.read, members), strict=True) if pulse}

    def remove(self, who: str) -> None:
        """Deleting works on a full disk too."""
        with contextlib.suppress(StorageError):
            self.store.delete(self.name(who))

    def record_death(self, who: str, cause: str) -> bool:
        """Tell the others. False if it had no heartbeat, and so held no work."""
        pulse = self.read(who)
        if pulse:
            self.write(who, replace(pulse, death=cause))
        return pulse is not None

    def is_dead(self, pulse: Pulse) -> bool:
        """Whether its process has surely ended."""
        return pulse.death is not None or (pulse.process is not None and self.store.clock.is_gone(pulse.process))

    def age(self, pulse: Pulse) -> float:
        """Seconds since a beat. For another machine's this trusts both dates, so it is no verdict."""
        clock = self.store.clock
        if pulse.uptime is not None and pulse.process and clock.is_here(pulse.process):
            return clock.now() - pulse.uptime
        return clock.date() - pulse.date

    def seems_alive(self, pulse: Pulse) -> bool:
        """For display: it trusts the clocks of other machines."""
        return not self.is_dead(pulse) and self.age(pulse) < pulse.lease


class Heartbeat:
    def __init__(self, pulses: Pulses, who: str, lease: float, supervisor: str | None = None) -> None:
        self._pulses, self._who = pulses, who
        self._pulse = Pulse(0, 0, lease, pulses.store.clock.process(), supervisor)
        self.interval = lease / BEATS_IN_A_LEASE

    def beat(self, **totals: Any) -> None:
        clock = self._pulses.store.clock
        self._pulse = replace(self._pulse, beat=self._pulse.beat + 1, date=clock.date(), uptime=clock.now(), **totals)
        self._pulses.write(self._who, self._pulse)

    def leave(self) -> None:
        self._pulses.remove(self._who)


Verdict = Literal["alive", "unsure", "silent", "dead"]


class Watch:
    """Judges others by watching their heartbeats on our own clock."""

    def __init__(self, pulses: Pulses) -> None:
        self._pulses, self._clock = pulses, pulses.store.clock
        self._seen: dict[str, tuple[Pulse, float]] = {}

    def judge(self, who: str, patience: float) -> tuple[Verdict, str | None]:
        """The verdict, and the cause of death if an engine saw it."""
        before = self._clock.now()
        pulse = self._pulses.read(who)
        if pulse is None or pulse.death:
            return "dead", pulse.death if pulse else None
        if pulse.process and all(map(self._clock.is_gone, filter(None, (pulse.process, pulse.supervisor)))):
            return "dead", None
        seen = self._seen.get(who)
        if seen is None or seen[0].beat != pulse.beat:
            self._seen[who] = pulse, self._clock.now()
            return "unsure" if seen is None else "alive", None
        return "silent" if before - seen[1] >= patience else "unsure", None

    def seems_late(self, who: str, seconds: float) -> bool:
        """Whether it is worth watching on. This trusts the other's clock, so it is no verdict."""
        return self._pulses.age(self._seen[who][0]) > seconds
