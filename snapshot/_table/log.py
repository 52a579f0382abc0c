"""A log: numbered records, each created once. Whoever creates a number first has decided it."""

import functools
from typing import Any, Generic, TypeVar

from snapshot._storage.store import Store
from snapshot._table.records import Record, corrupt, read_record, seal, token_of, unseal

R = TypeVar("R", bound=Record)

PAGE = 1000  # names in a folder, which is what one listing of a bucket returns


def paged_name(folder: str, number: int) -> str:
    return f"{folder}/{number // PAGE:06d}/{number:09d}.json"


def numbers_on_page(store: Store, folder: str, page: int) -> set[int]:
    numbers: set[Any] = set(map(_names_on_page(page).get, store.children(f"{folder}/{page:06d}")))
    return numbers - {None}


@functools.lru_cache(16)
def _names_on_page(page: int) -> dict[str, int]:
    return {f"{number:09d}.json": number for number in range(page * PAGE, (page + 1) * PAGE)}


def create_record(store: Store, name: str, record: R) -> R | None:
    """Create a record and return None, or return the one that was there first."""
    token = store.clock.token()
    winner = store.create(name, seal(name, token, record))
    # After a lost reply, our own record may come back with its errors erased.
    return None if winner is None or token_of(winner) == token else unseal(store, name, winner, type(record))


def require_record(store: Store, name: str, type_: type[R]) -> R:
    record = read_record(store, name, type_)
    if record is None:
        raise corrupt(store, name, "it is missing")
    return record


class Log(Generic[R]):
    """Follows the newest record of a log, without reading those between."""

    def __init__(self, store: Store, folder: str, type_: type[R]) -> None:
        self.store, self.folder, self._type = store, folder, type_
        self.length = 0
        self.last: R | None = None
        self.listed: list[str] = []  # the pages and whatever lies beside them, as of the last thorough look

    def read(self, number: int) -> R | None:
        return read_record(self.store, paged_name(self.folder, number), self._type)

    def require(self, number: int) -> R:
        return require_record(self.store, paged_name(self.folder, number), self._type)

    def refresh(self, thorough: bool = False) -> bool:
        """Move to the newest record, and say whether there was a newer. Only `thorough` sees past a missing one."""
        following = self.read(self.length)
        if following is None and not thorough and self.length:
            return False
        length = self._stored_length(self.length + (following is not None), thorough or not self.length)
        if length == self.length:
            return False
        self.last = following if following is not None and length == self.length + 1 else self.require(length - 1)
        self.length = length
        return True

    def append(self, record: R) -> bool:
        """Try to add the next record. After a loss, `last` is the newest record, from which to decide again."""
        winner = create_record(self.store, paged_name(self.folder, self.length), record)
        self.length, self.last = self.length + 1, record if winner is None else winner
        if winner is not None:
            self.refresh()
        return winner is None

    def _stored_length(self, known: int, thorough: bool) -> int:
        if not self.store.backend.can_list:
            return self._probed_length(known)
        page = known // PAGE
        numbers = set() if thorough else numbers_on_page(self.store, self.folder, page)
        if thorough or len(numbers) == PAGE:
            self.listed = self.store.children(self.folder)
            pages = sorted(int(name) for name in self.listed if name.isdigit())
            numbers = set()
            while pages and not numbers:  # a folder is made just before its first record
                page = pages.pop()
                numbers = numbers_on_page(self.store, self.folder, page)
        length = max(known, max(numbers, default=-1) + 1)
        for number in sorted(set(range(max(page * PAGE, self.length), length)) - numbers):
            self.require(number)  # a listing may miss what was created during it, so look before complaining
        return length

    def _probed_length(self, known: int) -> int:
        """Where nothing can be listed, as over HTTP: gallop past the end, then bisect."""
        low, step = known, 1
        while any(self.read(low + step - 1 + past_a_gap) is not None for past_a_gap in (0, 1)):
            low, step = low + step, step * 2
        high = low + step - 1
        while low < high:
            middle = (low + high) // 2
            there = any(self.read(middle + past_a_gap) is not None for past_a_gap in (0, 1))
            low, high = (middle + 1, high) if there else (low, middle)
        return low
