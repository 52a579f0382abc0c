"""From the arguments of a save to its first record, refusing all that can be refused before anything is created."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from snapshot._arguments import PathLike, StorageOptions
from snapshot._engines.runner import SaveRunner
from snapshot._fingerprint.stamps import code_parts, digest
from snapshot._notices import Warnings, collecting
from snapshot._protocol.begin import COUNTED_IN_ITEMS, Request, begin
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import Head, InputPart
from snapshot._protocol.splits import read_plan
from snapshot._sources.resolve import source_for
from snapshot._storage.store import open_store
from snapshot._write.mapping import Transform
from snapshot._write.options import SaveOptions
from snapshot._write.worker import Assignment, Work
from snapshot.errors import InvalidArgumentError


@dataclass
class Launch:
    work: Work
    runner: SaveRunner
    manifest: Manifest
    head: Head
    warnings: Warnings  # from planning

    def assignment(self) -> Assignment:
        return Assignment(self.manifest.id, self.head.save, read_plan(self.work.store, self.head.save.id).spans, 1)


def launch(
    data: Any,
    path: PathLike,
    options: SaveOptions,
    *,
    function: Callable[..., Any] | None = None,
    engine: Any = "local",
    storage_options: StorageOptions = None,
    detached: bool = False,
) -> Launch:
    mode, finish, batch_size = options.mode, options.finish, options.map_batch_size
    if function is None and batch_size:
        raise InvalidArgumentError("map_batch_size is set, but there is no map. Give one, or leave both out.")
    if function is not None and not callable(function):
        raise InvalidArgumentError(f"map must be a function or a class, not {function!r}.")
    if not finish and (detached or mode == "resume"):
        raise InvalidArgumentError(
            "With finish=False (--no-finish) no position is recorded, so the save can neither resume nor detach."
        )
    store = open_store(path, storage_options)
    with collecting({}) as warnings:
        source = source_for(data, store.url, storage_options)
    rules = options.rules(source.lenient)
    if function is None:
        transform, mapped = None, source.with_rules(rules)
    else:
        transform = Transform(function, batch_size, rules, options.max_errors > 0)
        mapped = source.for_map().with_rules(rules.for_map()) if batch_size else source.for_item_map()
    work = Work(store, mapped, transform, options)
    runner = SaveRunner(work, engine, detached)
    with contextlib.ExitStack() as on_failure, collecting(warnings):
        on_failure.callback(runner.engine.close)
        metadata = source.metadata() | options.metadata
        request = Request(mode, "pushed", metadata=metadata)
        if finish:
            parts = list(source.parts())
            request = Request(
                mode,
                options.order,
                options.force,
                metadata,
                parts,
                _fingerprint(work, parts),
                source.boundary,
                warnings,
            )
        runner.check_workers_see()
        manifest, head = begin(store, request)
        if head.state != "finished":
            on_failure.pop_all()
    return Launch(work, runner, manifest, head, warnings)


def _fingerprint(work: Work, parts: list[InputPart]) -> dict[str, str]:
    """Digests only: a closure or an option may hold a password."""
    size = f"{work.source.units:,}{COUNTED_IN_ITEMS}" if work.source.units_are_items else f"{len(parts):,} parts"
    fingerprint = {"the input": f"{size} with digest {digest(parts)}"}
    fingerprint |= {f"the input option {name!r}": digest(value) for name, value in work.source.settings().items()}
    if work.transform:
        fingerprint |= {f"map's {name}": part for name, part in code_parts(work.transform.function)}
        if work.transform.batch_size:
            fingerprint["map_batch_size"] = str(work.transform.batch_size)
    if work.options.exact:
        fingerprint["exact"] = "True"
    if work.options.schema is not None:
        fingerprint["schema"] = digest(work.options.schema.to_string(show_schema_metadata=False))
    return fingerprint
