"""The skipped items that a version still lacks, and where they are in the input."""

import bisect
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from snapshot._notices import notice
from snapshot._table.catalog import Catalog
from snapshot._table.records import Failure, Head, InputPart, Position, Span
from snapshot._table.replan import was_appended
from snapshot._table.splits import read_plan
from snapshot.errors import FailedPreconditionError


class Skipped(NamedTuple):
    at: Position
    items: int


def skipped_items(
    catalog: Catalog, head: Head, parts_like: Callable[[list[InputPart]], list[InputPart]]
) -> list[Skipped]:
    """In the order and numbering of the input as it is now, whose parts `parts_like` stamps as an earlier save did."""
    store = catalog.manifest.store
    found: list[Skipped] = []
    lost = 0
    for save, group in itertools.groupby(_failures(catalog, head), lambda each: each[0]):
        then = read_plan(store, save).parts
        now = parts_like(then)
        starts_then, starts_now = _starts(then), dict(zip(now, _starts(now), strict=True))
        for _, failure in group:
            if failure.at is None:
                raise FailedPreconditionError(
                    f"An earlier release skipped the items of {store.url}, and did not record where they are. Save "
                    "again with mode='overwrite' (--overwrite)."
                )
            index = bisect.bisect_right(starts_then, failure.at.unit) - 1
            if then[index] in starts_now and (failure.count == 1 or then == now):  # a batch may span files
                unit = failure.at.unit - starts_then[index] + starts_now[then[index]]
                found.append(Skipped(replace(failure.at, unit=unit), failure.count))
            else:
                lost += 1
    if lost:
        notice(f"{lost:,} skipped items cannot be tried again, as the input that held them has changed since.")
    return sorted(found, key=lambda skipped: (skipped.at.unit, skipped.at.items))


def spans_of(skipped: list[Skipped]) -> list[Span]:
    """Each is one unit. The rows that one gave before it failed are saved already."""
    starts = [unit for unit, each in enumerate(skipped) if not unit or each.at.rows or skipped[unit - 1].at.rows]
    pairs = itertools.pairwise([*starts, len(skipped)])
    return [Span(Position(start, 0, skipped[start].at.rows), stop) for start, stop in pairs]


def _starts(parts: list[InputPart]) -> list[int]:
    return [0, *itertools.accumulate(part.units for part in parts)][:-1]


def _failures(catalog: Catalog, head: Head) -> Iterator[tuple[str, Failure]]:
    """Of the versions that went on with one input, back to the last retry, refresh, append or overwrite."""
    manifest, lineages = catalog.manifest, set()
    for version in sorted(catalog.finished().values(), key=lambda each: -each.version):
        if version.version <= head.version and (version.is_refresh or not version.is_rewrite):
            lineages.add(version.save.lineage)
            if version.prior_rows is None or version.save.retries or was_appended(manifest.store, version.save):
                break
    numbers = [event.number for event in catalog.events if event.type == "skipped"]
    for entry in manifest.store.each(manifest.log.require, numbers):
        if entry.head.save.lineage in lineages:
            yield from ((entry.head.save.id, failure) for failure in entry.skipped)
