"""The producers of each copy of a queue, by name. It only lets a wait say who is missing, and decides nothing."""

from snapshot._storage.store import Store
from snapshot._table.records import Count, Record, read_record, seal
from snapshot.errors import CorruptError


class _Roster(Record, frozen=True):
    producers: list[tuple[str, Count]]  # each one's name, and the first pass that it has not ended


def _file(copy: str) -> str:
    return f"groups/.producers/{copy}.json"


def write_roster(store: Store, copy: str, producers: list[tuple[str, int]]) -> None:
    if producers:
        store.put(_file(copy), [seal(_file(copy), copy, _Roster(producers))], durable=False)
    else:
        store.delete(_file(copy))


def read_roster(store: Store, copy: str) -> list[tuple[str, int]]:
    try:
        roster = read_record(store, _file(copy), _Roster)
    except CorruptError:  # it is not synced
        return []
    return roster.producers if roster else []


def describe_process(process: str) -> str:
    """From `Clock.process`."""
    machine, _, pid = process.rpartition("/")[0].rpartition("/")
    return f"process {pid} on {machine.partition(':')[0]}"
