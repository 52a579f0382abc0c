"""The rows of an upsert, saved inside the snapshot for as long as it runs, so that any worker can read any of them."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._arguments import PathLike, StorageOptions
from snapshot._format import given, kinds, narrowing
from snapshot._format.facts import GIVEN_NONE
from snapshot._format.plain import are_plain_and_under
from snapshot._read.dataset import Dataset
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.rows.stored import Stored
from snapshot._storage.store import Store, open_store
from snapshot._table.heartbeat import Heartbeat, Pulses
from snapshot._table.leftovers import INCOMING
from snapshot._table.version import open_version
from snapshot._write.rewrite.source import stored_blocks
from snapshot._write.save.launch import PreparedSave, launch
from snapshot._write.save.running import run_save
from snapshot._write.upkeep.status import Status
from snapshot._write.workers.background import beating
from snapshot._write.workers.exiting import delaying_exit
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import StorageError

_LEASE = 120.0  # `clean` removes them once their heartbeat is this late, which fails the upsert
_IN_MEMORY, _FEW_BYTES = "memory://snapshot-upserts", 4 << 20

Masks = dict[str, np.ndarray[Any, Any]]


class Incoming(NamedTuple):
    rows: Stored
    lacking: Masks  # for each column that some lack: which those are. Such a row leaves the stored value alone.
    status: Status
    keep: Callable[..., Stored]  # saves more rows beside them, with the options of `save`

    def rows_in(self, size: int) -> int:
        """About how many take so many bytes."""
        version = self.rows.version
        return max(size * version.rows // (int(version.chunks["raw_size"].sum()) + 1), 1)


@contextlib.contextmanager
def incoming(
    data: Any, store: Store, path: PathLike, storage_options: StorageOptions, options: dict[str, Any], is_alone: bool
) -> Iterator[Incoming]:
    """`options` are those of `save`. If no other process will read them, a few rows stay in memory."""
    if is_alone and (few := _as_one_split(data)) is not None:
        data, store, path, storage_options = few, open_store(_IN_MEMORY), _IN_MEMORY, None
    name, statuses = store.clock.token(), list[Status]()

    def keep(rows: Any, engine: Any = "local", **options: Any) -> Stored:
        url = f"{os.fspath(path).rstrip('/')}/{INCOMING}/{name}/{len(statuses)}"
        with delaying_exit():
            started = launch(rows, url, SaveOptions.checked(**options), engine=engine, storage_options=storage_options)
            assert isinstance(started, PreparedSave)  # the path is new
            statuses.append(run_save(started))
        return Stored(BlockReader(open_version(open_store(url, storage_options), None, False, False, math.inf)))

    with beating(Heartbeat(Pulses(store, INCOMING), name, _LEASE)):
        try:
            rows = keep(data, **options)
            yield Incoming(rows, _lacking(rows.reader, shows_none=isinstance(data, Dataset)), statuses[0], keep)
        finally:
            with contextlib.suppress(StorageError):  # `clean` removes what stays
                store.each(store.delete, store.walk(f"{INCOMING}/{name}"))
                store.backend.remove_empty_folders(INCOMING)


def _as_one_split(data: Any) -> Any:
    """None unless it is known to be small."""
    if isinstance(data, pa.Table) and data.get_total_buffer_size() < _FEW_BYTES:
        return data.to_reader()
    return iter(data) if type(data) is list and are_plain_and_under(data, _FEW_BYTES) else None


def _lacking(reader: BlockReader, shows_none: bool) -> Masks:
    """`shows_none` is for a dataset, whose rows have None for the keys that they once lacked, unless they are exact."""
    root = kinds.root_field(reader.version.row_type.schema)
    fields = root.type if kinds.is_record(root) else []
    is_sparse = kinds.is_sparse(root) and not shows_none
    masks: dict[str, list[Any]] = {f.name: [] for f in fields if is_sparse or kinds.has(f, kinds.ABSENT)}
    for _, block in stored_blocks(reader, range(len(reader.version.chunks))) if masks else ():
        batch, column = given.detach(narrowing.restore(block))
        notes = given.read(batch, column)
        for name, pieces in masks.items():
            pieces.append(_lacks(batch, name, notes))
    return {name: np.concatenate(pieces) for name, pieces in masks.items() if pieces}


def _lacks(batch: pa.RecordBatch, name: str, notes: given.Notes) -> np.ndarray[Any, Any]:
    if name not in batch.schema.names:
        return np.ones(len(batch), bool)
    if not kinds.is_sparse(kinds.root_field(batch.schema)) and not kinds.has(batch.schema.field(name), kinds.ABSENT):
        return np.zeros(len(batch), bool)
    is_null: np.ndarray[Any, Any] = kinds.as_numpy(batch.column(name).is_null())
    return is_null & ~notes[fact] if (fact := ((name,), GIVEN_NONE)) in notes else is_null
