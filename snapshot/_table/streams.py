"""The names of streams. None is ever used twice, since chunks are stored by number under it.

An engine may run one task again, even while the first run goes on, so each run adds a part of its own to the name.
"""

from snapshot._storage.store import Store
from snapshot._table.heartbeat import SUPERVISOR_PREFIX, Pulses
from snapshot._table.records import Save

LOST = "its process was lost"  # a death whose cause nobody saw
_OF_A_RUN = 11  # characters, which fill the 32 that the format allows


def new_task(store: Store, save: Save) -> str:
    return f"{save.id}-{store.clock.token()[:8]}"


def new_stream(store: Store, save: Save, task: str | None = None) -> str:
    return (task or new_task(store, save)) + store.clock.token()[:_OF_A_RUN]


def task_of(stream: str) -> str:
    return stream[:-_OF_A_RUN]


def begin_run(pulses: Pulses, save: Save, task: str | None) -> str:
    """A worker's stream. An earlier run of its task that still has a heartbeat has been given up by the engine."""
    if task:
        record_death(pulses, task, LOST)
    return new_stream(pulses.store, save, task)


def started_tasks(pulses: Pulses) -> set[str]:
    return {task_of(who) for who in pulses.members() if not who.startswith(SUPERVISOR_PREFIX)}


def record_death(pulses: Pulses, task: str, cause: str) -> bool:
    """Tell the other workers. False if no run of the task has a heartbeat, so that it held no work."""
    runs = [stream for stream in pulses.members() if task_of(stream) == task]
    return sum(pulses.record_death(stream, cause) for stream in runs) > 0
