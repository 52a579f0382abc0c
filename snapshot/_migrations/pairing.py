"""The second release recorded only which version a snapshot was saved from, so it pairs by number with no other."""

import re
from collections.abc import Sequence

from snapshot._table.catalog import Catalog
from snapshot._table.manifest import Manifest
from snapshot._table.records import Head, Origin
from snapshot._table.version import Version
from snapshot.errors import InvalidArgumentError

_INPUT = re.compile(r"(.+) version ([0-9]{1,18})", re.DOTALL)


def check_pair_by_number(ours: Sequence[Version], theirs: Sequence[Version], way_out: str) -> None:
    """Of two datasets' own versions, where no trace relates them."""
    if {version.id for version in ours} & {version.id for version in theirs}:
        return
    inputs = {version: _inputs_of(version) for version in (*ours, *theirs)}
    for derived, others in ((theirs, ours), (ours, theirs)):
        held = {other.store.url: other for other in others}
        named = {url: numbers for other in others for url, numbers in inputs[other].items()}
        for version in derived:
            for url, numbers in inputs[version].items():
                if url in held and not any(_has_the_rows_of(held[url], number) for number in numbers):
                    problem = f"is paired with version {held[url].head.version}"
                elif url not in held and numbers.isdisjoint(named.get(url, numbers)):
                    problem = f"the other dataset from version {max(named[url])}"
                elif (url in held or url in named) and _is_out_of_order(version.head):
                    problem = "its rows are in another order"
                else:
                    continue
                raise InvalidArgumentError(
                    f"{version.store.url} was saved without row ids from version {max(numbers)} of {url}, and "
                    f"{problem}. Load that version, save it again, or {way_out}."
                )


def _is_out_of_order(head: Head) -> bool:
    return head.save.order == "arrival" or head.save.retries is not None


def _inputs_of(version: Version) -> dict[str, set[int]]:
    """The versions of other snapshots that its last save read."""
    manifest, head = version.catalog.manifest, version.head
    if head.traces_at is not None or not head.rows:
        return {}
    if head.is_rewrite:
        head = next(each for each in reversed(_history(version)) if not each.is_rewrite)
    found: dict[str, set[int]] = {}
    for match in filter(None, map(_INPUT.fullmatch, _origin(manifest, head).inputs)):
        found.setdefault(match[1], set()).add(int(match[2]))
    return found


def _has_the_rows_of(version: Version, number: int) -> bool:
    """Whether it is that version, or has only been compacted since."""
    if number >= version.head.version:
        return number == version.head.version
    later = [head for head in _history(version) if head.version > number]
    is_finished = version.head.state == "finished"
    return is_finished and all(_origin(version.catalog.manifest, head).mode == "compact" for head in later)


def _history(version: Version) -> list[Head]:
    heads = Catalog(Manifest.reopen(version.store, version.id)).finished().values()
    return [head for head in heads if head.version <= version.head.version]


def _origin(manifest: Manifest, head: Head) -> Origin:
    return manifest.log.require(head.began_at).origin or Origin("")
