"""Rows as a batch of the type that a stream has so far, up to the first that cannot be stored. It changes nothing."""

import bisect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from snapshot._format.admission import admit
from snapshot._format.chunk import MAX_BLOCK_BYTES
from snapshot._format.kinds import size_of
from snapshot._format.rowtype import Conflict, RowType
from snapshot._format.rules import Rules

BATCH_BYTES = 2 << 20

FirstRows = Callable[[int], pa.RecordBatch]  # given n, the first n rows


class Fitted(NamedTuple):
    batch: pa.RecordBatch  # as a chunk holds it
    row_type: RowType  # of these rows and all before them
    size: int


@dataclass(frozen=True)
class Fitter:
    rules: Rules
    running: RowType | None

    def fit(self, first: FirstRows, count: int) -> tuple[Fitted | None, Conflict | None]:
        """The rows that fit, if any do, and what is wrong with the next, if there is one."""
        attempt = self._attempt(first, count) if count else None
        if not isinstance(attempt, Conflict):
            return attempt, None
        fitted, conflict = None, attempt

        def conflicts(rows: int) -> bool:
            nonlocal fitted, conflict
            attempt = self._attempt(first, rows)
            if isinstance(attempt, Conflict):
                conflict = attempt
            else:
                fitted = attempt
            return attempt is conflict

        bisect.bisect_left(range(1, count), True, key=conflicts)  # the last attempt of each kind is at the edge
        return fitted, conflict

    def _attempt(self, first: FirstRows, count: int) -> Fitted | Conflict:
        try:
            batch = first(count)
            if (size := size_of(batch)) > MAX_BLOCK_BYTES - BATCH_BYTES:  # leaving room for the rows that join it
                raise Conflict((), f"is past the limit of {MAX_BLOCK_BYTES >> 20} MiB", "Cut it into several rows.")
            stored, row_type = admit(batch, self.running, self.rules)
            return Fitted(stored, row_type, size if stored is batch else size_of(stored))
        except Conflict as conflict:
            return conflict
        except pa.ArrowInvalid as error:
            return Conflict((), f"does not fit the type of the rows before it ({error})")
        except (MemoryError, OSError):  # no row is to blame
            raise
        except Exception as error:  # a value's own methods run here, such as those of a `tzinfo`
            cause = traceback.format_exception_only(error)[-1].strip()
            return Conflict((), f"cannot be stored ({cause})", "Convert it to a plain value.")
