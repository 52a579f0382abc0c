"""Groups of a version's chunks, as the source of the save that writes them anew."""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format import given, narrowing
from snapshot._format.batches import take
from snapshot._format.conform import conform_batch, conform_with_notes
from snapshot._format.kinds import size_of
from snapshot._format.rowtype import RowType
from snapshot._prefetch import ahead
from snapshot._read.fetch.blocks import BlockReader, Columns
from snapshot._table.records import InputPart
from snapshot._table.staging import ChunkGroup
from snapshot._write.rewrite.dictionaries import Entries, without_entries
from snapshot._write.sources.source import At, Piece, Source
from snapshot._write.workers.chunk_writer import MOST_BYTES_HELD

BLOCKS_IN_A_READ = 8


class Removal(NamedTuple):
    """What a chunk loses."""

    rows: bytes = b""  # a bit for each of its rows
    entries: Entries = frozenset()  # of its dictionaries

    def mask(self, count: int) -> np.ndarray[Any, Any]:
        return (
            np.unpackbits(np.frombuffer(self.rows, np.uint8), count=count).view(bool)
            if self.rows
            else np.zeros(count, bool)
        )


def stored_blocks(reader: BlockReader, chunks: range, columns: Columns = None) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each with its chunk's number. Unlike rows, they still have their notes and their own types."""
    counts = reader.version.chunks["blocks"][chunks.start : chunks.stop].tolist()
    reads = (
        (chunk, first, min(first + BLOCKS_IN_A_READ, count))
        for chunk, count in zip(chunks, counts, strict=True)
        for first in range(0, count, BLOCKS_IN_A_READ)
    )
    return fetch_blocks(reader, reads, columns)


def fetch_blocks(
    reader: BlockReader, reads: Iterable[tuple[int, int, int]], columns: Columns
) -> Generator[tuple[int, pa.RecordBatch]]:
    """Each read is a chunk, its first block and the one after its last."""
    fetching = ahead(lambda read: (read[0], reader.fetch(*read, columns)), reads, reader.threads, reader.threads)
    with contextlib.closing(fetching):
        for chunk, fetched in fetching:
            yield from ((chunk, block) for block in fetched())


class GroupSource(Source):
    """The rows of each group as they are."""

    units_are_chunks = True

    def __init__(self, reader: BlockReader, groups: list[ChunkGroup]) -> None:
        self._reader, self._groups = reader, groups
        self.units = len(groups)

    @property
    def row_type(self) -> RowType:
        return self._reader.version.row_type

    def parts(self) -> list[InputPart]:
        return [group.part() for group in self._groups]

    def locate(self, start: int, item: int) -> str:
        version = self._reader.version
        first = version.starts.take(self._groups[min(start, self.units - 1)].start, mode="clip")
        return f"the chunks from row {first:,} of version {version.head.version}"

    def read(self, start: int, stop: int) -> Iterator[Piece]:
        for unit, group in enumerate(self._groups[start:stop], start):
            yield At(unit)
            yield from self.pieces(group)

    def pieces(self, group: ChunkGroup) -> Iterator[Piece]:
        return self.batches(group)

    def batches(self, group: ChunkGroup) -> Iterator[pa.RecordBatch]:
        blocks = (block for _, block in stored_blocks(self._reader, range(group.start, group.stop)))
        return _widened(blocks, self.row_type)


class ThinnedSource(GroupSource):
    """Each group is one chunk, less what it loses."""

    def __init__(self, reader: BlockReader, groups: list[ChunkGroup], removals: Mapping[int, Removal]) -> None:
        super().__init__(reader, groups)
        self._removals = removals

    def batches(self, group: ChunkGroup) -> Iterator[pa.RecordBatch]:
        removal = self._removals[group.start]
        removed, done = removal.mask(int(self._reader.version.chunks[group.start]["rows"])), 0
        for batch in super().batches(group):
            kept = np.flatnonzero(~removed[done : done + len(batch)])
            done += len(batch)
            if len(kept):
                yield without_entries(take(batch, kept), removal.entries)


def _widened(blocks: Iterator[pa.RecordBatch], row_type: RowType) -> Iterator[pa.RecordBatch]:
    """In the version's type, with notes on all that this hides.

    A chunk has one schema, so batches are held back until it is known which notes any of them needs.
    """
    if row_type.exact:
        yield from (conform_batch(block, row_type.schema) for block in blocks)
        return
    facts = set(row_type.facts)
    while True:
        held, size = [], 0
        for block in blocks:
            batch, column = given.detach(narrowing.restore(block))
            notes = given.read(batch, column)
            held.append((batch := conform_with_notes(batch, notes, row_type.schema), notes))
            facts |= notes.keys()
            if (size := size + size_of(batch)) >= MOST_BYTES_HELD:
                break
        if not held:
            return
        yield from (given.attach(batch, notes, facts) for batch, notes in held)
