"""`save` and `distributed_save`. They stand above the rewrites, as the refresh of a cache is one."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from snapshot._arguments import PathLike, StorageOptions
from snapshot._table.request import Stale
from snapshot._write.rewrite.refresh import Rebuild, run_refresh
from snapshot._write.save.job import Job
from snapshot._write.save.launch import PreparedSave, Refresh, UpToDate, launch
from snapshot._write.save.running import run_save
from snapshot._write.save.warnings import WarningPrinter
from snapshot._write.upkeep.status import Status
from snapshot._write.workers.exiting import delaying_exit
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import InvalidArgumentError, SchemaError


def save(
    data: Any,
    path: PathLike,
    *,
    map: Callable[..., Any] | None = None,
    map_batch_size: int | None = None,
    concurrency: int | None = None,
    retries: int = 0,
    workers: int | None = None,
    engine: Any = "local",
    compression: str | None = "auto",
    mode: str = "create",
    force: bool = False,
    depends_on: Any = None,
    retry_skipped: bool = False,
    order: str = "source",
    schema: Any = None,
    exact: bool = False,
    metadata: Mapping[str, Any] | None = None,
    chunk_bytes: int | str = "64MiB",
    flush_interval: float = 10.0,
    lease: float = 30.0,
    max_errors: int = 0,
    progress: bool | None = None,
    finish: bool = True,
    resources: Mapping[str, float] | None = None,
    storage_options: StorageOptions = None,
) -> Status:
    """Save `data`, through `map` if given, and return when the snapshot is finished. See docs/reference/python.md."""
    options = SaveOptions.checked(
        map_batch_size=map_batch_size,
        concurrency=concurrency,
        retries=retries,
        workers=workers,
        compression=compression,
        mode=mode,
        force=force,
        retry_skipped=retry_skipped,
        order=order,
        schema=schema,
        exact=exact,
        metadata=metadata,
        chunk_bytes=chunk_bytes,
        flush_interval=flush_interval,
        lease=lease,
        max_errors=max_errors,
        progress=progress,
        finish=finish,
        resources=resources,
    )
    start = functools.partial(
        _launched,
        data,
        path,
        options,
        function=map,
        depends_on=depends_on,
        engine=engine,
        storage_options=storage_options,
    )
    with delaying_exit():
        started = start()
        try:
            return run_save(started)
        except SchemaError:
            if mode != "cache" or started.head.prior_rows is None:  # see `could_not_extend`
                raise
        return run_save(start())


def _launched(*arguments: Any, **options: Any) -> PreparedSave | UpToDate:
    """As `launch`, with any refresh run to its end."""
    stale = None
    while isinstance(started := launch(*arguments, **options, stale=stale), Refresh):
        try:
            if head := run_refresh(started):
                return UpToDate(started.manifest, head)
        except Rebuild as rebuild:
            stale = Stale(started.plan.stored.version.head.save.observations, str(rebuild))
    return started


def distributed_save(
    data: Any, path: PathLike, address: Any = "local", compression: str | None = "auto", **save_options: Any
) -> Job:
    """Start a save that outlives the caller. `address` is the engine, and the other options are those of `save`."""
    engine = save_options.pop("engine", address)
    if address not in ("local", engine):
        raise InvalidArgumentError(f"address={address!r} and engine={engine!r} name two engines. Give one.")
    function, storage_options = save_options.pop("map", None), save_options.pop("storage_options", None)
    depends_on = save_options.pop("depends_on", None)
    options = SaveOptions.checked(compression=compression, **save_options)
    started = _launched(
        data,
        path,
        options,
        function=function,
        depends_on=depends_on,
        engine=engine,
        storage_options=storage_options,
        detached=True,
    )
    printer = WarningPrinter(started.manifest, started.head, started.warnings)
    if isinstance(started, PreparedSave) and started.head.state == "open":
        started.runner.detach(started.assignment())
    return Job(started.manifest.store, started.manifest.id, started.head.save, options.progress, printer)
