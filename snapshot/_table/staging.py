"""The work of compact and delete: a save with a manifest of its own, so that the snapshot's stays free for appends.

It is made for one `first_chunk` of the snapshot, its base. Appends keep that number. An overwrite, compact or delete
raises it for good, and from then on nothing that was staged for the old one can be published.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from snapshot._table import ranges
from snapshot._table.catalog import Catalog
from snapshot._table.identity import FORMAT
from snapshot._table.log import create_record
from snapshot._table.manifest import STAGED, Manifest, base_of, staged_name
from snapshot._table.records import Chunk, Entry, Head, InputPart, Plan, Position, Save, Span
from snapshot._table.splits import plan_name, read_plan

END = 2**48  # as a group's start and stop: after the last chunk, however many are appended meanwhile


class ChunkGroup(NamedTuple):
    """A version's chunks [start, stop), which are written anew. It is one unit of the save, and ends a chunk.

    One without chunks inserts its rows there.
    """

    start: int
    stop: int
    rows: int  # that it will have
    stamp: str = ""  # a digest of what changes

    def part(self) -> InputPart:
        return InputPart(f"{self.start}:{self.stop}", 1, f"{self.rows}@{self.stamp}")

    @staticmethod
    def of(part: InputPart) -> "ChunkGroup":
        (start, stop), (rows, stamp) = part.name.split(":"), part.stamp.split("@")
        return ChunkGroup(int(start), int(stop), int(rows), stamp)


Staged = dict[ChunkGroup, list[Chunk]]


def stagings(manifest: Manifest, base: int) -> Iterator[Manifest]:
    store = manifest.store
    for name in sorted(store.children(manifest.log.folder + STAGED.rstrip("/"))):
        if base_of(name) == base and (staging := Manifest(store, manifest.id + STAGED + name)).refresh():
            yield staging


def staged_groups(manifest: Manifest, base: int) -> Staged:
    """All that are whole, whichever call staged them, and whether or not it got to its end."""
    found: Staged = {}
    for staging in stagings(manifest, base):
        if staging.head.save.fingerprint:
            continue
        plan = read_plan(manifest.store, staging.head.save.id)
        groups = (ChunkGroup.of(part) for span in plan.spans for part in plan.parts[span.start.unit : span.stop])
        group, chunks, rows = next(groups), [], 0
        for chunk in Catalog(staging).records_of(staging.head):
            chunks.append(chunk)
            rows += chunk.rows
            if rows == group.rows:
                found[group] = chunks
                group, chunks, rows = next(groups, group), [], 0
    return found


def open_staging(manifest: Manifest, base: int, groups: list[ChunkGroup], done: Staged) -> Manifest:
    """Begin, join or reopen the save of these groups. A new one leaves out those that are `done`."""
    name = xxh3_64_hexdigest(repr(list(map(tuple, groups))).encode())
    left = ranges.merged([(unit, unit + 1) for unit, group in enumerate(groups) if group not in done])
    plan = Plan([group.part() for group in groups], [Span(Position(start), stop) for start, stop in left])
    return open_staged_save(manifest, base, name, plan, {}, None)


def open_staged_save(
    manifest: Manifest, base: int, name: str, plan: Plan, fingerprint: dict[str, str], observations: str | None
) -> Manifest:
    """One with a `fingerprint` has no groups: it maps rows for a refresh."""
    store = manifest.store
    staging = Manifest(store, manifest.id + STAGED + staged_name(base, name))

    def decide(head: Head | None) -> Entry | None:
        if head:
            return Entry("begin", replace(head, state="open", failure=None)) if head.state == "failed" else None
        while create_record(store, plan_name(id_ := staged_name(base, store.clock.token()[:4])), plan):
            pass
        save = Save(id_, id_, "source", sum(span.units for span in plan.spans), fingerprint, observations=observations)
        return Entry("begin", Head("open", 1, save, 0, 0, format=FORMAT))

    staging.refresh()
    staging.append(decide)
    return staging
