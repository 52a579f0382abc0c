"""Open a save: decide from the mode and the newest record whether to create, join, reopen or refuse."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from snapshot._protocol import identity
from snapshot._protocol.catalog import Catalog
from snapshot._protocol.log import create_record
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.publication import merged_warnings
from snapshot._protocol.records import Entry, Head, InputPart, Plan, Position, Progress, Save, Span, read_record
from snapshot._protocol.replan import Boundary, changed_parts, have_only_gained_versions, remaining_work
from snapshot._protocol.splits import plan_name, read_plan
from snapshot._storage.store import Store
from snapshot.errors import AlreadyExistsError, SourceChangedError

MODES = ("create", "resume", "append", "overwrite")
COUNTED_IN_ITEMS = " items"  # in the fingerprint of an input whose units are its items


@dataclass(frozen=True)
class Request:
    mode: str
    order: Literal["source", "arrival", "pushed"]
    force: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)
    parts: list[InputPart] = field(default_factory=list)
    fingerprint: dict[str, str] = field(default_factory=dict)
    boundary: Boundary = int
    warnings: dict[str, str] = field(default_factory=dict)


def begin(store: Store, request: Request) -> tuple[Manifest, Head]:
    """The manifest, and the head of the save to work on. It is finished already if there is nothing to do."""
    found = identity.establish(store)
    manifest = Manifest(store, found.id)
    manifest.refresh()
    opener = _SaveOpener(manifest, request, found.format)
    manifest.append(opener.decide)
    return manifest, manifest.head


def _everything(parts: list[InputPart]) -> Plan:
    units = sum(part.units for part in parts)
    return Plan(parts, [Span(Position(0), units)] if units else [])


class _SaveOpener:
    def __init__(self, manifest: Manifest, request: Request, format_: identity.Format) -> None:
        self._format = format_
        self._manifest, self._request, self._store = manifest, request, manifest.store
        self._unused_plan: str | None = None

    def decide(self, head: Head | None) -> Entry | None:
        request, url = self._request, self._store.url
        if self._unused_plan:
            self._store.delete(self._unused_plan)
            self._unused_plan = None
        if head is None or request.mode == "overwrite":
            version = 1 if head is None else head.version + (head.state == "finished")
            chunks = 0 if head is None else head.chunks
            save = self._new_save(_everything(request.parts))
            fresh = Head("open", version, save, 0, 0, first_chunk=chunks, chunks=chunks, format=self._format)
            return self._entry(fresh, {})
        if request.mode == "create":
            raise AlreadyExistsError(
                f"{url} already holds a {'finished' if head.state == 'finished' else 'started'} snapshot. Choose "
                "another path, or pass mode='resume', 'append' or 'overwrite' (--resume, --append, --overwrite)."
            )
        return self._append(head) if request.mode == "append" else self._resume(head)

    def _append(self, head: Head) -> Entry | None:
        if head.state == "open" and head.save.order == "pushed" and self._is_the_same(head.save):
            return None
        # An append that was refused before it published a row must not block the next one.
        if head.state != "finished" and not (head.state == "failed" and head.rows == head.prior_rows):
            ways = "Let it finish" if head.state == "open" else "It failed: finish it with mode='resume' (--resume)"
            raise AlreadyExistsError(
                f"Cannot append to {self._store.url}: version {head.version} is unfinished. {ways}, or replace it "
                "with mode='overwrite' (--overwrite)."
            )
        return self._next_version(head, _everything(self._request.parts))

    def _next_version(self, head: Head, plan: Plan) -> Entry:
        appended = replace(
            head,
            version=head.version + (head.state == "finished"),
            save=self._new_save(plan),
            prior_type_at=head.type_at,
            prior_rows=head.rows,
            progress=Progress(),
            skipped=0,
            ends=0,
            warnings_at=None,
        )
        return self._entry(appended, self._manifest.metadata(head))

    def _resume(self, head: Head) -> Entry | None:
        request = self._request
        if self._is_the_same(head.save) or self._has_only_gained_versions(head.save):
            return Entry("begin", replace(head, state="open", failure=None)) if head.state == "failed" else None
        if not request.force:
            raise SourceChangedError(
                f"Cannot resume {self._store.url}: {'; '.join(self._differences(head.save))}. Pass force=True "
                "(--force) to keep the published rows and go on with the change, or mode='overwrite' to start again."
            )
        plan = remaining_work(self._store, head, request.parts, request.boundary)
        self._check_force_is_exact(head, plan)
        if head.state == "finished":
            return self._next_version(head, plan) if plan.spans else None
        save = replace(self._new_save(plan), lineage=head.save.lineage)
        return self._entry(replace(head, save=save, progress=Progress()), self._manifest.metadata(head))

    def _check_force_is_exact(self, head: Head, plan: Plan) -> None:
        """Refuses the changes after which even a forced resume could not tell what is saved already."""
        request, refusal = self._request, f"Cannot resume {self._store.url}, even by force"
        if plan.spans != _everything(plan.parts).spans and self._counts_otherwise(head.save):
            raise SourceChangedError(
                f"{refusal}: the input has changed between a sequence and an iterator, whose positions do not compare. "
                "Pass the same kind as before (list() or iter()), or start again with mode='overwrite' (--overwrite)."
            )
        size = head.save.fingerprint.get("map_batch_size")
        if size != request.fingerprint.get("map_batch_size") and any(span.start.rows for span in plan.spans):
            raise SourceChangedError(
                f"{refusal}: only some of the rows from one call of map are saved, and other batches would repeat or "
                f"lose the rest. Go on with map_batch_size={size}, or start again with mode='overwrite' (--overwrite)."
            )
        if not head.prior_rows or not plan.spans:
            return
        if head.state == "finished" and self._was_appended(head.save):
            raise SourceChangedError(
                f"{refusal}: version {head.version} was appended to the rows of another input, which could be saved "
                "twice. Add only what is new with mode='append' (--append), or use mode='overwrite' (--overwrite)."
            )
        if (name := self._read_by_an_earlier_version(head)) is not None:
            raise SourceChangedError(
                f"{refusal}: version {head.version} appends to one that holds {name or 'this input'} already. Resume "
                "with only the input of the append, or start again with mode='overwrite' (--overwrite)."
            )

    def _counts_otherwise(self, save: Save) -> bool:
        """An iterator is one unit, and a sequence has one for each item."""
        inputs = [fingerprint.get("the input", "") for fingerprint in (save.fingerprint, self._request.fingerprint)]
        if save.order == "pushed" or (COUNTED_IN_ITEMS in inputs[0]) == (COUNTED_IN_ITEMS in inputs[1]):
            return False
        return [part.name for part in read_plan(self._store, save.id).parts + self._request.parts] == ["", ""]

    def _was_appended(self, save: Save) -> bool:
        """A version that a forced resume added has a first plan that leaves out what the one before it holds."""
        plan = read_record(self._store, plan_name(save.lineage), Plan)  # a Writer has none
        return plan is None or plan == _everything(plan.parts)

    def _read_by_an_earlier_version(self, head: Head) -> str | None:
        def parts_of(save: Save) -> list[InputPart]:
            plan = Plan([], []) if save.order == "pushed" else read_plan(self._store, save.id)
            return [*plan.parts, *(part for part, _ in plan.left_out)]

        own = {part.name: part for part in parts_of(head.save)}
        others = [part for part in self._request.parts if own.get(part.name) != part]
        for earlier in Catalog(self._manifest).finished().values() if others else ():
            if earlier.first_chunk == head.first_chunk and earlier.version < head.version:
                held = {part.name: part for part in parts_of(earlier.save)}
                for part in others:
                    if held.get(part.name) == part or (part.name in held and part.name not in own):
                        return part.name
        return None

    def _is_the_same(self, save: Save) -> bool:
        return (save.fingerprint, save.order) == (self._request.fingerprint, self._request.order)

    def _has_only_gained_versions(self, save: Save) -> bool:
        request = self._request
        old, new = ({**each.fingerprint, "the input": each.order} for each in (save, request))
        if old != new or save.order == "pushed":
            return False
        return have_only_gained_versions(read_plan(self._store, save.id).parts, request.parts)

    def _differences(self, save: Save) -> list[str]:
        request = self._request
        if "pushed" in (save.order, request.order):
            return [f"it was written by {'a Writer' if save.order == 'pushed' else 'save'}, and this is not"]
        old, new = {"order": save.order, **save.fingerprint}, {"order": request.order, **request.fingerprint}
        found = [
            f"{name} changed (was {old.get(name, 'not used')}, now {new.get(name, 'not used')})"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        if old.get("the input") != new.get("the input"):
            found += itertools.islice(changed_parts(read_plan(self._store, save.id).parts, request.parts), 5)
        return found

    def _new_save(self, plan: Plan) -> Save:
        request, id_ = self._request, self._store.clock.token()[:12]
        if request.order != "pushed":
            self._unused_plan = plan_name(id_)
            create_record(self._store, self._unused_plan, plan)
        return Save(id_, id_, request.order, sum(span.units for span in plan.spans), request.fingerprint)

    def _entry(self, head: Head, inherited: dict[str, Any]) -> Entry:
        number, warnings = self._manifest.log.length, merged_warnings(self._manifest, head, self._request.warnings)
        warnings_at = number if warnings else head.warnings_at
        head = replace(head, state="open", failure=None, began_at=number, warnings_at=warnings_at)
        return Entry("begin", head, metadata=inherited | self._request.metadata, warnings=warnings)
