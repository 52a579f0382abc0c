"""What `mode="cache"` has to do to make a path hold what is asked for."""

from typing import Literal, NamedTuple

from snapshot._storage.store import Store
from snapshot._table.records import Head
from snapshot._table.request import SCHEME, Changes, Request


class Verdict(NamedTuple):
    action: Literal["keep", "extend", "rebuild"]
    reason: str = ""


def is_from_its_input_alone(head: Head) -> bool:
    """Whether its version is known to come from its save's input and `map` alone."""
    return head.save.whole and head.save.scheme == SCHEME


def could_not_extend(head: Head) -> bool:
    """Added rows must fit the old ones, where a whole save may find a type for both."""
    return head.prior_rows is not None and head.failure is not None and head.failure.kind == "SchemaError"


def judge(store: Store, head: Head, request: Request) -> Verdict:
    if request.stale and request.stale.observations == head.save.observations:
        return Verdict("rebuild", request.stale.reason)
    changes = Changes(store, head.save, request)
    added = changes.added_parts()
    if changes.names and not added:
        return Verdict("rebuild", changes.in_words(with_digests=False))
    if not is_from_its_input_alone(head):
        return Verdict("rebuild", "it also holds rows from another input or map")
    if could_not_extend(head):
        return Verdict("rebuild", "the rows of the new files do not fit the saved ones")
    if added and head.save.retries and head.state != "finished":
        return Verdict("rebuild", "files were added before its skipped items had been tried again")
    if added:
        return Verdict("extend", f"{added:,} input file{' was' if added == 1 else 's were'} added")
    return Verdict("keep")
