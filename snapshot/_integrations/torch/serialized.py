"""Batches on their way to worker processes that map and collate them."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import Fact, RowType
from snapshot._integrations.torch.spool import Parcel, Spool
from snapshot._read.fetch.executor import Batches, Execution
from snapshot._read.fetch.formats import Formatter
from snapshot._read.plan.spans import Picks


class SerializedBatch(NamedTuple):
    """A slice of Arrow would be pickled with all that it is a slice of, so the rows go as a stream."""

    stream: Parcel
    facts: frozenset[Fact]
    picks: Picks
    epoch: int
    position: int  # after its step

    def open(self, formatter: Formatter, spool: Spool) -> Any:
        table = pa.ipc.open_stream(spool.get(self.stream)).read_next_batch()
        row_type, edges = RowType(table.schema, self.facts), [0, len(table)]
        return formatter.items(table, row_type, False, self.picks, edges, self.epoch)[0]


class BatchSerializer:
    """One loop's batches, for a caller that asks for several ahead in the thread that also receives the results.

    So it must not block while results are due: it gives None instead, for the workers to send straight back. And an
    error is kept in `error`, to be raised once the results before it are in.
    """

    def __init__(self, execution: Execution, epoch: int, spool: Spool) -> None:
        self._execution, self._epoch, self._spool = execution, epoch, spool
        self.due = collections.deque[int]()  # the slots of those under way; the caller pops each as its result comes
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[SerializedBatch | None]:
        try:
            for each in self._execution:
                if not isinstance(each, Batches):
                    while self.due:
                        yield None
                    continue
                for (start, stop), position in zip(itertools.pairwise(each.edges), each.positions, strict=True):
                    stream = self._spooled(conform_batch(each.table[start:stop], each.row_type.schema))
                    yield SerializedBatch(
                        stream, each.row_type.facts, each.picks.cut(start, stop), self._epoch, position
                    )
        except Exception as error:
            self.error = error

    def _spooled(self, batch: pa.RecordBatch) -> Parcel:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as stream:
            stream.write_batch(batch)
        parcel = self._spool.put(sink.getvalue(), min(set(range(len(self.due) + 1)).difference(self.due)))
        self.due.append(parcel.slot)
        return parcel
