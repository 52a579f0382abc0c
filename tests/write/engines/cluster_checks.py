"""What must hold on any cluster. The modules beside this one start theirs, in a process of their own, and call it."""

import asyncio
import concurrent.futures
import contextlib
import io
import os
import signal
import time

import pytest

import snapshot
from tests.support.processes import output_of
from tests.support.rows import eventually, round_trip


def check(folder, engine, address, connect, lose_a_machine):
    """`connect` is code that lets another process use `address`."""
    rows = round_trip(range(200), folder / "plain", map=lambda i: (i, os.getpid()), engine=engine)
    assert [i for i, pid in rows if pid != os.getpid()] == list(range(200))
    assert round_trip(iter(range(50)), folder / "iterator", map=lambda i: -i, engine=engine) == list(range(0, -50, -1))
    with pytest.raises(snapshot.SaveFailedError, match=r"item 0.*ZeroDivisionError"):
        snapshot.save(range(9), folder / "failing", map=lambda i: 1 / i, engine=engine)
    check_async_maps(folder, engine)
    check_a_cache(folder, engine)
    check_a_workers_warning_reaches_the_caller(folder, engine)
    check_compact_and_delete(folder / "plain", engine)
    check_a_refresh(folder, engine)
    check_export(folder, engine)
    check_an_unseen_path_is_refused(folder, engine)
    check_it_outlives_its_caller(folder, address, connect)
    check_a_lost_machine_costs_no_row(folder, engine, lose_a_machine)


def check_async_maps(folder, engine):
    class Flaky:
        def __init__(self):
            self.failed, self.inside = set(), 0

        async def __call__(self, item):
            if item % 10 == 0 and item not in self.failed:
                self.failed.add(item)
                raise ConnectionError
            self.inside += 1
            await asyncio.sleep(0.02)
            self.inside -= 1
            return item, self.inside + 1

    for data in (list, iter):
        path = folder / f"async-{data.__name__}"
        items, inside = zip(
            *round_trip(data(range(90)), path, map=Flaky, concurrency=9, retries=1, engine=engine), strict=True
        )
        assert items == tuple(range(90))
        assert 1 < max(inside) <= 9


def check_a_cache(folder, engine):
    backwards = str(folder / "side")[::-1]  # which only a worker's observer can find

    def read(n):
        with open(backwards[::-1] if n == 50 else os.devnull) as file:
            return file.read()

    for version, text in [(1, "a"), (1, "a"), (2, "b"), (2, "b")]:
        (folder / "side").write_text(text)
        assert snapshot.save(range(100), folder / "cache", map=read, mode="cache", engine=engine).version == version
        assert snapshot.load(folder / "cache")[50] == text


def check_compact_and_delete(path, engine):
    snapshot.save([(200, 0)], path, mode="append")
    here = os.getpid()
    snapshot.delete(path, lambda row: row[0] % 2 and os.getpid() != here, workers=2, engine=engine)
    assert snapshot.compact(path, engine=engine).chunks == 1
    assert [i for i, _ in snapshot.load(path)] == list(range(0, 201, 2))


def check_a_refresh(folder, engine):
    raw, negated = folder / "raw", folder / "negated"
    for start in (0, 20):
        snapshot.save(range(start, start + 20), raw, mode="append")
        snapshot.delete(raw, lambda n, start=start: n == start // 2)
        snapshot.save(snapshot.load(raw), negated, map=lambda n: -n, mode="cache", order="arrival", engine=engine)
    assert snapshot.versions(negated)[-1].mode == "refresh"
    assert list(snapshot.load(raw).zip(snapshot.load(negated))) == [(n, -n) for n in range(1, 40) if n != 10]


def check_a_workers_warning_reaches_the_caller(folder, engine):
    (folder / "lines.txt").write_bytes(b"10%\r20%\n" * 2000)
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        (warning,) = snapshot.save(folder / "lines.txt", folder / "warned", engine=engine).warnings
    assert shown.getvalue().count(warning) == 1


def check_export(folder, engine):
    assert len(snapshot.load(folder / "iterator").export(folder / "shards", shard_bytes=100, engine=engine)) > 2
    assert round_trip(folder / "shards", folder / "exported") == list(range(0, -50, -1))


def check_an_unseen_path_is_refused(folder, engine):
    # This name leads each process to its own working directory, as a path on a local disk does each machine.
    (folder / "here").mkdir()
    before = os.getcwd()
    os.chdir(folder / "here")
    with pytest.raises(snapshot.FailedPreconditionError, match="cannot see"):
        snapshot.save(range(9), "/proc/self/cwd/unseen", engine=engine)
    assert round_trip([1], "unseen") == [1]
    os.chdir(before)


def check_it_outlives_its_caller(folder, address, connect):
    code = f"""
        import os, time, snapshot
        {connect}
        def gated(i):
            while not os.path.exists("{folder}/go"):
                time.sleep(0.01)
            return i
        snapshot.distributed_save(range(50), "{folder}/detached", "{address}", map=gated, workers=2)
    """
    output_of(code)
    assert snapshot.status(folder / "detached").rows == 0
    (folder / "go").touch()
    assert list(snapshot.load(folder / "detached", wait=True, timeout=90)) == list(range(50))


def check_sigterm_costs_no_row(folder, engine, ready=lambda: True):
    """Three times at one item, which is as many as crashes may be."""

    def step(i):
        if i == 5 and (count := len(list(folder.glob("terminated-*")))) < 3:
            eventually(ready)
            (folder / f"terminated-{count}").touch()
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
        return i

    snapshot.distributed_save(range(9), folder / "sigterm", engine, map=step, workers=1, flush_interval=99).wait(90)
    assert list(snapshot.load(folder / "sigterm")) == list(range(9))
    assert len(list(folder.glob("terminated-*"))) == 3


def check_it_grows(folder, data, **options):
    """The cluster has room for one worker, and adds more only when they are asked for. Returns the GPUs seen."""
    folder.mkdir()

    def step(i):
        (folder / f"worker-{os.getpid()}").touch()
        if len(list(folder.glob("worker-*"))) < 2:
            time.sleep(0.05)
            assert i < 1500, "it never grew"
        return i, os.environ.get("CUDA_VISIBLE_DEVICES")

    rows = round_trip(data(range(2000)), folder / "snapshot", map=step, **options)
    assert [i for i, _ in rows] == list(range(2000))
    return {devices for _, devices in rows}


def check_a_lost_machine_costs_no_row(folder, engine, lose_a_machine):
    def step(i):
        time.sleep(0 if (folder / "hurry").exists() else 0.05)
        return i

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        saving = pool.submit(round_trip, range(5000), folder / "lossy", map=step, engine=engine, workers=2, lease=4)
        eventually(lambda: sum(stream.rows > 0 for stream in snapshot.status(folder / "lossy").streams) == 2)
        lose_a_machine()
        eventually(lambda: "dead" in [stream.state for stream in snapshot.status(folder / "lossy").streams])
        (folder / "hurry").touch()
        assert saving.result() == list(range(5000))
