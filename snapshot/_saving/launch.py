"""From the arguments of a save to its first record, refusing all that can be refused before anything is created."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from snapshot._arguments import PathLike, StorageOptions, one_of, whole_number
from snapshot._engines.conductor import Conductor
from snapshot._protocol.begin import COUNTED_IN_ITEMS, MODES, Request, begin
from snapshot._protocol.manifest import Manifest
from snapshot._protocol.records import Head, Part
from snapshot._protocol.splits import read_plan
from snapshot._sources.digest import code_parts, digest
from snapshot._sources.resolve import source_for
from snapshot._storage.store import open_store
from snapshot._write.mapping import Transform
from snapshot._write.settings import Settings, checked_metadata
from snapshot._write.worker import Assignment, Work
from snapshot.errors import InvalidArgumentError


@dataclass
class Launch:
    work: Work
    conductor: Conductor
    manifest: Manifest
    head: Head

    def assignment(self) -> Assignment:
        return Assignment(self.manifest.id, self.head.save, read_plan(self.work.store, self.head.save.id).spans, 1)


def launch(
    data: Any,
    path: PathLike,
    *,
    detached: bool,
    map: Callable[..., Any] | None = None,
    map_batch_size: int | None = None,
    workers: int | None = None,
    engine: Any = "local",
    compression: str | None = "auto",
    mode: str = "create",
    force: bool = False,
    order: str = "source",
    schema: Any = None,
    metadata: Mapping[str, Any] | None = None,
    chunk_bytes: int | str = "64MiB",
    flush_interval: float = 10.0,
    lease: float = 30.0,
    max_errors: int = 0,
    finish: bool = True,
    storage_options: StorageOptions = None,
) -> Launch:
    settings = Settings.checked(compression, chunk_bytes, flush_interval, schema, lease, max_errors)
    one_of("mode", mode, MODES)
    one_of("order", order, ("source", "arrival"))
    metadata = checked_metadata(metadata)
    workers = None if workers is None else whole_number("workers", workers, 1)
    map_batch_size = None if map_batch_size is None else whole_number("map_batch_size", map_batch_size, 1)
    if not callable(map) and (map is not None or map_batch_size):
        raise InvalidArgumentError(
            f"map must be a function or a class{' if map_batch_size is set' * (map is None)}, not {map!r}."
        )
    if not finish and (detached or mode == "resume"):
        raise InvalidArgumentError(
            "With finish=False (--no-finish) no position is recorded, so the save can neither resume nor detach."
        )
    store = open_store(path, storage_options)
    source = source_for(data, store.url, storage_options)
    transform = None if map is None else Transform(map, map_batch_size, source.lenient, settings.max_errors > 0)
    mapped = source if map is None else source.for_map() if map_batch_size else source.for_item_map()
    work = Work(store, mapped, transform, settings, bool(force))
    conductor = Conductor(work, engine, workers, detached, pushed=not finish)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(conductor.engine.close)
        metadata = source.metadata() | metadata
        request = Request(mode, "pushed", metadata=metadata)
        if finish:
            parts = list(source.parts())
            ordered: Any = order
            request = Request(mode, ordered, work.force, metadata, parts, _fingerprint(work, parts), source.boundary)
        conductor.check_workers_see()
        manifest, head = begin(store, request)
        if head.state != "finished":
            on_failure.pop_all()
    return Launch(work, conductor, manifest, head)


def _fingerprint(work: Work, parts: list[Part]) -> dict[str, str]:
    """Digests only: a closure or an option may hold a password."""
    size = f"{work.source.units:,}{COUNTED_IN_ITEMS}" if work.source.units_are_items else f"{len(parts):,} parts"
    fingerprint = {"the input": f"{size} with digest {digest(parts)}"}
    fingerprint |= {f"the input option {name!r}": digest(value) for name, value in work.source.settings().items()}
    if work.transform:
        fingerprint |= {f"map's {name}": part for name, part in code_parts(work.transform.function)}
        if work.transform.batch_size:
            fingerprint["map_batch_size"] = str(work.transform.batch_size)
    if work.settings.schema is not None:
        fingerprint["schema"] = digest(work.settings.schema.to_string(show_schema_metadata=False))
    return fingerprint
