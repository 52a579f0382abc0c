"""A loader's `map`, run on each row."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from snapshot._load.formats import Formatter
from snapshot._load.steps import Steps
from snapshot._load.windows import Waiting
from snapshot._prefetch import ahead

_TASKS_AHEAD_FOR_A_THREAD = 2

_Task = tuple[list[Any], int | None]  # rows, and the position after their batch if they end it


def mapped_on_threads(
    read: Iterable[Steps | Waiting], formatter: Formatter, period: int, threads: int
) -> Generator[Iterator[tuple[int, Any]]]:
    """Each item with the position after it. All threads work on one batch; with none, nothing is mapped ahead."""
    size, function = formatter.batch_size or 1, formatter.map
    assert function is not None
    rows_in_a_task = -(-size // max(threads, 1))

    def tasks() -> Iterator[_Task | None]:
        for steps in read:
            if isinstance(steps, Waiting):
                yield None
                continue
            rows = formatter.rows(steps.batch)
            for first, end in zip(itertools.count(0, size), steps.ends(period)):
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
