"""A replay that compares with the stored rows, as those of a save's samples may have moved or gone since."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from snapshot._format.capture import capture_each
from snapshot._format.conform import conform_batch
from snapshot._format.decode import decode_rows
from snapshot._format.encode import encode_rows
from snapshot._format.images import UnreadableImage
from snapshot._format.rowtype import Conflict, RowType
from snapshot._read.fetch.reading import read_rows
from snapshot._read.plan.randomness import Numbers, runs
from snapshot._read.rows.rows import Rows
from snapshot._table.derivation import CONTINUED, FAILED, Table, cut, rows_in
from snapshot._table.observations import Sample
from snapshot._table.records import Position
from snapshot._write.fingerprint.walker import Walker
from snapshot._write.save.refresh_plan import RefreshPlan
from snapshot._write.save.replay import BATCHES
from snapshot._write.workers.mapping import Transform
from snapshot._write.workers.outcomes import Raised, Row
from snapshot._write.workers.sampling import PLACES

_MOST_ROWS = 256  # of a call, that are compared
_ROUNDING = 1e-4  # of the largest number in a value
_OF_ANOTHER_TYPE = "of another type"


class KeptReplay:
    """It has the interface of `Replay`."""

    def __init__(self, plan: RefreshPlan, rows: Rows, transform: Transform) -> None:
        self._rows, self._row_type = rows, plan.stored.row_type()
        self._transform = dataclasses.replace(transform, isolate_errors=False)
        self._calls: dict[Sample, tuple[Numbers, list[Any]]] = {}  # its items, and the rows that it gave
        for call in _calls(plan, bool(transform.batch_size)):
            numbers = plan.numbers_made_from(call[: np.searchsorted(np.cumsum(rows_in(call)), _MOST_ROWS) + 1])
            if len(call) and not plan.are_edited(numbers):
                made = decode_rows(_read(plan.stored, numbers[:_MOST_ROWS])) if len(numbers) else []
                items = np.unique(runs(call["place"], call["count"]))
                at = Position(int(items[0]))
                self._calls[Sample(plan.stored.version.head.save.id, at, at, len(items), _digest(made))] = items, made

    @property
    def samples(self) -> list[Sample]:
        return list(self._calls)

    def digests(self, samples: list[Sample]) -> dict[Sample, str | None]:
        """None for a call that fails."""
        return {sample: self._digest(*self._calls[sample]) for sample in samples}

    def _digest(self, numbers: Numbers, stored: list[Any]) -> str | None:
        transform, items, made = self._transform, _read(self._rows, numbers), list[Any]()
        outcome = transform([items] if transform.batch_size else decode_rows(items)[0])
        try:
            for result in [outcome] if isinstance(outcome, Row) else outcome:
                if isinstance(result, Raised):
                    return None
                batch = encode_rows(capture_each(result), transform.rules) if isinstance(result, Row) else result
                if len(batch):
                    wider = self._row_type.widen(RowType.of(batch, self._row_type.exact))
                    made += decode_rows(conform_batch(batch.slice(0, _MOST_ROWS), wider.schema))
                if len(made) >= _MOST_ROWS:
                    break
        except UnreadableImage:
            return None
        except Conflict:
            return _OF_ANOTHER_TYPE
        # A batch that has lost items has another shape, in which a sum of floats is rounded otherwise.
        is_short = len(numbers) < (transform.batch_size or 1)
        return _digest(stored if is_short and _are_close(made[:_MOST_ROWS], stored) else made[:_MOST_ROWS])


def _are_close(new: Any, old: Any) -> bool:
    if type(new) is not type(old):
        return False
    if isinstance(new, dict):
        return new.keys() == old.keys() and all(_are_close(new[key], old[key]) for key in new)
    is_floats = isinstance(new, list) and {type(each) for each in (*new, *old)} == {float}
    if is_floats or (isinstance(new, float | np.floating | np.ndarray) and np.asarray(new).dtype.kind == "f"):
        room = _ROUNDING * np.abs(np.nan_to_num(old, posinf=0, neginf=0)).max(initial=0)
        return np.shape(new) == np.shape(old) and np.allclose(new, old, 0, room, equal_nan=True)
    if isinstance(new, list | tuple):
        return len(new) == len(old) and all(map(_are_close, new, old))
    return _digest([new]) == _digest([old])


def _calls(plan: RefreshPlan, are_batches: bool) -> Iterator[Table]:
    """The runs of a few, from across the input. None has an item that ever failed."""
    kept, by = plan.kept, "key" if plan.is_even else "batch"
    kept = kept[~np.isin(kept[by], kept[by][kept["flags"] & FAILED > 0])]
    # What is left of a batch shows whether its rows were in the order of its items.
    thinned = np.intersect1d(kept["batch"], np.append(plan.gone["batch"], plan.stale["batch"]))
    yield from (kept[kept["batch"] == batch] for batch in thinned[:BATCHES] if are_batches)
    listed = kept[kept["flags"] & CONTINUED == 0]
    ends = np.cumsum(listed["count"])
    for nth in (
        np.unique(np.linspace(0, ends[-1] - 1, BATCHES if are_batches else PLACES, dtype=int)) if len(ends) else ()
    ):
        run = listed[at := np.searchsorted(ends, nth, "right")]
        if are_batches:
            yield kept[kept["batch"] == run["batch"]]
        else:
            key = run["key"] + run["count"] - (ends[at] - nth)
            pieces = cut(kept[kept["key"] == run["key"]], np.array([key, key + 1]))
            yield pieces[pieces["key"] == key]


def _read(rows: Rows, numbers: Numbers) -> pa.RecordBatch:
    return conform_batch(read_rows(rows, numbers), rows.row_type().schema)


def _digest(rows: list[Any]) -> str:
    return Walker().whole(rows, "rows")
