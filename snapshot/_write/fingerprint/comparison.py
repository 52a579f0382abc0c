"""Digests of live objects that stay the same though a save uses them."""

import contextlib
import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from snapshot._table.observations import Touched
from snapshot._write.fingerprint.walker import Known, Walker, hash_of

Digests = dict[str, str]


@dataclasses.dataclass
class _EarlierUse:
    """What this process's saves have done to an object."""

    before: dict[tuple[str, str], str | None] = dataclasses.field(default_factory=dict)  # by part, and what it became
    unseen: set[str] = dataclasses.field(default_factory=set)
    touched: list[Touched] = dataclasses.field(default_factory=list)


_earlier_uses: dict[int, _EarlierUse] = {}  # by the id of an object, or of a function's code


class Comparison:
    """A map may count its calls or fill a cache. That is no change, so the next save in this process looks past it."""

    def __init__(self) -> None:
        self._known: Known = {}
        self._taken: list[tuple[Any, Callable[[Walker], Digests], Digests]] = []
        self.unseen: dict[str, None] = {}
        self.libraries: set[str] = set()
        self.texts: set[str] = set()
        self.inherited: list[Touched] = []  # what it may have filled itself from, and will not touch again
        self.used: list[str] = []  # the parts that an earlier call in this process has changed

    def of_callable(self, function: Any, name: str) -> Digests:
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        owner = inner.__self__ if isinstance(inner, types.MethodType) else getattr(inner, "__code__", inner)
        return self._take(owner, lambda walker: walker.parts(function, name))

    def of_data(self, data: Any, name: str) -> str:
        """Of a collection, or of a function that makes one."""
        if hasattr(data, "__len__") or not callable(data):
            parts = self._take(data, lambda walker: walker.sequence_parts(data, name))
        else:
            parts = self.of_callable(data, name)
        return hash_of(sorted(parts.items()))

    def _take(self, owner: Any, walk: Callable[[Walker], Digests]) -> Digests:
        walker, earlier = Walker(self._known), _earlier_uses.get(id(owner), _EarlierUse())
        now = walk(walker)
        digests = {name: was for name, part in now.items() if (was := earlier.before.get((name, part), part))}
        self.unseen |= {words: None for words in walker.unseen if words not in earlier.unseen}
        self.libraries |= walker.libraries
        self.texts |= walker.texts
        self.used += [name for name in now if now[name] != digests.get(name)]
        self.inherited += earlier.touched if digests != now else []
        self._taken.append((owner, walk, digests))
        return digests

    def note_use(self, touched: Iterable[Touched] = ()) -> None:
        """Call this once the save has stopped."""
        for owner, walk, before in self._taken:
            with contextlib.suppress(TypeError):  # a list has no weak references
                if id(owner) not in _earlier_uses:
                    weakref.finalize(owner, _earlier_uses.pop, id(owner), None)
                earlier, walker = _earlier_uses.setdefault(id(owner), _EarlierUse()), Walker(self._known)
                changes = {
                    (name, now): before.get(name) for name, now in walk(walker).items() if now != before.get(name)
                }
                earlier.before |= changes
                earlier.unseen |= walker.unseen.keys() - self.unseen.keys()
                if changes:
                    earlier.touched = list(
                        {(each.kind, each.name): each for each in (*self.inherited, *touched)}.values()
                    )
