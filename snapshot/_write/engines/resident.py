"""Calls of a concurrent `map` that stay in a worker's process, while their reader brings more and collects outcomes."""

import dataclasses
import pickle
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

from snapshot._notices import Warnings, collecting
from snapshot._table.observations import Touched
from snapshot._table.streams import LOST
from snapshot._write.workers.deaths import WorkerDied
from snapshot._write.workers.in_flight import Pool, pool_for
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.outcomes import HeldOutcome

_LONGEST_WAIT = 0.05  # for an outcome, as the reader may have items for the free places by then


class Opening(NamedTuple):
    name: str
    patience: float | None  # after so many seconds without a word, its reader is taken for dead


class Delivery(NamedTuple):
    name: str
    payloads: dict[int, bytes]


class Collected(NamedTuple):
    outcomes: dict[int, HeldOutcome]
    warnings: Warnings
    touched: list[Touched]


class _Resident:
    def __init__(self, transform: Transform) -> None:
        self._transform = dataclasses.replace(transform)  # with an instance of its own, whichever thread builds it
        self._pool: Pool | None = None
        self._running: dict[Future[HeldOutcome], int] = {}
        self._warnings: Warnings = {}
        self._reported: set[str] = set()
        self.in_use, self.was_asked = threading.Lock(), threading.Event()

    def exchange(self, payloads: dict[int, bytes]) -> Collected:
        with collecting(self._warnings):
            for number, payload in payloads.items():
                self._pool = self._pool or pool_for(self._transform)
                self._running[self._pool.submit(pickle.loads(payload))] = number
        done = wait(self._running, _LONGEST_WAIT, FIRST_COMPLETED).done
        outcomes = {self._running.pop(future): future.result() for future in done}
        warnings = {kind: text for kind, text in self._warnings.copy().items() if kind not in self._reported}
        self._reported |= warnings.keys()
        if self._transform.observer is None:
            return Collected(outcomes, warnings, [])
        with self._transform.observer.taking_news() as touched:
            return Collected(outcomes, warnings, touched)

    def close(self) -> None:
        with self.in_use:
            if self._pool:
                self._pool.close()
        self.was_asked.set()


_residents: dict[str, _Resident] = {}


def open_resident(transform: Transform, opening: Opening) -> None:
    resident = _residents[opening.name] = _Resident(transform)

    def close_if_abandoned() -> None:
        while opening.name in _residents and (resident.was_asked.wait(opening.patience) or resident.in_use.locked()):
            resident.was_asked.clear()
        close_resident(transform, opening.name)

    if opening.patience:
        threading.Thread(target=close_if_abandoned, name="snapshot-resident", daemon=True).start()


def exchange(_: Transform, delivery: Delivery) -> Collected:
    if (resident := _residents.get(delivery.name)) is None:
        raise WorkerDied(LOST)
    with resident.in_use:
        try:
            return resident.exchange(delivery.payloads)
        finally:
            resident.was_asked.set()


def close_resident(_: Transform, name: str) -> None:
    """It cancels the calls that still run."""
    if resident := _residents.pop(name, None):
        resident.close()
