"""What a save asks for, and how that differs from a save that is stored."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from snapshot._storage.store import Store
from snapshot._table.records import InputPart, Origin, Save, Span
from snapshot._table.replan import Boundary, changed_parts
from snapshot._table.splits import read_plan

MODES = ("create", "resume", "append", "overwrite", "cache")
SCHEME = 3  # of the fingerprints that are taken now
THE_INPUT = "the input"  # in a fingerprint
COUNTED_IN_ITEMS = " items"  # in the fingerprint of an input whose units are its items
METADATA = "metadata"  # in a fingerprint; it bears on no row, so only a cache compares it
_AN_OLDER_SCHEME = "an earlier release saved it, whose fingerprint cannot be compared"
_PARTS_NAMED = 5


@dataclass(frozen=True)
class InputDescription:
    parts: list[InputPart]
    fingerprint: dict[str, str]


@dataclass(frozen=True)
class Retry:
    of: str  # the save whose skipped items are the units
    spans: list[Span]


@dataclass(frozen=True)
class Stale:
    """The rows of some saves are out of date, though their fingerprint is not."""

    observations: str | None  # as in those saves; a process that was quicker may have begun another
    reason: str


@dataclass(frozen=True)
class Request:
    mode: str
    order: Literal["source", "arrival", "pushed"]
    force: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    parts: list[InputPart] = field(default_factory=list)
    fingerprint: dict[str, str] = field(default_factory=dict)
    boundary: Boundary = int
    warnings: dict[str, str] = field(default_factory=dict)
    origin: Origin | None = None
    listing: str | None = None
    retry: Retry | None = None
    # The same job, with stamps of the kind that a stored save's parts have.
    described_like: Callable[[list[InputPart]], InputDescription] | None = None
    stale: Stale | None = None
    split_by: dict[str, int] = field(default_factory=dict)  # see `Head`


class Changes:
    """From a stored save to a request."""

    def __init__(self, store: Store, save: Save, request: Request) -> None:
        self._save, self._request = save, request
        self.now = InputDescription(request.parts, request.fingerprint)
        self._earlier_parts: list[InputPart] = []
        self._is_pushed = "pushed" in (save.order, request.order)
        self.is_of_an_older_scheme = not self._is_pushed and save.scheme != SCHEME
        if not self._is_pushed and (self.is_of_an_older_scheme or save.fingerprint != request.fingerprint):
            self._earlier_parts = read_plan(store, save.id).parts
            if request.described_like:
                self.now = request.described_like(self._earlier_parts)
        self._old = {"order": save.order, **save.fingerprint}
        self._new = {"order": request.order, **self.now.fingerprint}
        compared = [name for name in self._old | self._new if name != METADATA or request.mode == "cache"]
        self.names = [name for name in compared if self._old.get(name) != self._new.get(name)]
        if self.is_of_an_older_scheme:
            self.names = [_AN_OLDER_SCHEME]

    def added_parts(self) -> int:
        """How many files are new, if nothing else has changed."""
        earlier, now = set(self._earlier_parts), set(self.now.parts)
        is_files = all(part.name for part in now)
        return (
            len(now - earlier) if self.names == [THE_INPUT] and is_files and earlier < now and self._in_order() else 0
        )

    def _in_order(self) -> bool:
        earlier = set(self._earlier_parts)
        return [part for part in self.now.parts if part in earlier] == self._earlier_parts

    def in_words(self, with_digests: bool = True) -> str:
        if self._is_pushed:
            return f"it was written by {'a Writer' if self._save.order == 'pushed' else 'save'}, and this is not"
        if self.is_of_an_older_scheme:
            return _AN_OLDER_SCHEME
        values = " (was {}, now {})" * with_digests
        found = [
            f"{name} changed" + values.format(self._old.get(name, "not used"), self._new.get(name, "not used"))
            for name in self.names
        ]
        if THE_INPUT in self.names:
            found += itertools.islice(changed_parts(self._earlier_parts, self.now.parts), _PARTS_NAMED)
        return "; ".join(found)
