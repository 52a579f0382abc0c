"""All that the executor knows of a source."""

import math
from typing import Protocol

from snapshot._format.rowtype import RowType
from snapshot._read.fetch.blocks import Columns
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.plan.orders import Shaped
from snapshot._read.plan.randomness import Numbers
from snapshot._table.version import Version


class Readable(Shaped, Protocol):
    """See `Rows`, whose views scan their parents through the executor."""

    def load(self, numbers: Numbers, columns: Columns, reading: ReadContext) -> Buffer: ...

    def row_type(self, as_of: int | None = None) -> RowType: ...

    def is_in_stored_order(self) -> bool: ...

    def versions(self) -> list[Version]: ...

    def poll(self) -> tuple[int, bool]: ...

    def wait_for(self, count: float = math.inf) -> tuple[int, bool]: ...

    def check(self) -> None: ...

    def name(self) -> str: ...


def is_remote(rows: Readable) -> bool:
    return any(version.store.remote for version in rows.versions())
