"""Digests of live objects that stay the same though a save uses them."""

import contextlib
import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from snapshot._write.fingerprint.walker import Known, Walker, hash_of

Digests = dict[str, str]

# By the id of an object or of a function's code: what a save left each of its parts as, and what that was before.
_before_use: dict[int, dict[tuple[str, str], str | None]] = {}


class Comparison:
    """A map may count its calls or fill a cache. That is no change, so the next save in this process looks past it."""

    def __init__(self) -> None:
        self._known: Known = {}
        self._taken: list[tuple[Any, Callable[[], Digests], Digests]] = []
        self.unseen: dict[str, None] = {}

    def of_callable(self, function: Any, name: str) -> Digests:
        inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        owner = inner.__self__ if isinstance(inner, types.MethodType) else getattr(inner, "__code__", inner)
        # A map from the user's own package may have been installed.
        package = inner.__module__ if isinstance(inner, types.FunctionType | type) else ""
        package = (package or "").partition(".")[0]
        followed = None if package in sys.stdlib_module_names or package.startswith("snapshot") else package
        return self._take(owner, followed or None, lambda walker: walker.parts(function, name))

    def of_data(self, data: Any, name: str) -> str:
        """Of a collection, or of a function that makes one."""
        if hasattr(data, "__len__") or not callable(data):
            parts = self._take(data, None, lambda walker: walker.sequence_parts(data, name))
        else:
            parts = self.of_callable(data, name)
        return hash_of(sorted(parts.items()))

    def _take(self, owner: Any, package: str | None, walk: Callable[[Walker], Digests]) -> Digests:
        walker = Walker(self._known, package)
        earlier = _before_use.get(id(owner), {})
        digests = {name: was for name, now in walk(walker).items() if (was := earlier.get((name, now), now))}
        self.unseen |= walker.unseen
        self._taken.append((owner, lambda: walk(Walker(self._known, package)), digests))
        return digests

    def note_use(self) -> None:
        """Call this once the save has stopped."""
        for owner, walk, before in self._taken:
            with contextlib.suppress(TypeError):  # a list has no weak references
                if id(owner) not in _before_use:
                    weakref.finalize(owner, _before_use.pop, id(owner), None)
                earlier = _before_use.setdefault(id(owner), {})
                earlier |= {(name, now): before.get(name) for name, now in walk().items() if now != before.get(name)}
