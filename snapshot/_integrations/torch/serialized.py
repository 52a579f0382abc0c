"""Batches on their way to worker processes that map and collate them."""

import contextlib
import itertools
import mmap
import os
import sys
from collections.abc import Iterator
from multiprocessing import reduction
from typing import Any, NamedTuple

import pyarrow as pa

from snapshot._format.conform import conform_batch
from snapshot._format.kinds import size_of
from snapshot._format.rowtype import Fact, RowType
from snapshot._read.fetch.executor import Batches, Execution
from snapshot._read.fetch.formats import Formatter
from snapshot._read.plan.spans import Picks

_WORTH_SHARING = 512 << 10  # handing a file over takes as long as piping about so much


class SerializedBatch(NamedTuple):
    """A slice of Arrow would be pickled with all that it is a slice of, so the rows go as a stream."""

    stream: "bytes | _InMemoryFile"
    facts: frozenset[Fact]
    picks: Picks
    epoch: int
    position: int  # after its step

    def open(self, formatter: Formatter) -> Any:
        table = pa.ipc.open_stream(pa.py_buffer(self.stream)).read_next_batch()
        row_type, edges = RowType(table.schema, self.facts), [0, len(table)]
        return formatter.items(table, row_type, False, self.picks, edges, self.epoch)[0]


class BatchSerializer:
    """One loop's batches, for a caller that asks for several ahead in the thread that also receives the results.

    So it must not block while results are due: it gives None instead, for the workers to send straight back. And an
    error is kept in `error`, to be raised once the results before it are in.
    """

    def __init__(self, execution: Execution, epoch: int) -> None:
        self._execution, self._epoch = execution, epoch
        self.due = 0  # the caller counts it down
        self.error: Exception | None = None

    def __iter__(self) -> Iterator[SerializedBatch | None]:
        try:
            for each in self._execution:
                if not isinstance(each, Batches):
                    while self.due:
                        yield None
                    continue
                for (start, stop), position in zip(itertools.pairwise(each.edges), each.positions, strict=True):
                    self.due += 1
                    stream = _as_stream(conform_batch(each.table[start:stop], each.row_type.schema))
                    yield SerializedBatch(
                        stream, each.row_type.facts, each.picks.cut(start, stop), self._epoch, position
                    )
        except Exception as error:
            self.error = error


def _as_stream(batch: pa.RecordBatch) -> "bytes | _InMemoryFile":
    if sys.platform == "linux" and size_of(batch) >= _WORTH_SHARING:
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            return _InMemoryFile(batch)
    _write(batch, sink := pa.BufferOutputStream())
    return bytes(sink.getvalue())


def _write(batch: pa.RecordBatch, sink: Any) -> None:
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)


class _InMemoryFile:
    """It is unpickled once, as a map of its bytes. Unlike torch's shared memory, it takes no room in /dev/shm."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        with open(os.memfd_create("snapshot-batch"), "wb") as file:
            _write(batch, file)
            file.flush()
            self._handle = reduction.DupFd(file.fileno())

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (self._handle,)


def _mapped(handle: Any) -> mmap.mmap:
    with open(handle.detach(), "rb", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
