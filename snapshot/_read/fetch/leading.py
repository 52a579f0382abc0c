"""A loop's first shuffled window, read in the order of need, so that the first batches wait only for their blocks."""

import bisect
import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import pyarrow as pa

from snapshot._format.messages import BLOCK_BYTES
from snapshot._read.fetch.buffer import Buffer
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.readable import Readable, is_remote
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.spans import RankSpan

_LEAST_BYTES_REMOTE, _LEAST_BYTES_ON_DISK = 48 << 20, 128 << 20  # a smaller window comes about as soon
_FEWEST_ROWS, _GROWTH = 16, 4


def load_by_need(rows: Readable, span: RankSpan, reading: ReadContext) -> Iterator[Buffer | Callable[[], Buffer]]:
    """A few batches, then more, then the rest. The blocks of each read are kept for those that follow."""
    numbers, layout, done = span.picks.rows, rows.layout(), 0
    size = int(layout.sizes.sum()) * len(numbers) // layout.rows
    room = contextlib.ExitStack()
    if size >= (_LEAST_BYTES_REMOTE if is_remote(rows) else _LEAST_BYTES_ON_DISK):
        room.enter_context(reading.decoded.enlarged(size))
        for stop in _leads(span, size // BLOCK_BYTES):
            yield rows.load(numbers[done:stop], None, dataclasses.replace(reading, keeps_every_block=True))
            done = stop

    def rest() -> Buffer:
        with room:
            whole = rows.load(numbers, None, reading)  # whole blocks need no copy
        return _Rest(whole, done) if done else whole

    yield rest if is_remote(rows) else rest()


def _leads(span: RankSpan, blocks: int) -> Iterator[int]:
    """Where they end. Each row may lie in another block, and each read costs a round trip."""
    wanted, most = _FEWEST_ROWS, min(blocks, len(span.picks.rows)) // 2
    while (batch := bisect.bisect_left(span.ends, wanted)) < len(span.ends) and span.ends[batch] <= most:
        yield int(span.ends[batch])
        wanted = _GROWTH * int(span.ends[batch])


class _Rest(Buffer):
    """The rows of a buffer from `start` on."""

    def __init__(self, whole: Buffer, start: int) -> None:
        super().__init__(whole.row_type, whole.rows - start, whole.size)
        self._whole, self._start, self.is_one_of_many = whole, start, whole.is_one_of_many

    def bytes_to_seal(self) -> int:
        return self._whole.bytes_to_seal()

    def seal(self) -> None:
        self._whole.seal()

    def draw(self, places: Numbers) -> pa.RecordBatch:
        return self._whole.draw(places + self._start)

    def draw_run(self, start: int, stop: int) -> pa.RecordBatch:
        return self._whole.draw_run(start + self._start, stop + self._start)
