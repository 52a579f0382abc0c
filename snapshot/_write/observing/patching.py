"""Wraps functions of the standard library for as long as somebody needs that."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

Function = Callable[..., Any]
# They list functions by identity, and `shutil` asks them.
_CAPABILITIES = (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids)


class Wrapper(NamedTuple):
    owner: Any
    name: str
    wrap: Callable[[Function], Function]


class Patches:
    def __init__(self, *patches: Wrapper) -> None:
        self._patches, self._users = patches, 0
        self._applied: list[tuple[Wrapper, Function, Function]] = []  # with the original and the wrapper
        self._wrapper_of = functools.cache(_wrapper)
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()  # the garbage collector may release at any point

    def acquire(self) -> None:
        with self._lock:
            self._users += 1
            for patch in self._patches if self._users == 1 else ():
                original = getattr(patch.owner, patch.name)
                self._applied.append((patch, original, wrapper := self._wrapper_of(patch, original)))
                setattr(patch.owner, patch.name, wrapper)

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            while not self._users and self._applied:
                patch, original, wrapper = self._applied.pop()
                if getattr(patch.owner, patch.name) is wrapper:  # or another library has wrapped ours, and calls it
                    setattr(patch.owner, patch.name, original)


def _wrapper(patch: Wrapper, original: Function) -> Function:
    wrapper = functools.wraps(original)(patch.wrap(original))
    if patch.owner is os:
        wrapper.__module__ = "os"  # where pickle will find it
    for functions in _CAPABILITIES:
        if original in functions:
            functions.add(wrapper)
    return wrapper
