"""How much of its source a save has got through, counting the work that is not yet published."""

from collections.abc import Iterable

from snapshot._table.heartbeat import Pulse, Pulses
from snapshot._table.records import Head

_SHORT_OF_THE_END = 0.999


def done_fraction(head: Head, pulses: Pulses, beats: Iterable[Pulse]) -> float | None:
    if head.state != "open" or head.done_fraction is None:
        return head.done_fraction
    worked = dict(head.progress.begun)
    for pulse in filter(pulses.seems_alive, beats):
        for split, units in (pulse.worked or {}).items():
            worked[split] = max(worked.get(split, 0), units)
    units = head.progress.units + sum(units for split, units in worked.items() if not head.progress.is_done(split))
    return min(units / head.save.units, _SHORT_OF_THE_END)
