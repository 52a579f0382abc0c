"""Batches on their way to worker processes that map and collate them."""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import Fact, RowType
from snapshot._read.feed import Slab
from snapshot._read.formats import Formatter


class Parcel(NamedTuple):
    """One step's rows. A slice of Arrow would be pickled with all that it is a slice of, so they go as a stream."""

    stream: bytes
    facts: frozenset[Fact]
    epoch: int
    end: int  # the position after the step

    def open(self, formatter: Formatter) -> Any:
        batch = pa.ipc.open_stream(self.stream).read_next_batch()
        return formatter.items(batch, RowType(batch.schema, self.facts))[0]


class Parcels:
    """One loop's parcels, for a caller that asks for several ahead in the thread that also receives the results.

    So it must not block while results are due: it gives None instead, for the workers to send straight back. And an
    error is kept in `error`, to be raised once the results before it are in.
    """

    def __init__(self, slabs: Generator[Slab | None], batch: int, step: int, epoch: int) -> None:
        self._slabs, self._batch, self._step, self._epoch = slabs, batch, step, epoch
        self.due = 0  # the caller counts it down
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[Parcel | None]:
        try:
            for slab in self._slabs:
                if slab is None:
                    while self.due:
                        yield None
                    continue
                for number, end in enumerate(slab.ends(self._step)):
                    self.due += 1
                    rows = conform_batch(slab.batch.slice(number * self._batch, self._batch), slab.row_type.schema)
                    yield Parcel(_as_stream(rows), slab.row_type.facts, self._epoch, end)
        except Exception as error:
            self.error = error

    def close(self) -> None:
        self._slabs.close()


def _as_stream(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())
