"""Counts the rows that each item gives, so that every commit can say which source rows its own came from."""

import collections
from array import array
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from snapshot._table import gate
from snapshot._table.derivation import CONTINUED, FAILED, UNEVEN, Derivation, joined, merged, rows_in, starts_of
from snapshot._table.manifest import Manifest
from snapshot._table.records import Output, Position
from snapshot._table.row_ids import Numbers
from snapshot._table.traces import write_trace
from snapshot._write.sources.source import Source
from snapshot._write.workers.mapping import Transform

_ITEMS_AT_ONCE = 1 << 18


@dataclass
class _Batch:
    items: int
    rows: int = 0
    failed: list[int] = field(default_factory=list)  # the offsets of the items that did
    is_uneven: bool = False


class Tracer:
    """For one chunk writer. A call is noted before its end is marked, and `traced` runs on another thread."""

    def __init__(self, manifest: Manifest, source: Source, transform: Transform | None, start: Position) -> None:
        finder = source.item_finder()
        assert finder is not None
        self._manifest, self._source, self._finder, self._at = manifest, source, finder, start
        self._maps, self._is_batched = bool(transform), bool(transform and transform.batch_size)
        self._counts = array("q")  # of the rows of each item; one that failed has the complement
        self._batches: collections.deque[_Batch] = collections.deque()
        self._has_failed = False
        self.one_row = self._counts.append  # the quick way, which is called with 1

    def take_back(self) -> None:
        """The last `one_row`."""
        self._counts.pop()

    def begin(self, items: int) -> None:
        self._has_failed = False
        if self._is_batched:
            self._batches.append(_Batch(items))

    def fail(self, offset: int | None) -> None:
        """Of one item of a batch, or of the whole call."""
        self._has_failed = True
        if self._is_batched:
            batch = self._batches[-1]
            batch.failed += range(batch.items) if offset is None else [offset]

    def end(self, rows: int) -> None:
        """With all the rows that the call has given, those that an earlier worker saved too."""
        if not self._is_batched:
            self._counts.append(~rows if self._has_failed else rows)
            return
        batch = self._batches[-1]
        good = batch.items - len(set(batch.failed))
        batch.rows, batch.is_uneven = rows, rows != good if good else rows > batch.items

    def traced(self, output: Output, position: Position) -> Output:
        """For each commit, in order."""
        start, self._at = self._at, position
        derivation = self._of_calls(start, position) if self._maps else self._of_copies(start, position)
        made = rows_in(derivation.items).sum()
        assert made == (output.chunk.rows if output.chunk else 0), "the rows are not those that were counted"
        if not len(derivation.items):
            return output
        return gate.require(replace(output, trace=write_trace(self._manifest, derivation)), writers=[gate.DERIVED])

    def _of_copies(self, start: Position, position: Position) -> Derivation:
        first, stop = (at.unit + at.items for at in (start, position))
        derivation = self._finder.between(first, stop)
        derivation.items["row"], derivation.items["each"] = derivation.items["place"] - first, 1
        return derivation

    def _of_calls(self, start: Position, position: Position) -> Derivation:
        numbers = self._source.row_numbers(start, position)
        each, flags, batches = (
            self._of_batches(start, position, len(numbers))
            if self._is_batched
            else self._of_items(start, position, len(numbers))
        )
        if len(each) > len(numbers):  # it ends inside a call
            beyond = Position(position.unit, position.items + len(each) - len(numbers))
            numbers = self._source.row_numbers(start, beyond)
        flags |= CONTINUED * self._source.repeats_items
        labels = numbers[batches] + 1 if self._is_batched else batches
        rows = starts_of(each)

        def part(some: slice) -> Derivation:
            sources, table = self._finder.of(numbers[some])
            table["row"], table["each"] = rows[some], each[some]
            table["flags"], table["batch"] = flags[some], labels[some]
            return Derivation(sources, joined(table))

        return merged(part(slice(at, at + _ITEMS_AT_ONCE)) for at in range(0, len(numbers), _ITEMS_AT_ONCE))

    def _of_items(self, start: Position, stop: Position, ended: int) -> tuple[Numbers, Numbers, Numbers]:
        counts = np.array(self._counts[:ended], np.int64)
        del self._counts[:ended]
        counts = np.append(counts, stop.rows) if stop.rows else counts
        each, flags = np.where(counts < 0, ~counts, counts), (counts < 0) * FAILED
        if start.rows and len(each):
            each[0] -= start.rows
            flags[0] |= CONTINUED
        return each, flags, np.zeros_like(each)

    def _of_batches(self, start: Position, stop: Position, ended: int) -> tuple[Numbers, Numbers, Numbers]:
        """A batch's rows are counted to its items in turn. Its label is the place of its first item."""
        columns, done, saved = [np.empty((3, 0), np.int64)], 0, start.rows
        while done < ended or (done == ended and stop.rows):
            is_whole = done < ended
            batch = self._batches.popleft() if is_whole else self._batches[0]
            each, flags, labels = own = np.zeros((3, batch.items), np.int64)
            failed, rows = batch.failed[:], batch.rows if is_whole else stop.rows
            if len(failed) in (0, batch.items) and (saved, rows) == (0, batch.items):
                each[:] = 1
            else:
                takers = np.arange(batch.items)
                takers = takers if len(failed) >= batch.items else np.append(np.delete(takers, failed), takers[-1])
                each[:] = np.bincount(takers.take(np.arange(saved, rows), mode="clip"), minlength=batch.items)
            flags[:], labels[:] = CONTINUED * bool(saved) | UNEVEN * (is_whole and batch.is_uneven), done
            flags[failed] |= FAILED
            columns.append(own)
            done, saved = done + batch.items, 0
        each, flags, labels = np.concatenate(columns, 1)
        return each, flags, labels


def tracer_for(manifest: Manifest, source: Source, transform: Transform | None, start: Position) -> Tracer | None:
    return Tracer(manifest, source, transform, start) if source.item_finder() else None
