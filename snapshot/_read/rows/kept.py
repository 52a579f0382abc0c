"""What a view works out from all its rows is done once, and kept in the store for other processes."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from snapshot._read.rows.rows import Rows
from snapshot._table.kept import once

_METHOD = 1  # raise it when any kept work would give another result, or be stored otherwise
_WORTH_CHUNKS, _WORTH_ROWS = 64, 1 << 22  # with fewer of both, the work is about as quick as asking for it


class Keepable(Protocol):
    def to_buffers(self) -> list[bytes]: ...

    @classmethod
    def from_buffers(cls, buffers: Sequence[bytes]) -> Self: ...


K = TypeVar("K", bound=Keepable)


def kept_work(rows: Rows, count: int, settings: Any, work: Callable[[], K], type_: type[K]) -> K:
    """The result of `work` on the first `count` rows. Nothing may decide it but them and `settings`."""
    versions = rows.versions()
    if not all(version.complete for version in versions) or rows.extent() != (count, True) or not _is_large(rows):
        return work()
    # The recipe has the columns and their names, and the description has what any function in the recipe chose.
    read = [[version.id, version.head.save.lineage, version.head.chunks, version.rows] for version in versions]
    text = json.dumps([_METHOD, pa.__version__, read, rows.recipe(), rows.describe(), settings], default=_as_json)
    return type_.from_buffers(once(versions[0].store, xxh3_128_hexdigest(text.encode()), lambda: work().to_buffers()))


def _is_large(rows: Rows) -> bool:
    if rows.extent().rows >= _WORTH_ROWS:
        return True
    stored = sum(len(version.starts) - 1 for version in rows.versions())
    return stored >= _WORTH_CHUNKS and len(rows.layout().sizes) >= _WORTH_CHUNKS


def _as_json(setting: Any) -> Any:
    if isinstance(setting, np.ndarray):
        return [setting.dtype.str, setting.shape, xxh3_128_hexdigest(setting.tobytes())]
    if isinstance(setting, bytes):
        return xxh3_128_hexdigest(setting)
    return "a function" if callable(setting) else repr(setting)
