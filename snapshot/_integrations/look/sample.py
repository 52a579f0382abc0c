"""Which rows and columns to read, so that a look at any dataset costs about the same."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._read.dataset import Dataset, batches_of, rows_of
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.plan.layout import Layout
from snapshot._read.plan.randomness import Numbers, running_total, runs
from snapshot._read.rows.rows import Rows

LARGEST_BLOCK = 32 << 20  # of a larger one, only the small columns are read
_MOST_BLOCKS, _FEW_BLOCKS, _VERSIONS_PROBED = 512, 32, 8


class SampledRows(NamedTuple):
    columns: list[str]
    numbers: Numbers | None  # of its rows; None for all


class SmallColumns(NamedTuple):
    """Those that can be read without the rest of their rows."""

    names: list[str]
    chunk_bytes: float  # that they take in one chunk


def plan_samples(dataset: Dataset, layout: Layout, budget: int, at_any_size: bool = False) -> list[SampledRows]:
    """Every column is in one sample. `budget` is in bytes, decompressed."""
    rows, names = rows_of(dataset), dataset.column_names
    if not layout.rows or not names:
        return [SampledRows(names, None)]
    blocks = _blocks_within(layout, budget, _block_cost(rows, layout), math.inf if at_any_size else LARGEST_BLOCK)
    if blocks is None:
        return [SampledRows(names, None)]
    small = small_columns(dataset)
    others = [name for name in names if name not in small.names]
    if small.names and len(layout.sizes) <= min(budget / small.chunk_bytes, _MOST_BLOCKS):
        of_small = None
    elif small.names and len(blocks) < _FEW_BLOCKS:
        of_small = _spread_blocks(layout, min(int(budget / small.chunk_bytes) + 1, _MOST_BLOCKS // 4))
    else:
        return [SampledRows(names, _rows_in(rows, blocks))]
    samples = [SampledRows(small.names, None if of_small is None else _rows_in(rows, of_small))]
    return [*samples, SampledRows(others, _rows_in(rows, blocks))] if others else samples


def read_sample(dataset: Dataset, sample: SampledRows, count: int) -> Iterator[pa.RecordBatch]:
    """`count` is the rows that the dataset has now: a running save is not waited for."""
    if count and sample.columns and (sample.numbers is None or len(sample.numbers)):
        picked = dataset[:count] if sample.numbers is None else dataset.take(sample.numbers)
        yield from batches_of(with_only(picked, sample.columns))


def with_only(dataset: Dataset, names: Sequence[str]) -> Dataset:
    return dataset if list(names) == dataset.column_names else dataset.select_columns(names)


def small_columns(dataset: Dataset) -> SmallColumns:
    """Going by the tails of a few chunks."""
    names, sizes = dataset.column_names, []
    for version in list(dict.fromkeys(rows_of(dataset).versions()))[:_VERSIONS_PROBED]:
        reader, count = BlockReader(version), len(version.chunks)
        for index in version.store.each(reader.index, sorted({0, count // 2, count - 1}) if count else []):
            if len(index.blocks) > 1 or index.tail.columns:
                names = [name for name in names if name in index.tail.columns]
                sizes.append(sum(index.tail.columns[name].raw_size for name in names))
    return SmallColumns(names if sizes else [], max([1, *sizes]))


def _block_cost(rows: Rows, layout: Layout) -> float:
    """A view that keeps few of a block's rows still reads all of it."""
    tables = [version.chunks for version in rows.versions() if version.rows]
    stored = (table["raw_size"].sum() / table["blocks"].sum() for table in tables)
    return float(max(1, layout.sizes.sum() / layout.block_counts.sum(), *stored))


def _blocks_within(layout: Layout, budget: int, cost: float, largest: float) -> Numbers | None:
    """None if all of them can be read."""
    affordable = min(int(budget / cost), _MOST_BLOCKS)
    if layout.block_counts.sum() <= affordable:
        return None
    blocks = _spread_blocks(layout, max(affordable, 1))
    blocks = blocks[blocks["size"] <= largest]
    blocks = blocks[:: math.ceil(blocks["size"].sum() / (2 * budget)) or 1]  # they were larger than most
    return None if blocks["rows"].sum() == layout.rows else blocks


def _spread_blocks(layout: Layout, count: int) -> Numbers:
    """One at random from each of `count` equal runs of blocks. So every row is as likely to be in one as any other."""
    before = running_total(layout.block_counts)
    places = (np.arange(count) + np.random.default_rng(0).random(count)) * (before[-1] / count)
    chunks = np.minimum(np.searchsorted(before, places, "right") - 1, len(layout.sizes) - 1)
    blocks = layout.blocks_of(np.unique(chunks))
    first, stop = (np.searchsorted(blocks["first"], layout.starts[edge]) for edge in (chunks, chunks + 1))
    within = ((places - before[chunks]) / layout.block_counts[chunks] * (stop - first)).astype(np.int64)
    picked: Numbers = blocks[np.unique(np.minimum(first + within, stop - 1))]
    return picked


def _rows_in(rows: Rows, blocks: Numbers) -> Numbers:
    return rows.from_stored_order(runs(blocks["first"], blocks["rows"]))
