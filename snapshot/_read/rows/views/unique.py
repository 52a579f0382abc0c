"""`ds.unique`: the first row of each value. It sorts hashes, and then compares the values of those that meet."""

import contextlib
import math
import threading
from collections.abc import Generator, Sequence

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import RowType
from snapshot._notices import notice
from snapshot._read.plan.randomness import Numbers
from snapshot._read.rows.kept import kept_work
from snapshot._read.rows.rows import Extent, Rows
from snapshot._read.rows.views.bitmap import Bitmap
from snapshot._read.rows.views.columns import Projected
from snapshot._read.rows.views.picked import Picked
from snapshot._read.rows.views.scanning import scan_runs
from snapshot._read.rows.views.selected import Selected
from snapshot._read.rows.views.value_bytes import hashes_of, row_bytes

_HELD_BYTES = 128 << 20  # of values; more take another pass
_ROWS_AT_ONCE = 1 << 20


class Unique(Selected):
    """It has no rows until its base has ended, as a column that widens can change which values are equal."""

    def __init__(self, base: Rows, columns: Sequence[str]) -> None:
        self.parents, self.base, self._keys = [base], base, Projected(base, columns)
        self.settings = self._keys.names
        self._kept: Bitmap | None = None

    def over(self, parents: Sequence[Rows]) -> Rows:
        return Unique(parents[0], self._keys.names)

    def selection(self) -> tuple[Bitmap, bool]:
        if self._kept is None:
            count, is_complete = self.base.extent()
            if not is_complete:
                return Bitmap().extended(np.zeros(count, bool)), False
            self._keys.check()
            self._kept = kept_work(self._keys, count, "unique", lambda: _first_of_each(self._keys, count), Bitmap)
        return self._kept, True

    def wait_for(self, count: float = math.inf, stop: threading.Event | None = None) -> Extent:
        if count and not self.poll().is_complete:
            notice(f"unique needs every row of {self.name()}, so it waits for the save to finish")
        return super().wait_for(count, stop)

    def row_type(self, as_of: int | None = None) -> RowType:
        return self.base.row_type()

    def is_counted(self) -> bool:
        return self._kept is not None

    def check(self) -> None:
        self._keys.check()

    def describe(self, first: int | None = None) -> str:
        if first == 0:
            return "unique"
        kept = self.selection()[0]
        return f"unique {kept.digest(kept.rows)} of {self.base.describe()}"


def _first_of_each(keys: Rows, count: int) -> Bitmap:
    if not count:
        return Bitmap()
    earliest = _earliest_with_its_hash(keys, count)
    is_kept = earliest < 0
    later = np.flatnonzero(~is_kept)
    earliest, is_matched = earliest[later], np.zeros(count, bool)
    is_matched[earliest] = True
    places, firsts = (np.cumsum(is_matched, dtype=earliest.dtype) - 1)[earliest], np.flatnonzero(is_matched)
    del earliest, is_matched
    done = 0
    while done < len(firsts):
        held = _some_values(Picked(keys, firsts[done:]))
        own = slice(None) if len(held) == len(firsts) else (done <= places) & (places < done + len(held))
        rows = later[own]
        is_kept[rows[_of_other_values(Picked(keys, rows), held, places[own] - done)]] = True
        done += len(held)
    return Bitmap().extended(is_kept)


def _earliest_with_its_hash(keys: Rows, count: int) -> Numbers:
    """For each row, or -1 if it is that row. A hash's low bits give way to its row's number, so one sort does."""
    packed, done, low = np.empty(count, np.uint64), 0, np.uint64((1 << count.bit_length()) - 1)
    for values in _values(keys):
        stop = done + len(values)
        packed[done:stop], done = hashes_of(values) & ~low | np.arange(done, stop, dtype=np.uint64), stop
    packed.sort()
    earliest, first = np.full(count, -1, np.int32 if count < 2**31 else np.int64), packed[:1]
    for start in range(1, count, _ROWS_AT_ONCE):
        some = np.append(first, packed[start : start + _ROWS_AT_ONCE])
        is_later = np.append(False, (some[1:] ^ some[:-1]) <= low)
        firsts = np.maximum.accumulate(some * ~is_later)
        later = np.flatnonzero(is_later)
        earliest[(some[later] & low).view(np.int64)], first = firsts[later] & low, firsts[-1:]
    return earliest


def _values(keys: Rows) -> Generator[pa.Array]:
    schema = keys.row_type().schema
    for run in scan_runs(keys, 0, keys.extent().rows, "unique"):
        for batch in run:
            yield row_bytes(conform_batch(batch, schema))


def _some_values(keys: Rows) -> pa.Array:
    """Those of the first rows."""
    held, size = [], 0
    with contextlib.closing(_values(keys)) as each:
        for values in each:
            held.append(values)
            if (size := size + values.nbytes) >= _HELD_BYTES:
                break
    return pa.concat_arrays(held)


def _of_other_values(keys: Rows, held: pa.Array, places: Numbers) -> list[int]:
    """The first row of each value that only shares a hash with the one at its place in `held`."""
    import pyarrow.compute as pc  # slow to import

    others, done = dict[bytes, int](), 0
    for values in _values(keys):
        expected = held.take(kinds.numbers(places[done : done + len(values)]))
        for row in np.flatnonzero(kinds.as_numpy(pc.not_equal(values, expected))).tolist():
            others.setdefault(values[row].as_py(), done + row)
        done += len(values)
    return list(others.values())
