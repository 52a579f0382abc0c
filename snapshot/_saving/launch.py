"""From the arguments of a save to its first record, refusing all that can be refused before anything is created."""

import contextlib
from dataclasses import dataclass
from types import SimpleNamespace

from snapshot._arguments import one_of, whole_number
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


def launch(given: SimpleNamespace, detached: bool) -> Launch:
    """`given` has every argument of `save`."""
    settings = Settings.checked(
        given.compression, given.chunk_bytes, given.flush_interval, given.schema, given.lease, given.max_errors
    )
    mode, function, finish = one_of("mode", given.mode, MODES), given.map, given.finish
    one_of("order", given.order, ("source", "arrival"))
    metadata = checked_metadata(given.metadata)
    workers = None if given.workers is None else whole_number("workers", given.workers, 1)
    batch_size = None if given.map_batch_size is None else whole_number("map_batch_size", given.map_batch_size, 1)
    if function is None and batch_size:
        raise InvalidArgumentError("map_batch_size is set, but there is no map. Give one, or leave both out.")
    if function is not None and not callable(function):
        raise InvalidArgumentError(f"map must be a function or a class, not {function!r}.")
    if not finish and (detached or mode == "resume"):
        raise InvalidArgumentError(
            "With finish=False (--no-finish) no position is recorded, so the save can neither resume nor detach."
        )
    store = open_store(given.path, given.storage_options)
    source = source_for(given.data, store.url, given.storage_options)
    transform = None if function is None else Transform(function, batch_size, source.lenient, settings.max_errors > 0)
    mapped = source if function is None else source.for_map() if batch_size else source.for_item_map()
    work = Work(store, mapped, transform, settings, bool(given.force))
    conductor = Conductor(work, given.engine, workers, detached, pushed=not finish)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(conductor.engine.close)
        metadata = source.metadata() | metadata
        request = Request(mode, "pushed", metadata=metadata)
        if finish:
            parts = list(source.parts())
            request = Request(
                mode, given.order, work.force, metadata, parts, _fingerprint(work, parts), source.boundary
            )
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
