"""A loop's first shuffled windows, read in the order of need, so that the first batches wait only for their blocks."""

import bisect
import contextlib
import dataclasses
from collections.abc import Callable, Generator

from snapshot._format.messages import BLOCK_BYTES
from snapshot._read.fetch.buffer import Buffer, Rest
from snapshot._read.fetch.picking import ReadContext
from snapshot._read.fetch.readable import Readable, is_remote
from snapshot._read.plan.spans import RankSpan

_LEAST_BYTES_REMOTE, _LEAST_BYTES_ON_DISK = 48 << 20, 128 << 20  # a smaller window comes about as soon
_FEWEST_ROWS, _GROWTH = 16, 4


class Lead(contextlib.ExitStack):
    """A loop's first reads. Their blocks are kept for the windows that follow, until it is closed."""

    def reading(self, rows: int, windows: list[tuple[Readable, int]], reading: ReadContext) -> ReadContext | None:
        """For the loop's first `rows`, if they come sooner than so many rows of each source. Each may take a block."""
        layouts = [(source.layout(), count) for source, count in windows]
        size = sum(int(layout.sizes.sum()) * count // layout.rows for layout, count in layouts)
        least = _LEAST_BYTES_REMOTE if any(is_remote(source) for source, _ in windows) else _LEAST_BYTES_ON_DISK
        if size < least or 2 * rows > min(size // BLOCK_BYTES, sum(count for _, count in windows)):
            return None
        self.enter_context(reading.decoded.enlarged(size))
        return dataclasses.replace(reading, keeps_every_block=True)


def load_by_need(rows: Readable, span: RankSpan, reading: ReadContext) -> Generator[Buffer, None, Callable[[], Buffer]]:
    """A few batches, then more, as each read costs a round trip. It returns the read of the rest."""
    numbers, lead, done = span.picks.rows, Lead(), 0
    while (batch := bisect.bisect_left(span.ends, max(_GROWTH * done, _FEWEST_ROWS))) < len(span.ends):
        if not (leading := lead.reading(stop := int(span.ends[batch]), [(rows, len(numbers))], reading)):
            break
        yield rows.load(numbers[done:stop], None, leading)
        done = stop

    def rest() -> Buffer:
        with lead:
            whole = rows.load(numbers, None, reading)  # whole blocks need no copy
        return Rest(whole, done) if done else whole

    return rest
