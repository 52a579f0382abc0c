"""Which order a pass takes."""

import math

import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.batches import least_row_bytes
from snapshot._notices import notice
from snapshot._read.plan.exact import ExactShuffle
from snapshot._read.plan.randomness import key_of
from snapshot._read.plan.state import Shuffle
from snapshot._read.plan.stored import LiveShuffle, StoredOrder
from snapshot._read.plan.whole import WholeShuffle
from snapshot._read.plan.window import Order
from snapshot._read.rows.rows import Rows

_READ_AHEAD_ON_DISK, _READ_AHEAD_REMOTE = 16 << 20, 64 << 20  # for each rank
_NUMBER_BYTES = 8  # each row of a window has one
_SCATTERED_BYTES = 256 << 20  # rows that are not in stored order: each window may read every block


def stored_order(rows: Rows, world_size: int = 1) -> Order:
    if not rows.is_in_stored_order():
        return StoredOrder(_SCATTERED_BYTES * world_size, _SCATTERED_BYTES)
    most_bytes = (_READ_AHEAD_REMOTE if is_remote(rows) else _READ_AHEAD_ON_DISK) * world_size
    return StoredOrder(most_bytes, row_bytes=_fixed_row_bytes(rows))


def _fixed_row_bytes(rows: Rows) -> int | None:
    """For rows of plain numbers that are read without the columns beside them, as labels are without their images."""
    for version in rows.versions():
        if version.head.format == 1 or not version.complete or kinds.kind_of(version.row_type.schema) == kinds.VALUE:
            return None
    schema = rows.row_type().schema
    return least_row_bytes(schema) + _NUMBER_BYTES if all(map(pa.types.is_primitive, schema.types)) else None


def shuffled_order(
    rows: Rows, shuffle: Shuffle, seed: int, epoch: int, shuffle_bytes: int, lanes: int, split: bool = True
) -> Order:
    """Unless it is a live one, all the rows must be known."""
    key = key_of(seed, epoch)
    if not needs_every_row(shuffle, epoch):
        return LiveShuffle(key, shuffle_bytes, lanes)
    if shuffle == "exact":
        return ExactShuffle(rows.layout(), key, shuffle_bytes)
    return WholeShuffle(rows.layout(), key, shuffle_bytes, lanes, split)


def needs_every_row(shuffle: Shuffle, epoch: int) -> bool:
    return bool(shuffle) and not (shuffle == "live" and epoch == 0)


def wait_for_every_row(rows: Rows, shuffle: Shuffle) -> None:
    if rows.poll().is_complete:
        return
    way_out = "" if shuffle == "live" else '; shuffle="live" (--shuffle-live) starts at once'
    what = f"a shuffle of all of {rows.name()}" if shuffle else f"contiguous=True on {rows.name()}"
    notice(f"{what} needs every row, so it waits for the save to finish{way_out if shuffle else ''}")
    rows.wait_for(math.inf)


def is_remote(rows: Rows) -> bool:
    return any(version.store.remote for version in rows.versions())
