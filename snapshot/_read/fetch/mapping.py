"""From an execution to the caller's items, with a loader's `map` run on each row."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from snapshot._prefetch import ahead
from snapshot._read.fetch.executor import Batches, Execution
from snapshot._read.fetch.formats import Formatter
from snapshot._read.fetch.memory import keep_freed_memory
from snapshot._read.plan.randomness import Numbers
from snapshot._read.plan.spans import Picks

_TASKS_AHEAD_FOR_A_THREAD = 2
_BATCH_OF_IMAGES_BYTES = 8 << 20

Runs = Generator[Iterator[tuple[int, Any]]]  # of items, each with the position after it


class _MapTask(NamedTuple):
    rows: list[Any]
    numbers: Numbers
    position: int | None  # after their batch, if they end it
    picks: Picks
    first: int  # of those, the one that begins their batch


def formatted(execution: Execution, formatter: Formatter, epoch: int, threads: int) -> Runs:
    with contextlib.closing(execution):
        if formatter.map:
            yield from _mapped(execution, formatter, epoch, threads)
            return
        for each in execution:
            if isinstance(each, Batches):
                items = formatter.items(each.table, each.row_type, each.private, each.picks, each.edges)
                yield zip(each.positions, items, strict=True)


def _mapped(execution: Execution, formatter: Formatter, epoch: int, threads: int) -> Runs:
    """All threads work on one batch. With none, nothing is mapped ahead."""
    function = formatter.map
    assert function is not None

    def tasks() -> Iterator[_MapTask | None]:
        for each in execution:
            if not isinstance(each, Batches):
                yield None
                continue
            rows, numbers = formatter.to_map(each.table), each.picks.numbers
            for (first, after), position in zip(itertools.pairwise(each.edges), each.positions, strict=True):
                size = -((first - after) // (threads or 1))
                for start in range(first, after, size):
                    stop = min(start + size, after)
                    some, rows[start:stop] = rows[start:stop], [None] * (stop - start)  # `map` may grow a row in place
                    yield _MapTask(some, numbers[start:stop], position if stop == after else None, each.picks, first)

    def run(task: _MapTask) -> _MapTask:
        task.rows[:] = function.apply(task.rows, epoch, task.numbers)
        return task

    if threads:
        keep_freed_memory(_BATCH_OF_IMAGES_BYTES)
        results = ahead(run, tasks(), threads, _TASKS_AHEAD_FOR_A_THREAD * threads)
    else:
        results = (run(task) for task in tasks() if task)
    held: list[Any] = []
    with contextlib.closing(results):
        for rows, _, position, picks, first in results:
            held += rows
            if position is not None:
                item, held = formatter.item(held, picks, first), []
                yield iter([(position, item)])
