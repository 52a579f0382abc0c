"""Layouts made up for the order's tests, which need no stored rows."""

import numpy as np

from snapshot._read.plan.layout import Layout, whole_blocks
from snapshot._read.plan.randomness import running_total

BLOCK = 256 << 10


def layout_of(chunks, complete=True):
    """`chunks` holds, for each chunk, the (rows, bytes) of each block."""
    tables = [np.array(blocks, np.int64) for blocks in chunks]
    starts = running_total(np.array([table[:, 0].sum() for table in tables], np.int64))

    def blocks_of(numbers):
        firsts = [starts[n] + running_total(tables[n][:, 0])[:-1] for n in numbers]
        return whole_blocks(np.concatenate(firsts), *np.concatenate([tables[n] for n in numbers]).T)

    sizes = np.array([table[:, 1].sum() for table in tables], np.int64)
    return Layout(starts, sizes, np.array(list(map(len, tables)), np.int64), complete, blocks_of)


def even_layout(blocks, rows_in_a_block, block_bytes=BLOCK, blocks_in_a_chunk=256):
    counts = [min(blocks_in_a_chunk, blocks - first) for first in range(0, blocks, blocks_in_a_chunk)]
    return layout_of([[(rows_in_a_block, block_bytes)] * count for count in counts])


def uneven_chunks(count):
    """Chunks of one to five blocks, of 1 to 97 rows of 1 KiB."""
    rows = [[1 + (7 * chunk + 31 * block) % 97 for block in range(1 + chunk % 5)] for chunk in range(count)]
    return [[(n, n << 10) for n in blocks] for blocks in rows]


def windows_of(order, layout):
    position = 0
    while position < layout.rows and (window := order.window_at(position, layout)):
        assert window.start == position < window.stop
        yield window
        position = window.stop


def rows_of(order, layout):
    """The row at every position."""
    rows = [window.rows_at(np.arange(window.start, window.stop)) for window in windows_of(order, layout)]
    return np.concatenate(rows) if rows else np.empty(0, np.int64)
