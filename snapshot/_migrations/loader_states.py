"""Loader states of format 1, which both releases called 0.1.0 wrote. They packed several fields into one text."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

# A dataset's and a mixture's own keys. torch.distributed.checkpoint loads exactly the keys of a fresh loader's state,
# so every later state has them all: the first holds its scope, and the others are None.
KEYS = {False: ("rows", "snapshot", "version", "lineage"), True: ("sources", "stages", "runs", "skip")}

_NUMBER, _POSITIVE = r" [0-9]{1,18}", r" [1-9][0-9]{0,17}"
_ROWS = re.compile(
    rf"(.*?)(?:; versions((?:{_POSITIVE})+))?(?:; first({_NUMBER}))?(?:; runs({_POSITIVE}))?"
    rf"(?:; skip((?:{_POSITIVE}){{3}}))?",
    re.DOTALL,
)
_SOURCE = r"[0-9a-f]{8}:[0-9a-f]{6}(\.[1-9][0-9]{0,17})+:[0-9]{0,18}:[0-9a-f]{10}"


class _OfADataset(Struct):
    snapshot: str
    version: int
    lineage: str
    rows: str


class _OfAMixture(Struct):
    stages: str
    sources: Annotated[str, Meta(pattern=rf"\A{_SOURCE}( {_SOURCE})*\Z")]
    runs: int
    skip: Annotated[str, Meta(pattern=r"\A([1-9][0-9]{0,17}( [1-9][0-9]{0,17}){2})?\Z")]


def upgraded(stored: dict[str, Any], is_mixed: bool) -> dict[str, Any]:
    """As format 2. It raises msgspec's `ValidationError`."""
    sources, stages, runs, skip = _of_a_mixture(stored) if is_mixed else _of_a_dataset(stored)
    key, *vacant = KEYS[is_mixed]
    lanes = stored.get("lanes") if stored.get("position") or skip else None
    scope = [sources, stages, runs, skip or None, False]
    return stored | dict.fromkeys(vacant) | {"format": 2, "lanes": lanes, key: scope}


def _of_a_dataset(stored: dict[str, Any]) -> tuple[list[Any], str, int, list[int]]:
    old = msgspec.convert(stored, _OfADataset)
    match = _ROWS.fullmatch(old.rows)
    assert match
    view, *notes = match.groups("")
    versions, first, runs, skip = (list(map(int, note.split())) for note in notes)
    source = ["", old.snapshot, [old.version, *versions], first[0] if first else None, view, old.lineage]
    return [source], "", sum(runs), skip


def _of_a_mixture(stored: dict[str, Any]) -> tuple[list[Any], str, int, list[int]]:
    old, sources = msgspec.convert(stored, _OfAMixture), []
    for entry in old.sources.split():
        name, versions, first, view = entry.split(":")
        snapshots, *numbers = versions.split(".")
        sources.append([name, snapshots, list(map(int, numbers)), int(first) if first else None, view])
    return sources, old.stages, old.runs, list(map(int, old.skip.split()))
