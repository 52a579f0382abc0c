"""Documents end to end, cut every `length`. Finding a row takes two binary searches, so there is no index to build."""

from collections.abc import Callable, Sequence

import numpy as np

from snapshot._read.fetch.blocks import SMALL_CHUNK_BYTES
from snapshot._read.plan.layout import Layout, share, whole_blocks
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._read.rows.lists import ListTotals
from snapshot._read.rows.packing.documents import Documents, LengthScanner, stored_totals
from snapshot._read.rows.packing.plan import PackPlan, PackStats, Pieces
from snapshot._read.rows.packing.spec import PackedColumn, PackSpec
from snapshot._read.rows.rows import Rows
from snapshot.errors import CorruptError


class BlockTotals(list[Numbers]):
    """For each chunk that has been scanned, the two columns of `ListTotals` for its blocks."""

    def to_buffers(self) -> list[bytes]:
        return [totals.astype("<i8").tobytes() for totals in self]

    @classmethod
    def from_buffers(cls, buffers: Sequence[bytes]) -> "BlockTotals":
        return cls(np.frombuffer(each, "<i8").reshape(-1, 2) for each in buffers)


class SplitPlan(PackPlan):
    """A row belongs to the chunk in which it ends, so a later document never changes an earlier chunk."""

    def __init__(self, spec: PackSpec, source: Layout, totals: ListTotals, scanned: list[Numbers]) -> None:
        self._length, self._eos, self._source, self._totals = spec.length, int(spec.eos is not None), source, totals
        self.scanned = scanned  # each chunk's totals by block, where they are not stored
        of_chunks = totals.of_chunks[: len(source.sizes)]
        self._before = running_total(self._tokens(of_chunks))
        tokens = int(self._before[-1])
        self.planned, self.is_complete = source.rows, source.complete
        self.rows = -(-tokens // spec.length) if source.complete else tokens // spec.length
        used = min(tokens, self.rows * spec.length)
        self.stats = PackStats(int(of_chunks[:, 1].sum()), used, self.rows * spec.length - used)

    def _tokens(self, totals: Numbers) -> Numbers:
        tokens: Numbers = totals[:, 0] + self._eos * totals[:, 1]
        return tokens

    def _blocks(self, chunks: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """The source's blocks in some chunks, and the tokens before each and after it. A small chunk counts as one."""
        source, is_small = self._source, self._source.sizes[chunks] <= SMALL_CHUNK_BYTES
        small, starts = chunks[is_small], self._source.starts
        blocks = whole_blocks(starts[small], starts[small + 1] - starts[small], source.sizes[small])
        totals = self._totals.of_chunks[small]
        if len(large := chunks[~is_small]):
            blocks = np.concatenate([blocks, source.blocks_of(large)])
            order = np.argsort(blocks["first"], kind="stable")
            blocks, totals = blocks[order], np.concatenate([totals, self._totals.of_blocks(large)])[order]
        chunk, tokens = np.searchsorted(starts, blocks["first"], "right") - 1, self._tokens(totals)
        before = running_total(tokens)[:-1]
        before += self._before[chunk] - before[np.searchsorted(chunk, chunk)]
        return blocks, before, before + tokens

    def layout(self) -> Layout:
        length, source, ends = self._length, self._source, self._before // self._length
        chunks = np.flatnonzero(np.diff(ends))
        row_bytes = -(-source.sizes[chunks] * length // np.diff(self._before)[chunks])
        starts, block_counts = ends[chunks], np.minimum(source.block_counts[chunks], np.diff(ends)[chunks])
        if self.rows > ends[-1]:  # the padded last row
            starts, row_bytes, block_counts = (
                np.append(starts, ends[-1]),
                np.append(row_bytes, length),
                np.append(block_counts, 1),
            )
        starts = np.append(starts, self.rows)
        chunk_rows = np.diff(starts)

        def blocks_of(some: Numbers) -> Numbers:
            """Even parts of each chunk. Rows span the stored blocks anyway, so no index is worth reading for this."""
            counts = block_counts[some]
            chunk, number = np.repeat(some, counts), runs(np.zeros_like(counts), counts)
            firsts, stops = (share(chunk_rows[chunk], each, block_counts[chunk]) for each in (number, number + 1))
            return whole_blocks(starts[chunk] + firsts, stops - firsts, (stops - firsts) * row_bytes[chunk])

        return Layout(starts, chunk_rows * row_bytes, block_counts, self.is_complete, blocks_of, True)

    def documents_behind(self, rows: int) -> int:
        return int(self._source.starts.take(np.searchsorted(self._before, rows * self._length), mode="clip"))

    def pieces(self, rows: Numbers, load: Callable[[Numbers], Documents]) -> tuple[Documents, Pieces]:
        lows = rows * self._length
        highs = np.minimum(lows + self._length, self._before[-1])
        blocks, before, after = self._blocks(_overlapping(self._before[:-1], self._before[1:], lows, highs))
        needed = _overlapping(before, after, lows, highs)
        counts = blocks["rows"][needed]
        documents = load(runs(blocks["first"][needed], counts))
        sizes = documents.lengths + self._eos * (documents.lengths > 0)
        starts, firsts = running_total(sizes), running_total(counts)
        if not np.array_equal(np.diff(starts[firsts]), (after - before)[needed]):
            raise CorruptError("A chunk's count of tokens differs from the tokens in it. Save the data to a new path.")
        places = np.flatnonzero(sizes)
        starts = (starts[:-1] + np.repeat(before[needed] - starts[firsts[:-1]], counts))[places]
        stops = starts + sizes[places]
        first = np.searchsorted(stops, lows, "right")
        in_a_row = np.searchsorted(starts, highs) - first
        picked = runs(first, in_a_row)
        begin = np.maximum(starts[picked], np.repeat(lows, in_a_row))
        end = np.minimum(stops[picked], np.repeat(highs, in_a_row))
        return documents, Pieces(in_a_row, places[picked], begin - starts[picked], end - begin)


def _overlapping(starts: Numbers, stops: Numbers, lows: Numbers, highs: Numbers) -> Numbers:
    """Which of some ascending ranges share a token with any of others."""
    opened = np.bincount(np.searchsorted(stops, lows, "right"), minlength=len(starts) + 1)
    opened -= np.bincount(np.searchsorted(starts, highs), minlength=len(starts) + 1)
    return np.flatnonzero((np.cumsum(opened[:-1]) > 0) & (stops > starts))


def plan_split(
    rows: Rows, spec: PackSpec, columns: list[PackedColumn], scanner: LengthScanner, earlier: list[Numbers] | None
) -> SplitPlan:
    source = rows.layout()
    scanned = BlockTotals(earlier or ())
    stored = stored_totals(rows, columns) or []
    known = [totals.of_chunks[: len(source.sizes)] for totals in stored]
    # Where the columns' totals differ, the scan names the row.
    if stored and not scanned and all(np.array_equal(each, known[0]) for each in known):
        return SplitPlan(spec, source, stored[0], [])
    scanned += _scan(source, len(scanned), columns, scanner)
    of_chunks = np.array([each.sum(0) for each in scanned], np.int64).reshape(-1, 2)
    totals = ListTotals(of_chunks, lambda chunks: np.concatenate([scanned[chunk] for chunk in chunks.tolist()]))
    return SplitPlan(spec, source, totals, scanned)


def _scan(source: Layout, first: int, columns: list[PackedColumn], scanner: LengthScanner) -> list[Numbers]:
    """The totals of each block, for each chunk from `first` on."""
    if first >= len(source.sizes):
        return []
    firsts = source.blocks_of(np.arange(first, len(source.sizes)))["first"]
    totals, done = np.zeros((len(firsts), 2), np.int64), int(firsts[0])
    for lengths in scanner.scan(done, source.rows, columns):
        low, high = np.searchsorted(firsts, [done, done + len(lengths) - 1], "right") - [1, 0]
        totals[low:high] += np.add.reduceat(np.stack([lengths, lengths > 0], 1), (firsts[low:high] - done).clip(0))
        done += len(lengths)
    return np.split(totals, np.searchsorted(firsts, source.starts[first + 1 : -1]))
