"""`async` maps, `concurrency` and `retries`."""

import asyncio
import collections
import concurrent.futures
import functools
import itertools
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

import snapshot
from snapshot._write.workers import in_flight, mapping
from tests.support.processes import kill_group, output_of, running
from tests.support.rows import eventually, round_trip
from tests.support.service import service
from tests.write.engines.concurrent_checks import check_a_slow_item_holds_up_no_other, check_an_interruption_cancels


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(mapping, "_FIRST_BACKOFF", 0.001)


def as_async(function):
    async def call(item):
        await asyncio.sleep(random.random() / 500)
        return function(item)

    return call


def as_async_generator(function):
    async def call(item):
        for row in function(item):
            await asyncio.sleep(0)
            yield row

    return call


# The ways to run a function, each as the options of a save.
WAYS = {
    "inline": lambda function, _: {"map": function},
    "threads": lambda function, _: {"map": function, "concurrency": 4},
    "tasks": lambda function, wrap: {"map": wrap(function), "concurrency": 4},
    "awaited": lambda function, wrap: {"map": lambda item: wrap(function)(item)},
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


async def scaled(item, by=2):
    await asyncio.sleep(random.random() / 500)
    return item * by


class Scaler:
    def __init__(self):
        self.loop = asyncio.get_running_loop()

    async def __call__(self, item):
        assert asyncio.get_running_loop() is self.loop
        return await scaled(item)


class Plain:
    async def __call__(self, item):
        return await scaled(item)


def test_every_kind_of_async_callable_gives_its_rows_in_order(tmp_path):
    kinds = [scaled, functools.partial(scaled, by=2), Scaler, Plain(), Plain().__call__, lambda item: scaled(item)]
    for number, function in enumerate(kinds):
        assert round_trip(range(150), tmp_path / str(number), map=function) == list(range(0, 300, 2))


def test_it_runs_while_the_caller_has_a_loop_and_keeps_its_own_for_the_next_save(tmp_path):
    places = asyncio.Semaphore(2)

    async def limited(item):
        async with places:
            return await scaled(item)

    async def notebook():
        return [round_trip(range(9), tmp_path / name, map=limited) for name in "ab"]

    assert asyncio.run(notebook()) == [list(range(0, 18, 2))] * 2


@pytest.mark.parametrize(("is_async", "concurrency", "expected"), [(True, None, 64), (True, 5, 5), (False, 5, 5)])
@pytest.mark.parametrize("data", [list, iter])
def test_as_many_items_are_in_map_as_concurrency_says(path, is_async, concurrency, expected, data):
    inside, counts = set(), []

    def enter(item):
        inside.add(item)
        counts.append(len(inside))

    async def task(item):
        enter(item)
        while max(counts) < expected:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.005)
        inside.remove(item)
        return item

    def thread(item):
        return asyncio.run(task(item))

    rows = round_trip(data(range(200)), path, map=task if is_async else thread, concurrency=concurrency)
    assert (rows, max(counts)) == (list(range(200)), expected)


@pytest.mark.parametrize("kind", ["list", "iterator", "file", "unfinished"])
def test_a_slow_item_holds_up_no_other(tmp_path, path, kind):
    data, seen = list(range(600)), []
    (tmp_path / "items.jsonl").write_text("".join(f"{item}{' ' * 40}\n" for item in data))

    async def slow_at_three(item):
        seen.append(item)
        while item == 3 and len(seen) < len(data):
            await asyncio.sleep(0.01)
        return item

    source = {"iterator": iter(data), "file": tmp_path / "items.jsonl"}.get(kind, data)
    snapshot.save(source, path, map=slow_at_three, concurrency=4, finish=kind != "unfinished")
    assert list(snapshot.load(path, partial=True)) == sorted(seen) == data


def test_answers_behind_a_slow_item_take_bounded_memory(path, monkeypatch):
    monkeypatch.setattr(in_flight, "MOST_BYTES_WAITING", 1 << 20)
    seen, while_slow = [], []

    async def large(item):
        seen.append(item)
        if not item:
            await asyncio.sleep(0.3)
            while_slow.append(len(seen))
        return bytes(100_000)

    assert snapshot.save(iter(range(100)), path, map=large, concurrency=2).rows == 100
    assert while_slow[0] < 20


def test_a_source_may_reuse_its_item_and_may_block(path):
    def rows():
        row = {}
        for row["n"] in range(30):
            yield row
        eventually(lambda: snapshot.status(path).rows == 30)

    assert round_trip(rows(), path, map=as_async(lambda row: row["n"]), flush_interval=0.1) == list(range(30))


@every_way
def test_an_item_is_tried_again_as_it_was_read_and_then_counts_as_an_error(path, way, quick_retries):
    tries = collections.Counter()

    def flaky(row):
        row["log"].append("asked")
        tries[row["n"]] += 1
        if tries[row["n"]] <= row["n"] % 4:
            raise ConnectionError("busy")
        return row

    data = [{"n": n, "log": []} for n in range(12)]
    rows = round_trip(data, path, **way(flaky, as_async), retries=2, max_errors=3)
    assert rows == [{"n": n, "log": ["asked"]} for n in range(12) if n % 4 != 3]
    assert tries == {n: min(n % 4, 2) + 1 for n in range(12)}
    assert all("ConnectionError: busy" in each.error for each in snapshot.status(path).skipped_items)

    assert snapshot.status(path).skipped == 3


@every_way
def test_the_rows_of_a_failed_try_are_thrown_away(path, way, quick_retries):
    tries = collections.Counter()

    def twice(item):
        tries[item] += 1
        yield item, tries[item]
        if tries[item] == 1:
            raise TimeoutError
        yield item, -1

    expected = [row for item in range(5) for row in [(item, 2), (item, -1)]]
    assert round_trip(range(5), path, **way(twice, as_async_generator), retries=1) == expected


@every_way
def test_a_batch_is_tried_again_whole_and_then_item_by_item(path, way, quick_retries):
    batches = []

    def refuse_five(batch):
        batches.append(batch["n"].tolist())
        assert 5 not in batch["n"]
        return batch

    options = {"map_batch_size": 4, "retries": 1, "max_errors": 1}
    rows = round_trip({"n": list(range(8))}, path, **way(refuse_five, as_async), **options)
    assert [row["n"] for row in rows] == [0, 1, 2, 3, 4, 6, 7]
    assert sorted(batches) == [[0, 1, 2, 3], [4], [4, 5, 6, 7], [4, 5, 6, 7], [5], [5], [6], [7]]
    assert snapshot.status(path).skipped_items[0].item == "item 5"


def test_waits_double_up_to_a_minute_and_leave_the_programs_random_numbers_alone():
    state = random.getstate()
    waits = list(mapping.Transform(len, None, None, False, retries=12).backoffs())
    assert all(0.5 <= wait / min(0.1 * 2**n, 60) <= 1 for n, wait in enumerate(waits))
    assert (len(waits), random.getstate()) == (12, state)


def test_a_failure_keeps_the_rows_before_it_and_starts_no_more_calls(path):
    seen = []

    async def fail_at_six(item):
        seen.append(item)
        await asyncio.sleep(0.3 if item == 0 else 0.01)
        return 1 // (item - 6)

    with pytest.raises(snapshot.SaveFailedError, match=r"item 6 .*ZeroDivisionError") as caught:
        snapshot.save(range(1000), path, map=fail_at_six, concurrency=4)
    assert "fail_at_six" in caught.value.traceback
    assert snapshot.status(path).rows == 6
    assert len(seen) < 30


def test_what_else_can_go_wrong_is_reported_as_for_a_plain_map(tmp_path):
    class Unbuildable(Plain):
        def __init__(self):
            raise KeyError("no key")

    async def cancelled(item):
        raise asyncio.CancelledError

    async def nested(item):
        snapshot.save([1], tmp_path / "inner", map=scaled)

    def broken_source():
        yield from range(70)
        raise OSError("gone")

    cases = [
        (range(3), Unbuildable, snapshot.SaveFailedError, "building map raised KeyError", 0),
        (range(3), cancelled, snapshot.SaveFailedError, "item 0.*CancelledError", 0),
        (range(1), nested, snapshot.SaveFailedError, "asyncio.to_thread", 0),
        (range(3), as_async(sys.exit), snapshot.SaveFailedError, "SystemExit", 0),
        (broken_source(), scaled, snapshot.SaveFailedError, "item 70.*the source raised OSError", 70),
        (range(200), as_async(lambda i: "a" if i == 99 else i), snapshot.SchemaError, "99", 99),
    ]
    for number, (data, function, kind, message, rows) in enumerate(cases):
        with pytest.raises(kind, match=message):
            snapshot.save(data, tmp_path / str(number), map=function)
        assert snapshot.status(tmp_path / str(number)).rows == rows


@pytest.mark.parametrize(
    "options", [{"concurrency": 2}, {"retries": 1}, {"map": len, "concurrency": 0}, {"map": len, "retries": -1}]
)
def test_bad_options_create_nothing(path, options):
    with pytest.raises(snapshot.InvalidArgumentError, match=r"concurrency|retries"):
        snapshot.save(["a"], path, **options)
    assert not path.exists()


@pytest.mark.parametrize("data", [list, iter])
@pytest.mark.parametrize("engine", ["processes", "threads"])
def test_each_worker_has_its_own_calls_in_flight(path, data, engine):
    class Counting:
        inside = 0

        async def __call__(self, item):
            self.inside += 1
            inside = self.inside
            await asyncio.sleep(0.05)
            self.inside -= 1
            return item, inside, os.getpid()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        options = {"workers": 2} if engine == "processes" else {"engine": pool}
        items, inside, pids = zip(
            *round_trip(data(range(100)), path, map=Counting, concurrency=8, **options), strict=True
        )
    assert (items, max(inside), os.getpid() in pids) == (tuple(range(100)), 8, engine == "threads")


@pytest.mark.parametrize("engine", ["processes", "threads"])
def test_a_slow_item_of_an_iterator_holds_up_no_other_on_its_worker(tmp_path, engine):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        check_a_slow_item_holds_up_no_other(tmp_path, "local" if engine == "processes" else pool)


@pytest.mark.parametrize("engine", ["processes", "threads"])
def test_an_interruption_cancels_an_iterators_calls_on_the_workers(tmp_path, engine):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        check_an_interruption_cancels(tmp_path, "local" if engine == "processes" else pool)


def test_a_pool_of_processes_gets_an_iterators_items_in_bundles(path):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        rows = round_trip(iter(range(30)), path, map=functools.partial(asyncio.sleep, 0), concurrency=4, engine=pool)
    assert rows == list(range(30))


def test_what_breaks_on_the_way_to_a_worker_is_raised(tmp_path):
    class Unbuildable(Plain):
        def __init__(self):
            raise KeyError("no key")

    with pytest.raises(snapshot.SaveFailedError, match="building map raised KeyError"):
        snapshot.save(iter(range(9)), tmp_path / "a", map=Unbuildable, workers=1)
    with pytest.raises(snapshot.InvalidArgumentError, match="cannot be sent"):
        snapshot.save(iter([1, threading.Lock()]), tmp_path / "b", map=scaled, workers=1)


def test_a_resume_asks_for_no_answer_that_was_stored_while_an_item_was_failing(path, tmp_path):
    asked = []

    async def ask(item):
        asked.append(item)
        if item == 1 and not os.path.lexists(tmp_path / "up"):
            await asyncio.to_thread(eventually, lambda: len(asked) == 200)
            await asyncio.sleep(0.5)
            raise ConnectionError
        return item

    with pytest.raises(snapshot.SaveFailedError, match="item 1"):
        snapshot.save(range(200), path, map=ask, concurrency=4)
    asked.clear()
    (tmp_path / "up").touch()
    assert round_trip(range(200), path, map=ask, concurrency=4, mode="resume") == list(range(200))
    assert sorted(asked) == [1, 2, 3]


@pytest.mark.parametrize("data", [list, iter])
def test_the_item_that_crashes_workers_is_found_among_those_in_flight(path, data):
    async def crash_at_five(item):
        await asyncio.sleep(0.02)
        return os._exit(3) if item == 5 else item

    with pytest.raises(snapshot.SaveFailedError, match=r"item 5, workers died"):
        snapshot.save(data(range(40)), path, map=crash_at_five, concurrency=4, workers=1)
    assert list(snapshot.load(path, partial=True)) == list(range(5))


def test_a_worker_that_lost_its_splits_goes_on_and_doubles_no_row(path):
    code = """
        import asyncio, sys, snapshot
        async def step(item):
            await asyncio.sleep(0.02)
            return item
        snapshot.save(range(400), sys.argv[1], map=step, concurrency=4, mode="resume", lease=0.3, flush_interval=0.2)
    """
    with running(code, path) as first:
        eventually(lambda: snapshot.status(path).rows > 10)
        first.send_signal(signal.SIGSTOP)
        with running(code, path) as second:
            eventually(lambda: snapshot.status(path).rows > 150)
            first.send_signal(signal.SIGCONT)
            assert (first.wait(), second.wait()) == (0, 0)
    assert list(snapshot.load(path)) == list(range(400))


@pytest.mark.parametrize("is_async", [True, False])
def test_cancel_ends_the_calls_and_their_retries(path, is_async):
    def always_busy(item):
        raise ConnectionError

    options = {"map": as_async(always_busy) if is_async else always_busy, "retries": 1000}
    canceller = threading.Thread(target=lambda: eventually(lambda: snapshot.status(path)) and snapshot.cancel(path))
    canceller.start()
    with pytest.raises(snapshot.SaveFailedError, match="cancel"):
        snapshot.save(range(3), path, **options)
    canceller.join()


STUCK = """
    import asyncio, os, sys, time, snapshot
    def note(what, item):
        os.write(1, f"{what} {item}\\n".encode())
    def is_stuck(item):
        note("asked", item)
        return item in (2, 39) and "stuck" in os.environ
    async def task(item):
        try:
            await asyncio.sleep(600 * is_stuck(item))
        except asyncio.CancelledError:
            note("cancelled", item)
            raise
        return item
    def thread(item):
        time.sleep(600 * is_stuck(item))
        return item
    snapshot.save(range(40), sys.argv[1], map=globals()[sys.argv[2]], concurrency=4, mode="resume", flush_interval=99)
"""


@pytest.mark.parametrize("kind", ["task", "thread"])
def test_ctrl_c_cancels_at_once_and_keeps_what_came_after_a_slow_item(path, kind):
    with running(STUCK, path, kind, env={"stuck": "1"}, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert len(list(itertools.islice(process.stdout, 40))) == 40
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert sorted(process.stdout) == (["cancelled 2\n", "cancelled 39\n"] if kind == "task" else [])
    assert snapshot.status(path).rows == 2
    assert sorted(output_of(STUCK, path, kind).splitlines()) == ["asked 2", "asked 3", "asked 39"]
    assert list(snapshot.load(path)) == list(range(40))


def test_answers_of_a_flaky_service_arrive_once_and_in_order_through_a_sigkill(tmp_path, path):
    (tmp_path / "numbers.jsonl").write_text("".join(json.dumps({"n": n, "pad": "." * 80}) + "\n" for n in range(2000)))
    log = tmp_path / "answered"
    with service(log) as port:
        # The lock keeps the class from being pickled, as a client at the top of a file does.
        (tmp_path / "generate.py").write_text(
            "import threading\nfrom tests.support.service import ask\nlock = threading.Lock()\n"
            f"class Ask:\n async def __call__(self, row):\n  assert lock\n  return await ask({port}, row['n'])\n"
        )
        command = "from snapshot_cli.main import main; main()"
        arguments = ["save", tmp_path / "numbers.jsonl", path, "--map", f"{tmp_path}/generate.py:Ask", "--resume"]
        arguments += ["--concurrency", 100, "--retries", 10, "--flush-interval", 0.5, "--workers", 1]
        with running(command, *arguments) as process:
            eventually(lambda: snapshot.status(path).rows >= 600)
            kill_group(process)
        time.sleep(0.3)  # the service answers the calls that it had
        committed, answered = snapshot.status(path).rows, len(log.read_text().split())
        assert committed < 2000
        output_of(command, *arguments)
    assert list(snapshot.load(path)) == [{"number": n, "answer": 2 * n} for n in range(2000)]
    assert min(map(int, log.read_text().split()[answered:])) >= committed
