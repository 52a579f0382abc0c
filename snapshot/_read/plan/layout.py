"""All that an order knows of a dataset: how its rows lie in chunks and blocks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from snapshot._read.plan.randomness import Numbers, running_total

# A piece is `count` rows, from `start`, of the shuffled rows of the block that has `rows` rows from row `first`.
PIECE = np.dtype([(name, np.int64) for name in ("first", "rows", "size", "start", "count")])
_SHORTEST_RUN, _LONGEST_RUN = 8, 16  # blocks


@dataclass(frozen=True)
class Layout:
    """The chunks so far, none of them empty. Sizes are in bytes, decompressed."""

    starts: Numbers  # each chunk's first row, and then the number of rows
    sizes: Numbers
    block_counts: Numbers
    complete: bool
    blocks_of: Callable[[Numbers], Numbers]  # of some chunks, as whole pieces; it may read their indexes
    rows_span_blocks: bool = False  # as packed ones do, so that reading a block's rows takes its neighbour too
    is_in_runs: bool = False  # each of its blocks is a few stored ones, of large rows

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    def weights(self, shuffle_bytes: int) -> Numbers:
        return weigh(self.sizes, np.diff(self.starts), self.block_counts, shuffle_bytes)


def weigh(sizes: Numbers, rows: Numbers, blocks: Numbers | int, shuffle_bytes: int) -> Numbers:
    """How much of the buffer something takes up.

    Keeping track of a row or a block costs memory and time, so there is a least weight for each. It shrinks with the
    buffer, which therefore always has room for half a million rows and four thousand blocks.
    """
    least_for_a_row, least_for_a_block = min(64, shuffle_bytes >> 19), min(64 << 10, shuffle_bytes >> 12)
    weights: Numbers = np.maximum(np.maximum(sizes, rows * least_for_a_row), blocks * max(least_for_a_block, 1))
    return weights


def whole_blocks(firsts: Numbers, rows: Numbers, sizes: Numbers) -> Numbers:
    pieces = np.zeros(len(firsts), PIECE)
    pieces["first"], pieces["rows"], pieces["size"], pieces["count"] = firsts, rows, sizes, rows
    return pieces if rows.all() else pieces[rows > 0]


def clipped(blocks: Numbers, start: Numbers | int, stop: Numbers | int) -> Numbers:
    """The rows [start, stop) of each, as blocks of their own."""
    firsts = np.clip(blocks["first"], start, stop)
    rows = np.clip(blocks["first"] + blocks["rows"], start, stop) - firsts
    return whole_blocks(firsts, rows, share(blocks["size"], rows, blocks["rows"]))


def in_runs(layout: Layout, shuffle_bytes: int) -> Layout:
    """Where rows span blocks, only the first of a run costs extra."""
    length = min(max(shuffle_bytes >> 20, _SHORTEST_RUN), _LONGEST_RUN)
    return joined(layout, length) if layout.rows_span_blocks else layout


def joined(layout: Layout, length: int) -> Layout:
    """With so many neighbours of a chunk as one block."""

    def blocks_of(chunks: Numbers) -> Numbers:
        blocks = layout.blocks_of(chunks)
        chunk_firsts = layout.starts[np.searchsorted(layout.starts, blocks["first"], "right") - 1]
        firsts = np.flatnonzero((np.arange(len(blocks)) - np.searchsorted(blocks["first"], chunk_firsts)) % length == 0)
        return whole_blocks(blocks["first"][firsts], *(np.add.reduceat(blocks[n], firsts) for n in ("rows", "size")))

    return replace(layout, blocks_of=blocks_of)


def cut(pieces: Numbers, start: int, stop: int, before: Numbers | None = None) -> Numbers:
    """The pieces that hold rows [start, stop) of these. `before` is the running total of their counts."""
    before = running_total(pieces["count"]) if before is None else before
    start, stop = max(start, 0), min(stop, int(before[-1]))
    if start >= stop:
        return pieces[:0]
    first, after = int(np.searchsorted(before, start, "right")) - 1, int(np.searchsorted(before, stop))
    kept = pieces[first:after].copy()
    kept["start"][0] += start - before[first]
    kept["count"][0] -= start - before[first]
    kept["count"][-1] -= before[after] - stop
    return kept


def share(total: Numbers, part: Numbers, whole: Numbers) -> Numbers:
    """`total * part / whole`, rounded down, without the overflow of the product."""
    quotient, rest = np.divmod(total, whole)
    result: Numbers = quotient * part + rest * part // whole
    return result


def row_at_weight(rows_before: Numbers, weight_before: Numbers, weights: Numbers) -> Numbers:
    """How many rows it takes to reach each weight, if the rows of one run weigh the same."""
    run = np.minimum(np.searchsorted(weight_before, weights, "right"), len(weight_before) - 1) - 1
    fraction = (weights - weight_before[run]) / np.maximum(weight_before[run + 1] - weight_before[run], 1)
    rows: Numbers = rows_before[run] + (fraction * (rows_before[run + 1] - rows_before[run])).astype(np.int64)
    return rows
