"""From the arguments of a save to its first record, refusing all that can be refused before anything is created."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from snapshot._arguments import PathLike, StorageOptions
from snapshot._migrations.input_defaults import check_is_read_alike
from snapshot._notices import Warnings, collecting
from snapshot._read.dataset import Dataset
from snapshot._read.rows.rows import Rows
from snapshot._read.rows.views.by_value import splits_by_column
from snapshot._read.rows.views.lineage import ItemFinder
from snapshot._storage.store import Store, open_store
from snapshot._table.begin import begin
from snapshot._table.caching import is_from_its_input_alone, judge
from snapshot._table.manifest import Manifest
from snapshot._table.records import Head
from snapshot._table.request import THE_INPUT, Changes, Request, Stale
from snapshot._table.splits import read_plan
from snapshot._table.staging import stagings
from snapshot._write.engines.runner import SaveRunner
from snapshot._write.fingerprint.comparison import Comparison
from snapshot._write.observing.observer import Observer
from snapshot._write.save.classes import with_stored_classes
from snapshot._write.save.fingerprint import Fingerprint, is_of_the_input
from snapshot._write.save.freshness import Freshness
from snapshot._write.save.origin import origin_of
from snapshot._write.save.refresh_plan import RefreshPlan, plan_refresh
from snapshot._write.save.retrying import plan_retry
from snapshot._write.sources.datasets import wait_until_saved
from snapshot._write.sources.observed import observed
from snapshot._write.sources.resolve import find_input
from snapshot._write.sources.source import Source
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.retry import RetrySource
from snapshot._write.workers.worker import Assignment, Work
from snapshot.errors import CorruptError, InvalidArgumentError


@dataclass
class PreparedSave:
    work: Work
    runner: SaveRunner
    manifest: Manifest
    head: Head
    warnings: Warnings  # from planning
    comparison: Comparison

    def note_use(self) -> None:
        self.comparison.note_use(self.work.observer.stop() if self.work.observer else ())

    def assignment(self) -> Assignment:
        return Assignment(self.manifest.id, self.head.save, read_plan(self.work.store, self.head.save.id).spans, 1)


@dataclass
class UpToDate:
    """There is nothing to do, so no engine was reached and nothing was written."""

    manifest: Manifest
    head: Head
    warnings: Warnings = dataclasses.field(default_factory=dict)


@dataclass
class Refresh:
    """A derived cache whose input has changed. Nothing has been written yet."""

    work: Work
    rows: Rows  # the input
    engine: Any
    manifest: Manifest
    request: Request
    plan: RefreshPlan
    comparison: Comparison

    def note_use(self) -> None:
        self.comparison.note_use(self.work.observer.stop() if self.work.observer else ())


def launch(
    data: Any,
    path: PathLike,
    options: SaveOptions,
    *,
    function: Callable[..., Any] | None = None,
    depends_on: Any = None,
    engine: Any = "local",
    storage_options: StorageOptions = None,
    detached: bool = False,
    stale: Stale | None = None,
) -> PreparedSave | Refresh | UpToDate:
    """`stale` is for a cache whose refresh has found that it must be saved again."""
    _check(options, function, detached)
    store, mode = open_store(path, storage_options), options.mode
    if mode == "cache" and isinstance(data, Dataset):
        wait_until_saved(data)
    fingerprint = Fingerprint(function if options.finish else None, options, depends_on, store.url)
    found = _find(store) if mode in ("cache", "resume", "append") else None
    if found and found.head.state != "finished" and mode != "append" and not options.force:
        check_is_read_alike(store.url, found.warnings(found.head))
    finished = found if found and found.head.state == "finished" else None
    with collecting({}) as warnings:
        listed = find_input(data, store.url, storage_options)
        listing = listed.stamp()
        observer = Observer(store.url)

        @functools.cache
        def planned() -> tuple[Work, dict[str, Any]]:
            relabelled, metadata = with_stored_classes(listed.source, found, options)
            return _work(relabelled, function, options, store, observer), metadata

        freshness = Freshness(store, fingerprint, lambda: planned()[0], engine == "local")
        if finished and mode == "cache" and _is_unchanged(finished.head, listing, fingerprint, options):
            fingerprint.refuse_what_is_unseen()
            if not (stale := freshness.check(finished.head)):
                return UpToDate(finished, finished.head)
        source, (work, metadata) = listed.source, planned()
        request = Request(mode, "pushed", metadata=metadata)
        if options.finish:
            request = _described(request, source, fingerprint, options, warnings)
    request = dataclasses.replace(
        request, origin=origin_of(data, function, mode), listing=listing if source.is_told_by_listing else None
    )
    if finder := work.source.item_finder():
        request = dataclasses.replace(request, split_by=splits_by_column(finder.rows))
    if finished and finder and mode == "cache" and not stale and (plan := _planned_refresh(finished, request, finder)):
        stale = freshness.check_kept(plan, finder.rows)
        if not stale and not plan.is_needed and not _needs_a_version(finished, request):
            return UpToDate(finished, finished.head)
        if not stale and finished.head.rows:
            observer.uses(fingerprint.comparison)
            return Refresh(work, finder.rows, engine, finished, request, plan, fingerprint.comparison)
    if found and mode == "cache":
        action = judge(store, found.head, request).action
        if action != "rebuild" and not stale:
            stale = freshness.check(found.head, request.parts if action == "extend" else None)
        if finished and action == "keep" and not stale:
            return UpToDate(finished, finished.head)
        request = dataclasses.replace(request, stale=stale)
    if work.observer:
        observer.uses(fingerprint.comparison)
    if found and mode != "append" and _is_a_retry(found.head, request, options, found):
        retry, skipped = plan_retry(found, request, options.retry_skipped)
        if finished and not skipped:
            return UpToDate(finished, finished.head)
        request = dataclasses.replace(request, retry=retry, origin=origin_of(data, function, "retry_skipped"))
        work = dataclasses.replace(work, source=RetrySource(work.source, skipped))
    runner = SaveRunner(work, engine, detached)
    with contextlib.ExitStack() as on_failure, collecting(warnings):
        on_failure.callback(runner.engine.close)
        runner.check_workers_see()
        manifest, head = begin(store, request)
        if head.state != "finished":
            on_failure.pop_all()
    return PreparedSave(work, runner, manifest, head, warnings, fingerprint.comparison)


def _planned_refresh(manifest: Manifest, request: Request, finder: ItemFinder) -> RefreshPlan | None:
    """If nothing but the input's rows has changed, now or since the save whose samples a hit would go by."""
    head = manifest.head
    changed = Changes(manifest.store, head.save, request).names
    if head.traces_at is None or not is_from_its_input_alone(head) or changed not in ([], [THE_INPUT]):
        return None
    if not changed and manifest.log.require(head.traces_at).type != "finish":
        return None
    return plan_refresh(manifest, finder, retries_failed=bool(changed))


def _needs_a_version(manifest: Manifest, request: Request) -> bool:
    """Though every row stands: for the input's metadata, or so that `prune` can remove what a stopped refresh left."""
    head = manifest.head
    if head.save.fingerprint != request.fingerprint and manifest.metadata(head) != request.metadata:
        return True
    return bool(head.rows) and any(each.head.save.fingerprint for each in stagings(manifest, head.first_chunk))


def _check(options: SaveOptions, function: Any, detached: bool) -> None:
    for name in ("map_batch_size", "concurrency", "retries"):
        if function is None and getattr(options, name):
            raise InvalidArgumentError(f"{name} is set, but there is no map. Give one, or leave both out.")
    if function is not None and not callable(function):
        raise InvalidArgumentError(f"map must be a function or a class, not {function!r}.")
    if not options.finish and (detached or options.mode in ("resume", "cache")):
        raise InvalidArgumentError(
            "With finish=False (--no-finish) no position is recorded, so the save can neither resume, be a cache nor "
            "detach."
        )
    if options.retry_skipped and options.mode != "resume":
        raise InvalidArgumentError("retry_skipped (--retry-skipped) goes with mode='resume' (--resume).")
    if options.force and options.mode == "cache":
        raise InvalidArgumentError(
            "mode='cache' takes no force. To save again though nothing has changed, use mode='overwrite'."
        )


def _find(store: Store) -> Manifest | None:
    try:
        return Manifest.find(store)
    except CorruptError:  # `begin` tells damage from somebody else's files
        return None


def _work(source: Source, function: Any, options: SaveOptions, store: Store, observer: Observer) -> Work:
    rules, batch_size = options.rules(source.lenient), options.map_batch_size
    if function is None:
        source, transform = source.with_rules(rules), None
    else:
        source = source.for_map().with_rules(rules.for_map()) if batch_size else source.for_item_map()
        transform = Transform(
            function,
            batch_size,
            rules,
            options.max_errors > 0,
            options.concurrency,
            options.retries,
            observer if options.finish else None,
        )
    if not options.finish or not (transform or source.runs_code):
        return Work(store, source, transform, options)
    return Work(store, observed(source, observer), transform, options, observer)


def _described(
    request: Request, source: Source, fingerprint: Fingerprint, options: SaveOptions, warnings: Warnings
) -> Request:
    now = fingerprint.describe(source)
    if options.mode == "cache":
        fingerprint.refuse_what_is_unseen()
    return dataclasses.replace(
        request,
        order=options.order,
        force=options.force,
        parts=now.parts,
        fingerprint=now.fingerprint,
        boundary=source.boundary,
        warnings=warnings,
        described_like=functools.partial(fingerprint.describe_like, source, now),
    )


def _is_unchanged(head: Head, listing: str | None, fingerprint: Fingerprint, options: SaveOptions) -> bool:
    """Known without opening a file."""
    save = head.save
    rest = {name: part for name, part in save.fingerprint.items() if not is_of_the_input(name)}
    same_files = listing is not None and save.listing == listing
    return (
        same_files and is_from_its_input_alone(head) and (save.order, rest) == (options.order, fingerprint.of_the_rest)
    )


def _is_a_retry(head: Head, request: Request, options: SaveOptions, manifest: Manifest) -> bool:
    """A new one, or one under way that this save joins."""
    if head.state == "finished":
        return options.retry_skipped
    if not head.save.retries:
        return False
    return options.mode == "resume" or judge(manifest.store, head, request).action == "keep"
