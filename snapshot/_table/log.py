"""A log: numbered records, each created once. Whoever creates a number first has decided it."""

import functools
from typing import Any, Generic, TypeVar

from snapshot._storage.store import Store
from snapshot._table.records import Record, corrupt, read_record, seal, token_of, unseal

R = TypeVar("R", bound=Record)

PAGE = 1000  # names in a folder, which is what one listing of a bucket returns
_READ_AT_ONCE = 64  # records; a longer log has summaries


def paged_name(folder: str, number: int) -> str:
    return f"{folder}/{number // PAGE:06d}/{number:09d}.json"


def numbers_on_page(store: Store, folder: str, page: int) -> set[int]:
    return _numbers_among(store.children(f"{folder}/{page:06d}"), page)


def _numbers_among(names: list[str], page: int) -> set[int]:
    numbers: set[Any] = set(map(_names_on_page(page).get, names))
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
        self.read_ahead: dict[int, bytes | None] = {}  # by `open`; its caller clears it, as prune may erase their text

    def read(self, number: int) -> R | None:
        return read_record(self.store, paged_name(self.folder, number), self._type)

    def require(self, number: int) -> R:
        if data := self.read_ahead.get(number):
            return unseal(self.store, paged_name(self.folder, number), data, self._type)
        return require_record(self.store, paged_name(self.folder, number), self._type)

    def open(self) -> bool:
        """The first `refresh`, for whoever reads the other records next. A short log then takes two round trips."""
        store, folder = self.store, self.folder
        if not store.remote or not store.backend.can_list:
            return self.refresh()
        self.listed, names = store.each(store.children, [folder, f"{folder}/{0:06d}"])
        if not (length := self._listed_length(0, self.listed, {0: _numbers_among(names, 0)})):
            return self.refresh()
        wanted = range(length) if length <= _READ_AT_ONCE else [0, 1, length - 1]  # the metadata and the type, mostly
        found = store.each(store.read, [paged_name(folder, number) for number in wanted])
        self.read_ahead = dict(zip(wanted, found, strict=True))
        self.last, self.length = self.require(length - 1), length
        return True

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
        if not thorough and len(numbers := numbers_on_page(self.store, self.folder, page := known // PAGE)) < PAGE:
            return self._listed_length(known, [str(page)], {page: numbers})
        self.listed = self.store.children(self.folder)
        return self._listed_length(known, self.listed, {})

    def _listed_length(self, known: int, names: list[str], seen: dict[int, set[int]]) -> int:
        """Given the names of the pages, and the numbers on those that have been listed."""
        pages, page, numbers = sorted(int(name) for name in names if name.isdigit()), known // PAGE, set[int]()
        while pages and not numbers:  # a folder is made just before its first record
            page = pages.pop()
            numbers = seen[page] if page in seen else numbers_on_page(self.store, self.folder, page)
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
