"""A loader's `map`, run on each row."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from snapshot._read.feed import Slab
from snapshot._read.formats import Formatter
from snapshot._read.prefetch import ahead

_TASKS_AHEAD_FOR_A_THREAD = 2

_Task = tuple[list[Any], int | None]  # rows, and the position after their batch if they end it


def mapped_on_threads(
    slabs: Iterable[Slab | None], formatter: Formatter, period: int, threads: int
) -> Generator[Iterator[tuple[int, Any]]]:
    """Each item with the position after it. All threads work on one batch; with none, nothing is mapped ahead."""
    size, function = formatter.batch_size or 1, formatter.map
    assert function is not None
    rows_in_a_task = -(-size // max(threads, 1))

    def tasks() -> Iterator[_Task | None]:
        for slab in slabs:
            if slab is None:
                yield None
                continue
            rows = formatter.rows(slab.batch)
            for first, end in zip(itertools.count(0, size), slab.ends(period)):
                batch = rows[first : first + size]
                rows[first : first + size] = [None] * len(batch)  # `map` may grow a row in place
                for start in range(0, len(batch), rows_in_a_task):
                    stop = start + rows_in_a_task
                    yield batch[start:stop], end if stop >= len(batch) else None

    def run(task: _Task) -> _Task:
        return [function(row) for row in task[0]], task[1]

    if threads:
        results = ahead(run, tasks(), threads, _TASKS_AHEAD_FOR_A_THREAD * threads)
    else:
        results = (run(task) for task in tasks() if task)
    held: list[Any] = []
    with contextlib.closing(results):
        for rows, end in results:
            held += rows
            if end is not None:
                item, held = formatter.item(held), []
                yield iter([(end, item)])
