"""A pass holds each producer's rows up to its own `end()`, and no others."""

import contextlib
import itertools
import multiprocessing
import os
import pathlib
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import snapshot
from snapshot._storage.clock import Clock
from snapshot._storage.request import Requests
from tests.support.processes import running
from tests.support.queues import copy_of, produce
from tests.support.rows import eventually


def rows_of(number, rows, producers=2):
    return sorted([(number, i) for i in range(rows)] * producers)


def in_a_thread(call, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call, *arguments).result()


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
def test_any_interleaving_of_copies_threads_and_handles(seed):
    rng = random.Random(seed)
    producers, passes = rng.randint(2, 4), 3
    with snapshot.Queue(producers=producers, timeout=60) as queue, contextlib.ExitStack() as stack:
        copies = [stack.enter_context(copy_of(queue)) for _ in range(rng.randint(1, producers))]
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in range(producers)]
        handles = [copies[who % len(copies)] if rng.random() < 0.6 else queue.producer() for who in range(producers)]
        counts = [[rng.choice([0, 1, 4]) for _ in range(passes)] for _ in threads]
        steps = [
            [step for n, count in enumerate(mine) for step in [*((who, n, i) for i in range(count)), None]]
            for who, mine in enumerate(counts)
        ]
        speeds = [rng.choice([1, 20]) for _ in threads]
        while any(steps):
            [who] = rng.choices(range(producers), [speed * bool(s) for speed, s in zip(speeds, steps, strict=True)])
            row, copy = steps[who].pop(0), handles[who]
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


def test_threads_that_share_a_producer():
    with snapshot.Queue(producers=2, timeout=60) as queue, queue.producer() as fast:
        for number, rows in enumerate([2, 0, 2]):
            for i in range(rows):
                in_a_thread(fast.put, (number, i))
            fast.end()
        produce(queue, 3, 2)
        assert [sorted(queue) for _ in range(3)] == [rows_of(0, 2), rows_of(1, 2, 1), rows_of(2, 2)]


def test_with_one_producer_anyone_ends_what_others_put():
    with snapshot.Queue(timeout=60) as queue:
        for number in range(2):
            with copy_of(queue) as copy:
                copy.put((number, 0))
            in_a_thread(queue.put, (number, 1))
            queue.end()
        assert [list(queue), list(queue)] == [rows_of(0, 2, 1), rows_of(1, 2, 1)]


def test_however_late_a_thread_is_its_rows_are_in_their_pass(monkeypatch):
    """The consumer's clock gains an hour at each look."""
    hours, now, me = itertools.count(), Clock.now, threading.current_thread()
    with snapshot.Queue(producers=2) as queue:
        in_a_thread(produce, queue, 2, 3)
        rows = iter(queue)
        first = list(itertools.islice(rows, 3))
        late = threading.Thread(target=lambda: eventually(lambda: next(hours) > 200) and produce(queue, 2, 3))
        late.start()
        monkeypatch.setattr(
            Clock, "now", lambda self: now(self) + 3600 * (threading.current_thread() is me and next(hours))
        )
        first += rows
        monkeypatch.undo()
        late.join()
        assert [sorted(first), sorted(queue)] == [rows_of(0, 3), rows_of(1, 3)]


def why_it_waits(queue):
    with pytest.raises(snapshot.WaitTimeoutError) as caught:
        list(queue)
    return str(caught.value)


def test_a_wait_says_who_is_missing():
    with snapshot.Queue(producers=4, timeout=0.1) as queue, queue.producer() as slow:
        forgetful = threading.Thread(target=queue.put, args=((0, 0),), name="forgetful")
        forgetful.start()
        forgetful.join()
        slow.put((0, 1))
        produce(queue, 2, 1)
        here = f"of process {os.getpid()} on {socket.gethostname()}"
        expected = (
            f"1 of its 4 producers have ended this pass; missing: producer 1 {here}, thread 'forgetful' {here}; 1 more "
            "must yet begin; a thread counts once, so if it stands for several, give each a queue.producer()"
        )
        eventually(lambda: expected in why_it_waits(queue))
        slow.end()
        for _ in range(2):
            queue.producer().end()
        assert list(queue) == []
        eventually(lambda: f"missing: producer 1 {here}; 2 more" in why_it_waits(queue))


def task(producer, number):
    with producer:
        for i in range(4):
            producer.put((number, i))
        producer.end()


def task_with_its_own_producer(queue, number):
    task(queue.producer(), number)


@pytest.mark.parametrize("capacity", [None, 3])
def test_a_pool_of_fewer_threads_than_producers(capacity, capsys):
    with snapshot.Queue(producers=5, capacity=capacity, timeout=60) as queue, ThreadPoolExecutor(2) as threads:
        tasks = [threads.submit(task, queue.producer(), number) for number in range(2) for _ in range(5)]
        assert [sorted(queue), sorted(queue)] == [rows_of(0, 4, 5), rows_of(1, 4, 5)]
        for each in tasks:
            each.result()
    assert capsys.readouterr().err == ""


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pool_of_fewer_processes_than_producers():
    with snapshot.Queue(producers=3, timeout=60) as queue, multiprocessing.get_context("fork").Pool(2) as processes:
        processes.starmap(task_with_its_own_producer, [(queue, 0)] * 3, chunksize=2)  # a chunk's tasks share a copy
        tasks = [(queue.producer(), number) for number in (1, 2) for _ in range(3)]
        processes.starmap(task, tasks[::-1], chunksize=2)
        assert [sorted(queue) for _ in range(3)] == [rows_of(number, 4, 3) for number in range(3)]


def test_one_loop_that_plays_each_producer_in_turn(place):
    with snapshot.Queue(place.url, producers=2, storage_options=place.options) as queue:
        for _ in range(2):
            with queue.producer() as producer:
                produce(producer, 2, 1)
        assert list(queue) == rows_of(0, 1)
    with snapshot.Queue(place.url, storage_options=place.options) as queue:
        assert list(queue) == rows_of(1, 1)


def test_a_producer_that_leaves_without_ending_is_replaced():
    with snapshot.Queue(producers=2, timeout=60) as queue:
        task(queue.producer(), 0)
        with queue.producer() as quitter:
            quitter.put((0, -1))
        assert snapshot.status(queue.path).rows == 5
        with pytest.raises(snapshot.InvalidArgumentError, match="block has ended"):
            quitter.end()
        task(queue.producer(), 0)
        assert sorted(queue) == [(0, -1), *rows_of(0, 4)]


def test_an_exception_that_leaves_a_producers_block_reaches_the_consumers():
    with snapshot.Queue(producers=2, timeout=60) as queue:
        with pytest.raises(KeyError), queue.producer() as producer:
            producer.put(1)
            raise KeyError("a bad record")
        rows = []
        with pytest.raises(snapshot.SaveFailedError, match="a bad record"):
            rows.extend(queue)
        assert rows == [1]
