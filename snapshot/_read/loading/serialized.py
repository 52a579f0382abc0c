"""Batches on their way to worker processes that map and collate them."""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.rowtype import Fact, RowType
from snapshot._read.loading.formats import Formatter, Origin
from snapshot._read.loading.steps import Steps
from snapshot._read.loading.windows import Waiting


class SerializedStep(NamedTuple):
    """One step's rows. A slice of Arrow would be pickled with all that it is a slice of, so they go as a stream."""

    stream: bytes
    facts: frozenset[Fact]
    origin: Origin
    end: int  # the position after the step

    def open(self, formatter: Formatter) -> Any:
        batch = pa.ipc.open_stream(self.stream).read_next_batch()
        return formatter.items(batch, RowType(batch.schema, self.facts), origin=self.origin)[0]


class StepSerializer:
    """One loop's steps, for a caller that asks for several ahead in the thread that also receives the results.

    So it must not block while results are due: it gives None instead, for the workers to send straight back. And an
    error is kept in `error`, to be raised once the results before it are in.
    """

    def __init__(self, read: Generator[Steps | Waiting], batch: int, step: int, epoch: int) -> None:
        self._read, self._batch, self._step, self._epoch = read, batch, step, epoch
        self.due = 0  # the caller counts it down
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[SerializedStep | None]:
        try:
            for steps in self._read:
                if isinstance(steps, Waiting):
                    while self.due:
                        yield None
                    continue
                for number, end in enumerate(steps.ends(self._step)):
                    self.due += 1
                    step = steps.cut(number * self._batch, (number + 1) * self._batch, end, end)
                    stream = _as_stream(conform_batch(step.batch, step.row_type.schema))
                    yield SerializedStep(
                        stream, step.row_type.facts, Origin(self._epoch, step.numbers, step.padding), end
                    )
        except Exception as error:
            self.error = error

    def close(self) -> None:
        self._read.close()


def _as_stream(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return bytes(sink.getvalue())
