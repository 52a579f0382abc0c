"""A loader's `map`, run on each row."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

from snapshot._prefetch import ahead
from snapshot._read.loading.formats import Formatter, Origin
from snapshot._read.loading.steps import Steps
from snapshot._read.loading.windows import Waiting
from snapshot._read.plan.randomness import Numbers

_TASKS_AHEAD_FOR_A_THREAD = 2


class _Task(NamedTuple):
    rows: list[Any]
    numbers: Numbers
    end: int | None  # the position after their batch, if they end it
    valid: int  # the rows of their batch that are no repeats


def mapped_on_threads(
    read: Iterable[Steps | Waiting], formatter: Formatter, epoch: int, period: int, threads: int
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
            rows, origin = formatter.rows(steps.batch), Origin(epoch, steps.numbers, steps.padding)
            for first, end in zip(itertools.count(0, size), steps.ends(period)):
                batch = rows[first : first + size]
                rows[first : first + size] = [None] * len(batch)  # `map` may grow a row in place
                numbers, valid = steps.numbers[first : first + size], origin.valid(first, size)
                for start in range(0, len(batch), rows_in_a_task):
                    stop = start + rows_in_a_task
                    yield _Task(batch[start:stop], numbers[start:stop], end if stop >= len(batch) else None, valid)

    def run(task: _Task) -> _Task:
        return task._replace(rows=function.apply(task.rows, epoch, task.numbers))

    if threads:
        results = ahead(run, tasks(), threads, _TASKS_AHEAD_FOR_A_THREAD * threads)
    else:
        results = (run(task) for task in tasks() if task)
    held: list[Any] = []
    with contextlib.closing(results):
        for rows, _, end, valid in results:
            held += rows
            if end is not None:
                item, held = formatter.item(held, valid), []
                yield iter([(end, item)])
