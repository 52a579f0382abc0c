"""What must hold on any engine for a concurrent map of an iterator."""

import asyncio

import pytest

import snapshot
from tests.support.rows import eventually, round_trip


def check_a_slow_item_holds_up_no_other(folder, engine):
    async def first_is_last(item):
        if item == 99:
            (folder / "last").touch()
        while item == 0 and not (folder / "last").exists():
            await asyncio.sleep(0.01)
        return item

    options = {"map": first_is_last, "concurrency": 4, "workers": 1, "engine": engine}
    assert round_trip(iter(range(100)), folder / "slow", **options) == list(range(100))


def check_an_interruption_cancels(folder, engine):
    async def stuck_at_three(item):
        if item == 3:
            try:
                (folder / "asked").touch()
                await asyncio.sleep(600)
            finally:
                (folder / "cancelled").touch()
        return item

    def items():
        yield from range(4)
        eventually(lambda: (folder / "asked").exists() and snapshot.status(folder / "stopped").rows == 3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        snapshot.save(items(), folder / "stopped", map=stuck_at_three, workers=1, engine=engine, flush_interval=0.1)
    eventually((folder / "cancelled").exists)
