"""A pass holds each producer's rows up to its own `end()`, and no others."""

import contextlib
import itertools
import multiprocessing
import pathlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import snapshot
from snapshot._storage.request import Requests
from tests.support.processes import running
from tests.support.queues import copy_of, produce
from tests.support.rows import eventually


def rows_of(number, rows, producers=2):
    return sorted([(number, i) for i in range(rows)] * producers)


def in_a_thread(call, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *arguments).result()


@pytest.fixture
def no_patience(monkeypatch):
    """Whatever would be settled after a wait is settled at the first look."""
    for name in ("_SHORT_WAIT", "_LONG_WAIT"):
        monkeypatch.setattr(f"snapshot._share.queue.monitors.{name}", 0)
    monkeypatch.setattr("snapshot._table.waiting._CHECK_EVERY_ON_DISK", 0.02)


def test_a_process_that_is_passes_ahead_and_gone_before_the_other_begins(place):
    code = """
        import sys, snapshot
        with snapshot.Queue(sys.argv[1], producers=2) as queue:
            for number in range(3):
                for i in range(5):
                    queue.put((number, i))
                queue.end()
    """
    with running(code, place.url, env=place.env) as fast:
        assert fast.wait() == 0
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        produce(queue, 3, 5)
        assert sorted(queue) == rows_of(0, 5)
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        assert [sorted(queue), sorted(queue)] == [rows_of(1, 5), rows_of(2, 5)]


@pytest.mark.parametrize("handle", [copy_of, lambda queue: queue])
def test_a_fast_producer_leaves_room_for_a_slow_one_and_read_chunks_are_freed(pool, handle):
    with snapshot.Queue(capacity=10, producers=2, timeout=60) as queue:
        slow, begun, go = handle(queue), threading.Event(), threading.Event()

        def produce_slowly():
            slow.put((0, -1))
            begun.set()
            go.wait()
            produce(slow, 2, 60)

        producers = [pool.submit(produce_slowly)]
        begun.wait()
        producers.append(pool.submit(produce, handle(queue), 2, 60))
        rows = iter(queue)
        first = list(itertools.islice(rows, 61))
        eventually(lambda: snapshot.status(queue.path).rows > 65)
        go.set()
        first += itertools.islice(rows, 55)
        assert snapshot.status(queue.path).rows <= 121 + 2 * 10
        assert len(list(pathlib.Path(queue.path).glob("streams/*/*"))) <= 2 * 10
        assert sorted([*first, *rows]) == [(0, -1), *rows_of(0, 60)]
        assert sorted(queue) == rows_of(1, 60)
        for producer in producers:
            producer.result()
        assert list(pathlib.Path(queue.path).glob("streams/*/*")) == []


@pytest.mark.parametrize("seed", range(12))
def test_any_interleaving_of_copies_and_threads(seed):
    rng = random.Random(seed)
    producers, passes = rng.randint(2, 4), 3
    with snapshot.Queue(producers=producers, timeout=60) as queue, contextlib.ExitStack() as stack:
        copies = [stack.enter_context(copy_of(queue)) for _ in range(rng.randint(1, producers))]
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(producers)]
        counts = [[rng.choice([0, 1, 4]) for _ in range(passes)] for _ in threads]
        steps = [
            [step for n, count in enumerate(mine) for step in [*((who, n, i) for i in range(count)), None]]
            for who, mine in enumerate(counts)
        ]
        speeds = [rng.choice([1, 20]) for _ in threads]
        while any(steps):
            [who] = rng.choices(range(producers), [speed * bool(s) for speed, s in zip(speeds, steps, strict=True)])
            row, copy = steps[who].pop(0), copies[who % len(copies)]
            (threads[who].submit(copy.put, row) if row else threads[who].submit(copy.end)).result()
        for number in range(passes):
            expected = [(who, number, i) for who in range(producers) for i in range(counts[who][number])]
            assert sorted(queue, key=lambda row: row[0]) == expected


@pytest.mark.parametrize("lands", [False, True])
def test_a_call_that_fails_at_any_request_can_be_made_again(monkeypatch, lands):
    retry, me, left = Requests.run, threading.current_thread(), -1

    def faulty(*arguments, **options):
        nonlocal left
        if threading.current_thread() is not me or (left := left - 1) != 0:
            return retry(*arguments, **options)
        if lands:
            retry(*arguments, **options)
        raise snapshot.StorageError("the connection broke")

    monkeypatch.setattr(Requests, "run", faulty)
    for point in itertools.count(1):
        with snapshot.Queue(producers=2, timeout=60) as queue, copy_of(queue) as fast:
            fast.put((0, 0))
            left = point
            for call in (fast.end, lambda: fast.put((1, 0))):
                try:
                    call()
                except snapshot.StorageError:
                    call()
            reached, left = left <= 0, -1
            fast.end()
            produce(queue, 2, 1)
            assert [list(queue), list(queue)] == [rows_of(0, 1), rows_of(1, 1)], point
        if not reached:
            break
    assert point > 10


def test_a_process_whose_main_thread_ends_what_its_helpers_put():
    with snapshot.Queue(producers=2, timeout=60) as queue, copy_of(queue) as fast:
        for number, rows in enumerate([2, 0, 2]):
            for i in range(rows):
                in_a_thread(fast.put, (number, i))
            fast.end()
        produce(queue, 3, 2)
        assert [sorted(queue) for _ in range(3)] == [rows_of(0, 2), rows_of(1, 2, 1), rows_of(2, 2)]


@pytest.mark.usefixtures("no_patience")
@pytest.mark.parametrize("slow_is", ["a copy yet to begin", "a copy at work", "a thread at work"])
@pytest.mark.parametrize("second_pass", [0, 1])
def test_waiting_never_takes_a_fast_producer_for_two(slow_is, second_pass):
    with snapshot.Queue(producers=2, timeout=0.15) as queue, ThreadPoolExecutor(1) as thread:
        slow = queue if "thread" in slow_is else copy_of(queue)
        if "at work" in slow_is:
            thread.submit(slow.put, (0, 0)).result()
        produce(queue, 1, 1)
        for _ in range(second_pass):
            queue.put((1, 0))
        queue.end()
        rows = []
        with pytest.raises(snapshot.WaitTimeoutError, match="1 of its 2 producers have ended"):
            rows.extend(queue)
        assert set(rows) == {(0, 0)}


@pytest.mark.parametrize("producers", [1, 2])
def test_the_original_ends_what_copies_or_threads_put(producers):
    with snapshot.Queue(producers=producers, timeout=60) as queue:
        for number in range(2):
            with copy_of(queue) as copy:
                copy.put((number, 0))
            in_a_thread(queue.put, (number, 1))
            for _ in range(producers):
                queue.end()
        assert [list(queue), list(queue)] == [rows_of(0, 2, 1), rows_of(1, 2, 1)]


@pytest.mark.usefixtures("no_patience")
@pytest.mark.parametrize("ender_puts", [False, True])
def test_another_copy_ends_for_the_producers(ender_puts):
    with snapshot.Queue(producers=2, timeout=60) as queue, copy_of(queue) as ender:
        for number in range(2):
            with copy_of(queue) as copy:
                copy.put((number, 0))
                (ender if ender_puts else copy).put((number, 1))
            ender.end()
            ender.end()
            assert sorted(queue) == rows_of(number, 2, 1)


@pytest.mark.usefixtures("no_patience")
@pytest.mark.parametrize("capacity", [None, 3])
def test_a_pool_of_fewer_threads_than_producers(capacity, capsys):
    with snapshot.Queue(producers=5, capacity=capacity, timeout=60) as queue, ThreadPoolExecutor(2) as threads:
        for _ in range(2):
            tasks = [threads.submit(produce, queue, 1, 4) for _ in range(5)]
            assert sorted(queue) == rows_of(0, 4, 5)
            for task in tasks:
                task.result()
    assert capsys.readouterr().err.count("go by the number of calls") == 1


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("no_patience")
def test_a_pool_of_fewer_processes_than_producers():
    with snapshot.Queue(producers=6, timeout=60) as queue, multiprocessing.get_context("fork").Pool(2) as processes:
        processes.starmap(produce, [(queue, 1, 4)] * 6, chunksize=3)  # the tasks of a chunk share one copy
        assert sorted(queue) == rows_of(0, 4, 6)


@pytest.mark.usefixtures("no_patience")
def test_one_loop_that_plays_each_producer_in_turn(path):
    with snapshot.Queue(path, producers=2, timeout=60) as queue:
        produce(queue, 4, 1)
        assert list(queue) == [(0, 0), (1, 0)]
    with snapshot.Queue(path, timeout=60) as queue:
        assert list(queue) == [(2, 0), (3, 0)]
