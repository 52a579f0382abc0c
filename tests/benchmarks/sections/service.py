"""An async map against a bare `asyncio.gather`, on a service that takes 200 ms and fails one call in 20."""

import asyncio
import contextlib
import functools

import snapshot
from tests.benchmarks.checked_reads import require
from tests.benchmarks.processes import in_fresh_process
from tests.benchmarks.run import Target, measures, seconds_for
from tests.support.service import ask, service

ITEMS, CONCURRENCY = 2000, 64


@measures(Target("An async `map` on a slow, flaky service, against a bare `asyncio.gather`", "at least", 0.9))
def async_map_against_gather(run, folder):
    items = run.scaled(ITEMS, 8)
    with service(folder / "log") as port:
        bare = in_fresh_process(time_gather, port, items)
        ours = in_fresh_process(time_save, port, items, folder / "answers")
    yield bare / ours, f"{items / ours:.0f} and {items / bare:.0f} items a second"


def time_gather(port, items):
    """It stores nothing, and tries again without waiting."""

    async def ask_until_answered(places, number):
        async with places:
            while True:
                with contextlib.suppress(ValueError):
                    return await ask(port, number)

    async def gather():
        places = asyncio.Semaphore(CONCURRENCY)
        await asyncio.gather(*(ask_until_answered(places, number) for number in range(items)))

    return seconds_for(asyncio.run, gather())


def time_save(port, items, path):
    options = {"map": functools.partial(ask, port), "concurrency": CONCURRENCY, "retries": 10, "progress": False}
    seconds = seconds_for(snapshot.save, range(items), path, **options)
    require([row["answer"] for row in snapshot.load(path)] == list(range(0, 2 * items, 2)), "the answers are wrong")
    return seconds
