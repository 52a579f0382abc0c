"""The state of a file, a folder, a variable or a library, and whether it is as a save found it."""

import functools
import os
import platform
import re
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from msgspec.structs import replace

from snapshot._table.observations import Kind, Touched
from snapshot._write.fingerprint.dependencies import content_at
from snapshot._write.fingerprint.walker import hash_of
from snapshot._write.observing.hooks import EVERY_VARIABLE
from snapshot._write.observing.versions import Libraries

_TICK = 2.0  # seconds between the dates that the coarsest disk can give
_ABSENT = "absent"
# They say which process of a job this is, or who runs it, so they differ among the ranks that share a cache.
_OF_THE_PROCESS = re.compile(
    r"((LOCAL|GROUP|ROLE|NODE)_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|\w+_(VISIBLE_DEVICES|NUM_THREADS)"
    r"|(SLURM|OMPI|PMIX?|TORCHELASTIC|RAY|DASK)_\w+|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
)


def is_of_the_process(variable: str) -> bool:
    return bool(_OF_THE_PROCESS.fullmatch(variable))


def quoted(name: str) -> str:
    return quote(os.fsencode(name))


def unquoted(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))


def state_of(kind: Kind, name: str, may_read: int = 0) -> tuple[Touched, int]:
    """With the bytes that it read. A file of more than `may_read` counts by its size and dates alone."""
    if kind != "file":
        return Touched(kind, quoted(name), {"variable": _variable, "folder": _folder, "date": _date}[kind](name)), 0
    try:
        found = os.stat(name)
        if not stat.S_ISREG(found.st_mode):
            return Touched(kind, quoted(name), hash_of(stat.S_IFMT(found.st_mode))), 0
        dates = hash_of(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if found.st_size > may_read:
            return Touched(kind, quoted(name), "", dates), 0
        is_settled = time.time() - found.st_ctime > _TICK  # or it could be written again, and keep its dates
        return Touched(kind, quoted(name), content_at(name), dates if is_settled else ""), found.st_size
    except (OSError, ValueError):
        return Touched(kind, quoted(name), _ABSENT), 0


def _variable(name: str) -> str:
    if name == EVERY_VARIABLE:
        return hash_of(sorted(pair for pair in os.environ.items() if not is_of_the_process(pair[0])))
    return hash_of(os.environ.get(name))


def _date(name: str) -> str:
    try:
        return hash_of(os.stat(name).st_mtime_ns)
    except (OSError, ValueError):
        return _ABSENT


def _folder(name: str) -> str:
    try:
        return hash_of(sorted(os.listdir(name)))
    except (OSError, ValueError):
        return _ABSENT


class Caller(NamedTuple):
    """The process that called `save`, where a hit is checked."""

    host: str
    variables: dict[str, str]  # digests

    @staticmethod
    def of_this_process() -> "Caller":
        return Caller(platform.node(), {name: _variable(name) for name in (*os.environ, EVERY_VARIABLE)})

    def as_it_can_check(self, seen: Touched) -> Touched:
        """What a worker has seen."""
        if seen.kind != "variable":
            return replace(seen, is_remote=self.host != platform.node())
        its_own = self.variables.get(unquoted(seen.name), hash_of(None))
        return replace(seen, content=its_own, is_remote=its_own != seen.content)


def first_change(touched: Iterable[Touched]) -> str | None:
    """Words for something that is no longer as it was."""
    libraries = functools.cache(Libraries)
    for each in _inputs(touched):
        name = unquoted(each.name)
        if each.kind == "library":
            if libraries().version(name) != each.content:
                return f"the library {name} changed"
        elif not _is_only_on_workers(each) and not _is_as_it_was(each, name):
            return f"{_in_words(each)} changed"
    return None


def first_out_of_sight(touched: Iterable[Touched]) -> str | None:
    """Words for something that only the workers can see."""
    remote = (each for each in _inputs(touched) if each.is_remote)
    return next((_in_words(each) for each in remote if each.kind == "variable" or _is_only_on_workers(each)), None)


def _inputs(touched: Iterable[Touched]) -> list[Touched]:
    distinct = dict.fromkeys(touched)
    certain = {(each.kind, each.name) for each in distinct if each.how != "presumed"}
    return [each for each in distinct if each.how == "read" or (each.kind, each.name) not in certain]


def _is_only_on_workers(each: Touched) -> bool:
    was_there = each.is_remote and each.kind != "variable" and each.content != _ABSENT
    return was_there and not os.path.exists(unquoted(each.name))


def _in_words(each: Touched) -> str:
    name = unquoted(each.name)
    if each.kind != "variable":
        return f"the {'date of' if each.kind == 'date' else each.kind} {name if name.isprintable() else each.name}"
    return "the environment" if name == EVERY_VARIABLE else f"the environment variable {each.name}"


def _is_as_it_was(then: Touched, name: str) -> bool:
    if then.dates and state_of(then.kind, name, -1)[0].dates == then.dates:
        return True
    return bool(then.content) and state_of(then.kind, name, 1 << 62)[0].content == then.content
