"""What a save's code was seen to touch and to give, which `mode="cache"` checks again.

A worker stores what it has seen before it commits the rows, so no published row comes from something unrecorded.
"""

from typing import Literal

import msgspec
from xxhash import xxh3_64_hexdigest

from snapshot._storage.store import Store
from snapshot._table.log import create_record, require_record
from snapshot._table.records import Count, Id, Position, Record, Save

# A date is that of a file, where the code asked for it.
Kind = Literal["file", "date", "folder", "variable", "library"]


class Touched(Record, frozen=True, array_like=True):
    kind: Kind
    name: str  # quoted as in a URL
    content: str  # a digest; empty for a file that was too large to read for one
    dates: str = ""  # a digest of a file's size and dates; while that holds, so does its content
    how: Literal["read", "presumed", "written"] = "read"  # "presumed" counts unless it was also read or written
    is_remote: bool = False  # a file of another machine, or a variable whose value was not the caller's `content`


class Sample(Record, frozen=True, array_like=True):
    """One call of `map`, or one item of a source that has none."""

    save: Id  # in whose input the positions are
    start: Position
    end: Position
    items: Count
    rows: str  # a digest


class Observations(Record, frozen=True):
    touched: list[Touched] = msgspec.field(default_factory=list)
    samples: list[Sample] = msgspec.field(default_factory=list)


def _folder(save: Save) -> str:
    return f"observations/{save.observations}"


def write_observations(store: Store, save: Save, observations: Observations) -> None:
    """Named by their content, so that a crowd of workers who saw the same leaves one record."""
    create_record(store, f"{_folder(save)}/{xxh3_64_hexdigest(msgspec.json.encode(observations))}.json", observations)


def read_observations(store: Store, save: Save) -> list[Observations]:
    """Of this save, and of those whose rows it kept."""
    names = [f"{_folder(save)}/{name}" for name in sorted(store.children(_folder(save))) if name.endswith(".json")]
    return store.each(lambda name: require_record(store, name, Observations), names)
