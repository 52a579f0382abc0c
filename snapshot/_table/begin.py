"""Open a save: decide from the mode and the newest record whether to create, join, reopen or refuse."""

from typing import Any

from msgspec.structs import replace

from snapshot._format.classes import CLASSES, inherited
from snapshot._notices import notice
from snapshot._storage.store import Store
from snapshot._table import identity
from snapshot._table.caching import is_from_its_input_alone, judge
from snapshot._table.catalog import Catalog
from snapshot._table.log import create_record
from snapshot._table.manifest import Manifest
from snapshot._table.publication import merged_warnings
from snapshot._table.records import Entry, Head, InputPart, Origin, Plan, Progress, Save
from snapshot._table.replan import everything, remaining_work, unpublished, was_appended
from snapshot._table.request import COUNTED_IN_ITEMS, SCHEME, THE_INPUT, Changes, Request, Retry
from snapshot._table.splits import plan_name, read_plan
from snapshot.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    SaveFailedError,
    SchemaError,
    SourceChangedError,
)


def begin(store: Store, request: Request) -> tuple[Manifest, Head]:
    """The manifest, and the head of the save to work on. It is finished already if there is nothing to do."""
    found = identity.establish(store)
    manifest = Manifest(store, found.id)
    manifest.refresh()
    opener = _SaveOpener(manifest, request, identity.FORMAT if manifest.log.length else found.format)
    manifest.append(opener.decide)
    if opener.remark:
        notice(opener.remark)
    return manifest, manifest.head


def _reopened(head: Head) -> Entry | None:
    return Entry("begin", replace(head, state="open", failure=None)) if head.state == "failed" else None


class _SaveOpener:
    def __init__(self, manifest: Manifest, request: Request, format_: identity.Format) -> None:
        self._format = format_
        self._manifest, self._request, self._store = manifest, request, manifest.store
        self._unused_plan: str | None = None
        self.remark: str | None = None  # on the last decision

    def decide(self, head: Head | None) -> Entry | None:
        request, url = self._request, self._store.url
        self.remark = None
        if self._unused_plan:
            self._store.delete(self._unused_plan)
            self._unused_plan = None
        if head is None or request.mode == "overwrite":
            return self._afresh(head)
        if request.mode == "create":
            raise AlreadyExistsError(
                f"{url} already holds a {'finished' if head.state == 'finished' else 'started'} snapshot. Choose "
                "another path, or pass mode='resume', 'append' or 'overwrite' (--resume, --append, --overwrite). To "
                "save again only what has changed, pass mode='cache' (--cache-mode)."
            )
        if request.mode == "append":
            return self._append(head)
        if request.retry:
            return self._retry(head, request.retry)
        return self._cache(head) if request.mode == "cache" else self._resume(head)

    def _afresh(self, head: Head | None) -> Entry:
        version = 1 if head is None else head.version + (head.state == "finished")
        chunks = 0 if head is None else head.chunks
        save = self._new_save(everything(self._request.parts), True, None)
        begun = Head("open", version, save, 0, 0, first_chunk=chunks, chunks=chunks, format=self._format, banded=True)
        return self._entry(replace(begun, split_by=self._request.split_by), {})

    def _cache(self, head: Head) -> Entry | None:
        request, url = self._request, self._store.url
        action, reason = judge(self._store, head, request)
        if action == "keep":
            return self._go_on(head)
        if action == "extend":
            self.remark = f"updating {url}: {reason}. What is saved already is not read again."
            alike = Changes(self._store, head.save, request).now.parts
            return self._change_plan(
                head, remaining_work(self._store, head, request.parts, alike, request.boundary), True
            )
        if head.rewritten_from is not None and self._has_edits(head):
            raise FailedPreconditionError(
                f"{url} is out of date: {reason}. Saving it again would bring back the rows that were deleted from "
                "it, or undo an upsert. Make the same changes to the input, and then save once with mode='overwrite' "
                "(--overwrite)."
            )
        self.remark = f"saving {url} again: {reason}."
        return self._afresh(head)

    def _has_edits(self, head: Head) -> bool:
        heads = Catalog(self._manifest).finished().values()
        numbers = [each.began_at for each in heads if each.is_rewrite and each.family == head.family]
        origins = [entry.origin for entry in map(self._manifest.log.require, numbers) if entry.origin]
        return any(origin.mode == "upsert" or (origin.mode == "delete" and origin.deleted) for origin in origins)

    def _retry(self, head: Head, retry: Retry) -> Entry | None:
        request, changes = self._request, Changes(self._store, head.save, self._request)
        whole = is_from_its_input_alone(head) and not changes.names
        if head.state == "finished" and head.save.id == retry.of:
            return self._change_plan(head, Plan(request.parts, retry.spans), whole)
        if head.save.retries != retry.of:
            raise self._changed_meanwhile()
        if head.state == "finished":  # another process was quicker
            return None
        if not changes.names:
            return _reopened(head)
        spans = unpublished(self._store, head, read_plan(self._store, head.save.id))
        return self._change_plan(head, Plan(request.parts, spans), False)

    def _go_on(self, head: Head) -> Entry | None:
        if head.save.retries and head.state != "finished":
            raise self._changed_meanwhile()
        return _reopened(head)

    def _changed_meanwhile(self) -> SaveFailedError:
        return SaveFailedError(f"Another save to {self._store.url} began while this one was starting. Run it again.")

    def _change_plan(self, head: Head, plan: Plan, whole: bool) -> Entry:
        """Keep the published rows, and add those of the plan."""
        if head.state == "finished":
            return self._next_version(head, plan, whole)
        save = replace(self._new_save(plan, whole, head.save.observations), lineage=head.save.lineage)
        return self._entry(replace(head, save=save, progress=Progress()), self._manifest.metadata(head))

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
        return self._next_version(head, everything(self._request.parts), whole=False)

    def _next_version(self, head: Head, plan: Plan, whole: bool) -> Entry:
        appended = replace(
            head,
            version=head.version + (head.state == "finished"),
            save=self._new_save(plan, whole, head.save.observations),
            prior_type_at=head.type_at,
            prior_rows=head.rows,
            progress=Progress(),
            skipped=0,
            ends=0,
            warnings_at=None,
        )
        return self._entry(appended, self._manifest.metadata(head))

    def _resume(self, head: Head) -> Entry | None:
        request, changes = self._request, Changes(self._store, head.save, self._request)
        if not changes.names or (head.save.retries and head.state != "finished"):
            return self._go_on(head)
        if not request.force:
            raise self._refusal(changes)
        plan = remaining_work(self._store, head, request.parts, changes.now.parts, request.boundary)
        self._check_force_is_exact(head, plan)
        if head.state != "finished" or changes.is_of_an_older_scheme:  # the new fingerprint is recorded
            return self._change_plan(head, plan, False)
        if not plan.spans or changes.names != [THE_INPUT]:
            self.remark = (
                f"{self._store.url} is finished, and force=True (--force) leaves its rows as they are, though "
                f"{changes.in_words(with_digests=False)}. To save them again, use mode='cache' (--cache-mode)."
            )
        return (
            self._change_plan(head, plan, is_from_its_input_alone(head) and bool(changes.added_parts()))
            if plan.spans
            else None
        )

    def _refusal(self, changes: Changes) -> SourceChangedError:
        return SourceChangedError(
            f"Cannot resume {self._store.url}: {changes.in_words()}. Pass force=True (--force) to keep the published "
            "rows and go on with the change, or mode='cache' or mode='overwrite' (--cache-mode, --overwrite) to save "
            "them again."
        )

    def _check_force_is_exact(self, head: Head, plan: Plan) -> None:
        """Refuses the changes after which even a forced resume could not tell what is saved already."""
        request, refusal = self._request, f"Cannot resume {self._store.url}, even by force"
        if plan.spans != everything(plan.parts).spans and self._counts_otherwise(head.save):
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
        if head.state == "finished" and was_appended(self._store, head.save):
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
        inputs = [fingerprint.get(THE_INPUT, "") for fingerprint in (save.fingerprint, self._request.fingerprint)]
        if save.order == "pushed" or (COUNTED_IN_ITEMS in inputs[0]) == (COUNTED_IN_ITEMS in inputs[1]):
            return False
        return [part.name for part in read_plan(self._store, save.id).parts + self._request.parts] == ["", ""]

    def _read_by_an_earlier_version(self, head: Head) -> str | None:
        def parts_of(save: Save) -> list[InputPart]:
            plan = Plan([], []) if save.order == "pushed" else read_plan(self._store, save.id)
            return [*plan.parts, *(part for part, _ in plan.left_out)]

        own = {part.name: part for part in parts_of(head.save)}
        others = [part for part in self._request.parts if own.get(part.name) != part]
        for earlier in Catalog(self._manifest).finished().values() if others else ():
            if earlier.family == head.family and not earlier.is_rewrite and earlier.version < head.version:
                held = {part.name: part for part in parts_of(earlier.save)}
                for part in others:
                    if held.get(part.name) == part or (part.name in held and part.name not in own):
                        return part.name
        return None

    def _is_the_same(self, save: Save) -> bool:
        return (save.fingerprint, save.order) == (self._request.fingerprint, self._request.order)

    def _new_save(self, plan: Plan, whole: bool, observations: str | None) -> Save:
        request, id_ = self._request, self._store.clock.token()[:12]
        save = Save(id_, id_, request.order, sum(span.units for span in plan.spans), request.fingerprint)
        if request.order == "pushed":
            return save
        self._unused_plan = plan_name(id_)
        create_record(self._store, self._unused_plan, plan)
        retries = request.retry.of if request.retry else None
        return replace(
            save, scheme=SCHEME, listing=request.listing, whole=whole, retries=retries, observations=observations or id_
        )

    def _entry(self, head: Head, stored: dict[str, Any]) -> Entry:
        if (metadata := inherited(stored, self._request.metadata)) is None:
            raise SchemaError(
                f"Cannot add rows to {self._store.url} with these classes, as its labels would change their meaning. "
                f"Number the new rows by its metadata['classes'], and list new classes last: {stored[CLASSES]!r:.200}"
            )
        number, warnings = self._manifest.log.length, merged_warnings(self._manifest, head, self._request.warnings)
        warnings_at = number if warnings else head.warnings_at
        head = replace(head, state="open", failure=None, began_at=number, warnings_at=warnings_at)
        origin = self._request.origin or Origin(self._request.mode)
        return Entry("begin", head, metadata=metadata, warnings=warnings, origin=origin)
