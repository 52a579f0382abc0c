"""`Writer`: rows pushed in by the caller."""

import contextlib
from collections.abc import Mapping
from types import TracebackType
from typing import Any, Self

from snapshot._arguments import PathLike, StorageOptions
from snapshot._format.columns import batches_of
from snapshot._format.rowtype import Conflict
from snapshot._notices import collecting
from snapshot._storage.store import open_store
from snapshot._table import pushing
from snapshot._table.begin import begin
from snapshot._table.manifest import Manifest
from snapshot._table.request import Request
from snapshot._write.workers.options import SaveOptions
from snapshot._write.workers.outcomes import Raised
from snapshot._write.workers.session import Session
from snapshot.errors import InvalidArgumentError, SchemaError, SnapshotError


class Writer:
    """Writes rows in the order in which they arrive. Its methods may be called from any thread."""

    def __init__(
        self,
        path: PathLike,
        *,
        mode: str = "create",
        finish: bool = True,
        flush_interval: float = 1.0,
        compression: str | None = "auto",
        schema: Any = None,
        exact: bool = False,
        chunk_bytes: int | str = "64MiB",
        metadata: Mapping[str, Any] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        options = self._options = SaveOptions.checked(
            mode=mode,
            finish=finish,
            flush_interval=flush_interval,
            compression=compression,
            schema=schema,
            exact=exact,
            chunk_bytes=chunk_bytes,
            metadata=metadata,
        )
        if mode == "cache":
            raise InvalidArgumentError("A Writer has no input to compare, so mode='cache' is only for save.")
        request = Request(options.mode, "pushed", metadata=options.metadata)
        manifest, head = begin(open_store(path, storage_options), request)
        self._session = Session(manifest, head.save, options)
        self._settled = False  # the version has been finished, failed or left open, and the caller knows

    def write(self, row: Any) -> None:
        self._session.add_rows((row,))

    def write_batch(self, columns: Any) -> None:
        """Write a dict of columns, a data frame or Arrow data."""
        try:
            with collecting(self._session.chunk_writer.warnings):
                batches = list(batches_of(columns, self._options.rules()))
        except Conflict as conflict:
            raise SchemaError(conflict.at("the batch")) from None
        for batch in batches:
            self._session.add_batch(batch)

    def flush(self) -> None:
        """Return once every row written so far is durable and readers can see it."""
        session = self._session
        if not session.closed and not session.unpublished():  # otherwise the commit finds out
            manifest = Manifest.reopen(session.manifest.store, session.manifest.id)  # the session's is its committer's
            pushing.check_version_is_open(manifest, session.save)
        session.flush()

    def close(self) -> None:
        """Flush, and finish the version unless `finish` is False. It raises, every time, if a row was not stored."""
        session = self._session
        try:
            session.close()
            session.check_stored()
        except SnapshotError as error:
            self._fail(error)
            raise
        if self._options.finish and not self._settled:
            pushing.finish(session.manifest, session.save, self._options.empty_type())
        self._settled = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._settled:
            return
        if error is None:
            self.close()
            return
        with contextlib.suppress(SnapshotError):  # the caller's error is the one to show
            self._session.close()
        self._fail(error)

    def _fail(self, error: BaseException) -> None:
        settled, self._settled = self._settled, True
        if self._options.finish and not settled:
            with contextlib.suppress(SnapshotError):
                failure = Raised.by("the writer's block", error).failure(f"row {self._session.chunk_writer.rows}")
                self._session.manifest.fail(self._session.save, failure)
