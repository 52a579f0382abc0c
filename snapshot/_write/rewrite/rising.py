"""Finds integer keys that rise through a version. Such a key is there once, and only its own block need be read."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._format import kinds
from snapshot._format.ranges import rising_ends
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.frames import ChunkFile
from snapshot._read.fetch.projection import column_of
from snapshot._read.plan.randomness import Numbers, running_total
from snapshot._table.row_ids import ABSENT
from snapshot._write.rewrite.source import BLOCKS_IN_A_READ, fetch_blocks

Keys = np.ndarray[Any, Any]


class _BlockRun(NamedTuple):
    """Neighbouring blocks of a chunk."""

    chunk: int
    first: int
    stop: int
    rows: int = 0  # this and the next are for a part that has no wanted key, and is not read
    ends: tuple[int, int] | None = None


def find_rising(reader: BlockReader, key: str, wanted: Keys) -> Numbers | None:
    """The row that has each key, or ABSENT. None if the stored keys turn out not to rise."""
    order, found = np.argsort(wanted), np.full(len(wanted), ABSENT)
    ascending, row, last = wanted[order], 0, -math.inf
    with contextlib.closing(_keys(reader, key, _parts(reader, key, ascending))) as pieces:  # type: ignore[type-var]
        for column, rows, ends in pieces:
            if ends is None or ends[0] <= last:
                return None
            if column is not None:
                values = kinds.as_numpy(column).astype(wanted.dtype)
                some = slice(np.searchsorted(ascending, values[0]), np.searchsorted(ascending, values[-1], "right"))
                places = np.searchsorted(values, ascending[some])
                found[order[some]] = np.where(values[places] == ascending[some], row + places, ABSENT)
            row, last = row + rows, ends[1]
    return found


def _keys(
    reader: BlockReader, key: str, parts: list[_BlockRun]
) -> Iterator[tuple[pa.Array | None, int, tuple[int, int] | None]]:
    """In order: the keys if they were read, how many they are, and their first and last if they rise."""
    with contextlib.closing(fetch_blocks(reader, (p[:3] for p in parts if not p.ends), (key,))) as blocks:
        for part in parts:
            if part.ends:
                yield None, part.rows, part.ends
                continue
            for _, block in itertools.islice(blocks, part.stop - part.first):
                column, _ = column_of(block, key)
                yield column, len(block), rising_ends(column)


def _parts(reader: BlockReader, key: str, wanted: Keys) -> list[_BlockRun]:
    def of_chunk(chunk: int) -> list[_BlockRun]:
        count = counts[chunk]
        with ChunkFile(reader.version, chunk, None).blamed():
            edges = reader.index(chunk).ranges(key) if count > 1 else None
        if edges is None or not limits.min <= edges[0] <= edges[-1] <= limits.max:
            return _reads(chunk, 0, count)
        bounds = np.array(edges, wanted.dtype)
        before = np.append(np.searchsorted(wanted, bounds[0]), np.searchsorted(wanted, bounds[1:], "right"))
        is_wanted, starts = np.diff(before) > 0, running_total(reader.index(chunk).blocks["rows"].astype(np.int64))
        parts: list[_BlockRun] = []
        for first, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(is_wanted)) + 1).tolist(), count]):
            rows, ends = int(starts[stop] - starts[first]), (edges[first] + bool(first), edges[stop])
            parts += _reads(chunk, first, stop) if is_wanted[first] else [_BlockRun(chunk, first, stop, rows, ends)]
        return parts

    counts, limits = reader.version.chunks["blocks"].tolist(), np.iinfo(wanted.dtype)
    return list(itertools.chain.from_iterable(reader.version.store.each(of_chunk, range(len(counts)))))


def _reads(chunk: int, first: int, stop: int) -> list[_BlockRun]:
    return [_BlockRun(chunk, at, min(at + BLOCKS_IN_A_READ, stop)) for at in range(first, stop, BLOCKS_IN_A_READ)]
