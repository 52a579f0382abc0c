"""Finds what a delete takes out of each chunk. It reads only the condition's columns, and writes nothing."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from snapshot._bars import is_watched, new_bar
from snapshot._format.batches import take
from snapshot._format.messages import has_dictionaries
from snapshot._read.fetch.blocks import BlockReader
from snapshot._read.fetch.reading import read_in_order
from snapshot._read.rows.stored import Stored
from snapshot._read.rows.views.columns import selected_columns
from snapshot._read.rows.views.condition import Condition
from snapshot._write.engines.choose import connect
from snapshot._write.engines.pickling import dump
from snapshot._write.rewrite.dictionaries import Entries, entries_of
from snapshot._write.rewrite.source import Removal, stored_blocks
from snapshot._write.workers.deaths import WorkerDied
from snapshot._write.workers.options import SaveOptions
from snapshot.errors import InvalidArgumentError, SaveFailedError

_TASK_BYTES, _LEAST_TASKS = 64 << 20, 16
_TRIES = 3
_BAR_AFTER = 1.0

Found = dict[int, Removal]  # by chunk


class Search(NamedTuple):
    reader: BlockReader
    condition: Condition


def find_rows(search: Search, first_chunk: int, options: SaveOptions, engine: Any) -> Found:
    """In the chunks from `first_chunk` on."""
    version, found = search.reader.version, Found()
    ends = np.cumsum(version.chunks["raw_size"][first_chunk:], dtype=np.int64)
    if not len(ends):
        return found
    size = min(_TASK_BYTES, int(ends[-1]) // _LEAST_TASKS + 1) if options.workers else _TASK_BYTES
    cuts = first_chunk + np.flatnonzero(np.diff(ends // size, prepend=-1))
    tasks = list(itertools.starmap(range, itertools.pairwise([*cuts.tolist(), len(version.chunks)])))
    stays_here = (engine == "local" and not options.workers) or len(tasks) == 1 or version.store.backend.in_process
    results = (_look(search, task) for task in tasks) if stays_here else _on_workers(search, tasks, options, engine)
    shown = is_watched() if options.progress is None else options.progress
    rows = version.rows - int(version.starts[first_chunk])
    bar = new_bar(desc="search", total=rows, unit=" rows", delay=_BAR_AFTER, disable=not shown)
    with bar, contextlib.closing(results):  # type: ignore[type-var]
        for task, result in zip(tasks, results, strict=True):
            found |= result
            bar.update(int(version.starts[task.stop] - version.starts[task.start]))
    return found


def _look(search: Search, chunks: range) -> Found:
    starts = search.reader.version.starts[chunks.start : chunks.stop + 1].tolist()
    rows = selected_columns(Stored(search.reader), search.condition.columns)
    masks, done = [], starts[0]
    with contextlib.closing(read_in_order(rows, starts[0], starts[-1])) as batches:
        for batch in batches:
            masks.append(search.condition.mask([batch], done))
            done += len(batch)
    by_chunk = np.split(np.concatenate(masks), np.array(starts[1:-1], np.int64) - starts[0])
    return {
        chunk: Removal(np.packbits(mask).tobytes()) for chunk, mask in zip(chunks, by_chunk, strict=True) if mask.any()
    }


def _on_workers(search: Search, tasks: list[range], options: SaveOptions, address: Any) -> Iterator[Found]:
    with contextlib.closing(connect(address, options)) as engine:
        try:
            pickled = b"" if engine.shares_memory else dump(search)
        except Exception as error:
            raise InvalidArgumentError(
                f"The condition cannot be sent to worker processes ({error}). Leave out `workers`."
            ) from None
        engine.share(search, pickled)
        for task, future in [(task, engine.submit(_look, task)) for task in tasks]:
            for tries in itertools.count(1):
                try:
                    yield (future if tries == 1 else engine.submit(_look, task)).result()
                    break
                except WorkerDied as death:
                    if tries == _TRIES:
                        raise SaveFailedError(
                            f"Workers keep dying ({death}) as they try the condition. Nothing was deleted. Try "
                            "without workers."
                        ) from None


def with_lost_entries(reader: BlockReader, found: Found, kept: Callable[[], Entries] = frozenset) -> Found:
    """Adds the entries of dictionaries that only the deleted rows have, in every chunk that lists them.

    `kept` gives those of the rows that take their place.
    """
    table = reader.version.chunks
    lost: set[Any] = set()
    for chunk, removal in found.items():
        for block, removed in _blocks_with_dictionaries(reader, chunk, removal):
            lost |= entries_of(take(block, np.flatnonzero(removed)), used=True)
    lost -= kept() if lost else set()
    listed: dict[int, Entries] = {}
    for chunk in range(len(table)):
        if not lost:  # the usual end, and an early one: other rows have the same labels
            return found
        for block, removed in _blocks_with_dictionaries(reader, chunk, found.get(chunk, Removal())):
            lost -= entries_of(take(block, np.flatnonzero(~removed)), used=True)
            listed[chunk] = listed.get(chunk, frozenset()) | (entries_of(block, used=False) & lost)
    return found | {
        chunk: found.get(chunk, Removal())._replace(entries=entries & lost)
        for chunk, entries in listed.items()
        if entries & lost
    }


def _blocks_with_dictionaries(
    reader: BlockReader, chunk: int, removal: Removal
) -> Iterator[tuple[pa.RecordBatch, np.ndarray[Any, Any]]]:
    """Each with a mask of its deleted rows."""
    if not has_dictionaries(reader.index(chunk).schema):
        return
    removed, done = removal.mask(int(reader.version.chunks[chunk]["rows"])), 0
    for _, block in stored_blocks(reader, range(chunk, chunk + 1)):
        yield block, removed[done : done + len(block)]
        done += len(block)
