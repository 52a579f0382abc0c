"""`save` and `distributed_save`."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from snapshot._arguments import PathLike, StorageOptions
from snapshot._protocol.records import Position, Span
from snapshot._saving.job import Job
from snapshot._saving.launch import Launch, launch
from snapshot._saving.progress import progress_bar
from snapshot._upkeep.status import Status, status_of
from snapshot._write.batcher import Halt
from snapshot._write.exiting import delaying_exit
from snapshot._write.feed import Feed
from snapshot._write.session import Session
from snapshot._write.signals import stopping_on_signals
from snapshot.errors import InvalidArgumentError


def save(
    data: Any,
    path: PathLike,
    *,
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
    progress: bool | None = None,
    finish: bool = True,
    storage_options: StorageOptions = None,
) -> Status:
    """Save `data`, through `map` if given, and return when the snapshot is finished. See docs/python.md."""
    given = SimpleNamespace(**locals())
    with delaying_exit():
        return _run(launch(given, detached=False), finish, progress)


def _run(started: Launch, finish: bool, progress: bool | None) -> Status:
    manifest, head = started.manifest, started.head
    with progress_bar(manifest.store, manifest.id, head.state == "open" and progress):
        if not finish:
            _push(started)
            return status_of(manifest)
        if head.state == "open":
            started.conductor.run(started.assignment())
    return Job(manifest.store, manifest.id, head.save, progress=False).wait()


def _push(started: Launch) -> None:
    """Add the rows to a version that stays open. A failure is this producer's alone."""
    work = started.work
    session = Session(started.manifest, started.head.save, work.settings, work.source)
    failure = None
    with stopping_on_signals(), contextlib.closing(session), started.conductor.spreading() as spread:
        feed = Feed(work.source, work.transform, session.batcher, False, work.settings.max_errors, 0, spread)
        with contextlib.suppress(Halt):  # closing says why
            failure = feed.run(Span(Position(0), work.source.units))
    if failure:
        raise failure.error()


def distributed_save(
    data: Any, path: PathLike, address: Any = "local", compression: str | None = "auto", **save_options: Any
) -> Job:
    """Start a save that outlives the caller. `address` is the engine, and the other options are those of `save`."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(save).parameters.items()}
    if unknown := save_options.keys() - defaults.keys():
        raise InvalidArgumentError(f"distributed_save has no option {min(unknown)!r}. It takes those of save.")
    engine = save_options.pop("engine", address)
    if address not in ("local", engine):
        raise InvalidArgumentError(f"address={address!r} and engine={engine!r} name two engines. Give one.")
    named = {"data": data, "path": path, "engine": engine, "compression": compression}
    given = SimpleNamespace(**defaults | save_options | named)
    started = launch(given, detached=True)
    if started.head.state == "open":
        started.conductor.detach(started.assignment())
    return Job(started.manifest.store, started.manifest.id, started.head.save, given.progress)
